#![doc = include_str!("../README.md")]

mod indices;
mod max;

#[cfg(feature = "burn")]
pub use conv_core::burn;
pub use conv_core::{
    Argument, Error, Launch, Operand, Padding, PerAxis, Plan, Policy, Precision, Result, Strategy,
    Variant, WindowArgs, cubecl, half, tensor,
};
pub use indices::IndexType;
pub use max::{MaxPool, MaxPool1d, MaxPool2d, MaxPool3d};

/// The kernels that [`Strategy::Force`] can name.
pub const VARIANTS: &[Variant] = &[Variant::Scalar, Variant::VectorChannels, Variant::VectorWidth];
