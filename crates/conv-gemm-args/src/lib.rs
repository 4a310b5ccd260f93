#![doc = include_str!("../README.md")]

mod conv;
mod deform;
mod gemm_args;

pub use conv::{Conv, Conv1d, Conv2d, Conv3d};
#[cfg(feature = "burn")]
pub use conv_core::burn;
pub use conv_core::{
    Activation, Argument, ConvArgs, Direction, Error, Launch, Operand, PackedWeight, PadMode,
    PadModes, Padding, PerAxis, Plan, Policy, Precision, Result, Strategy, Stream, Variant, Weight,
    cubecl, half, tensor,
};
pub use deform::{
    DeformConv, DeformConv1d, DeformConv2d, DeformConv3d, DeformGradients, DeformOperands,
};
pub use gemm_args::{GemmArgs, GemmCoordinates, TensorMapLoad};

/// The kernels that [`Strategy::Force`] can name.
pub const VARIANTS: &[Variant] = conv_core::gemm::VARIANTS;
