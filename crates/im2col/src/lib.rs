#![doc = include_str!("../README.md")]

mod call;
mod im2col;
mod kernel;

pub use self::im2col::{Im2col, Im2col1d, Im2col2d, Im2col3d};
#[cfg(feature = "burn")]
pub use conv_core::burn;
pub use conv_core::{
    Argument, Error, Launch, Operand, Padding, PerAxis, Plan, Policy, Precision, Result, Strategy,
    Variant, WindowArgs, cubecl, half, tensor,
};

/// The kernels that [`Strategy::Force`] can name.
pub const VARIANTS: &[Variant] = &[Variant::Scalar, Variant::VectorChannels];
