#![doc = include_str!("../README.md")]

mod call;
mod im2col;
mod kernel;

pub use conv_core::{Argument, Error, Launch, Operand, Plan, Policy, Precision, Result, Strategy, Variant, Padding, PerAxis, WindowArgs, cubecl, half, tensor};
#[cfg(feature = "burn")]
pub use conv_core::burn;
pub use self::im2col::{Im2col, Im2col1d, Im2col2d, Im2col3d};

/// The kernels that [`Strategy::Force`] can name.
pub const VARIANTS: &[Variant] = &[Variant::Scalar, Variant::VectorChannels];
