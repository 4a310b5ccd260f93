#![doc = include_str!("../README.md")]

mod backward;
mod block;
mod forward;
mod indices;
mod operations;
mod problem;
mod reduction;
mod unpool;
mod windows;

#[cfg(feature = "burn")]
pub use conv_core::burn;
pub use conv_core::{
    Argument, Direction, Error, Launch, Operand, Padding, PerAxis, Plan, Policy, Precision, Result,
    Strategy, Variant, WindowArgs, cubecl, half, tensor,
};
pub use indices::IndexType;
pub use operations::*;

/// The kernels that [`Strategy::Force`] can name.
///
/// A backward pass has no `Cooperative` kernel, and a max unpool has only the first three.
pub const VARIANTS: &[Variant] = &[
    Variant::Scalar,
    Variant::VectorChannels,
    Variant::VectorWidth,
    Variant::Unrolled,
    Variant::Cooperative,
];
