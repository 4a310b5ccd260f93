#![doc = include_str!("../README.md")]

mod call;
mod footprint;
mod grid_sample;
mod kernel;

pub use self::grid_sample::{GridSample, GridSample2d, GridSample3d};
#[cfg(feature = "burn")]
pub use conv_core::burn;
pub use conv_core::{
    Argument, Error, Launch, Operand, PaddingMode, Plan, Policy, Precision, Result, SampleArgs,
    Strategy, Variant, cubecl, half, tensor,
};

/// The kernels that [`Strategy::Force`] can name.
pub const VARIANTS: &[Variant] = &[Variant::Scalar, Variant::VectorChannels, Variant::VectorWidth];
