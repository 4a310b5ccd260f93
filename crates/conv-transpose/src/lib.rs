#![doc = include_str!("../README.md")]

mod conv_transpose;

pub use conv_transpose::{ConvTranspose, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub use conv_core::{Argument, Error, Launch, Operand, Plan, Policy, Precision, Result, Strategy, Variant, ConvTransposeArgs, Padding, PerAxis, cubecl, half, tensor};
#[cfg(feature = "burn")]
pub use conv_core::burn;

/// The kernels that [`Strategy::Force`] can name.
pub const VARIANTS: &[Variant] = conv_core::gemm::VARIANTS;
