//! Deformable convolution: a sampler in front of the GEMM engine.
//!
//! Each window's taps are sampled into a *patch*. An image of patches is convolved with the
//! kernel as its stride, so every family of the engine can multiply it. Only one *block* of the
//! output's positions has its patches in memory at a time.

mod backward;
mod blocks;
mod checks;
mod forward;
mod offset_gradient;
mod operation;
mod running_sum;
mod sample;
mod scatter;
mod taps;

pub use self::operation::{
    DeformConv, DeformConv1d, DeformConv2d, DeformConv3d, DeformGradients, DeformOperands,
};
