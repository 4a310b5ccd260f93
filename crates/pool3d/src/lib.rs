#![doc = include_str!("../README.md")]

mod indices;
mod max;

pub use conv_core::{Argument, Error, Launch, Operand, Plan, Policy, Precision, Result, Strategy, Variant, Padding, PerAxis, WindowArgs, cubecl, half, tensor};
#[cfg(feature = "burn")]
pub use conv_core::burn;
pub use indices::IndexType;
pub use max::{MaxPool, MaxPool1d, MaxPool2d, MaxPool3d};

/// The kernels that [`Strategy::Force`] can name.
pub const VARIANTS: &[Variant] = &[Variant::Scalar, Variant::VectorChannels, Variant::VectorWidth];
