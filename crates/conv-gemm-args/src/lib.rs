#![doc = include_str!("../README.md")]

mod conv;

pub use conv::{Conv, Conv1d, Conv2d, Conv3d};
#[cfg(feature = "burn")]
pub use conv_core::burn;
pub use conv_core::{
    Argument, ConvArgs, Error, Launch, Operand, Padding, PerAxis, Plan, Policy, Precision, Result,
    Strategy, Variant, cubecl, half, tensor,
};

/// The kernels that [`Strategy::Force`] can name.
pub const VARIANTS: &[Variant] = conv_core::gemm::VARIANTS;
