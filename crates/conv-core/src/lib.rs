#![doc = include_str!("../README.md")]

mod args;
#[cfg(feature = "burn")]
pub mod burn;
mod error;
#[cfg(feature = "gemm")]
#[doc(hidden)]
pub mod gemm;
#[doc(hidden)]
pub mod internal;
mod plan;
mod policy;
#[cfg(feature = "sampling")]
#[doc(hidden)]
pub mod sampling;
pub mod tensor;
mod variant;

pub use args::{
    ConvArgs, ConvTransposeArgs, PadMode, PadModes, Padding, PerAxis, SampleArgs, SampleMode,
    SamplePadding, WindowArgs,
};
pub use cubecl;
pub use error::{Argument, Error, Operand, Result};
#[cfg(feature = "gemm")]
pub use gemm::{Activation, PackedWeight, Stream, Weight};
pub use half;
pub use plan::{Launch, Plan};
pub use policy::{Direction, Policy, Precision, Strategy};
pub use variant::Variant;
