#![doc = include_str!("../README.md")]

mod conv;

pub use conv::{Conv, Conv1d, Conv2d, Conv3d};
pub use conv_core::{Argument, Error, Launch, Operand, Plan, Policy, Precision, Result, Strategy, Variant, ConvArgs, Padding, PerAxis, cubecl, half, tensor};
#[cfg(feature = "burn")]
pub use conv_core::burn;

/// The kernels that [`Strategy::Force`] can name.
pub const VARIANTS: &[Variant] = conv_core::gemm::VARIANTS;
