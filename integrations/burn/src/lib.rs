#![doc = include_str!("../README.md")]
#![cfg_attr(
    not(all(
        feature = "conv",
        feature = "conv-transpose",
        feature = "pool",
        feature = "grid-sample",
        feature = "im2col"
    )),
    allow(unused, reason = "each family uses a part of what they share")
)]

mod accelerate;
mod extension;
mod functions;
pub mod nn;
mod operator;
pub mod ops;

pub use conv_core::{Direction, Error, Operand, Policy, Precision, Result, Strategy, Variant};

pub use self::{
    accelerate::{AccelerateError, Report, accelerate, accelerate_with, report},
    functions::*,
};

#[cfg(all(doctest, feature = "fusion", feature = "conv-transpose", feature = "pool"))]
#[doc = include_str!("../../../docs/burn.md")]
struct Manual;
