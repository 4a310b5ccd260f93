#![doc = include_str!("../README.md")]

mod affine_grid;
mod backward;
mod footprint;
mod forward;
mod lines;
mod methods;
mod points;
mod resize;
mod samplers;
mod sampling;

pub use self::{
    affine_grid::{AffineGrid, AffineGrid2d, AffineGrid3d},
    resize::{Resize, Resize1d, Resize2d, Resize3d, ResizeMode, Scale},
    samplers::{
        AffineSample, AffineSample2d, AffineSample3d, FlowSample, FlowSample2d, FlowSample3d,
        GridSample, GridSample2d, GridSample3d,
    },
};
#[cfg(feature = "burn")]
pub use conv_core::burn;
pub use conv_core::{
    Argument, Direction, Error, Launch, Operand, PerAxis, Plan, Policy, Precision, Result,
    SampleArgs, SampleMode, SamplePadding, Strategy, Variant, cubecl, half, tensor,
};

/// The kernels that [`Strategy::Force`] can name. A [`Resize`] has all, a sampler the first two, and [`AffineGrid`] the first.
///
/// With [`Variant::VectorChannels`] a sampler's neighbouring units share a point and split its channels.
pub const VARIANTS: &[Variant] = &[Variant::Scalar, Variant::VectorChannels, Variant::VectorWidth];
