#![doc = include_str!("../README.md")]

mod conv_transpose;

#[cfg(feature = "burn")]
pub use conv_core::burn;
pub use conv_core::{
    Activation, Argument, ConvTransposeArgs, Direction, Error, Launch, Operand, PackedWeight,
    Padding, PerAxis, Plan, Policy, Precision, Result, Strategy, Stream, Variant, Weight, cubecl,
    half, tensor,
};
pub use conv_transpose::{ConvTranspose, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};

/// The kernels that [`Strategy::Force`] can name.
pub const VARIANTS: &[Variant] = conv_core::gemm::VARIANTS;
