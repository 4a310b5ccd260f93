//! The implicit-GEMM engine under both convolutions. This is no API: any release may change it.
//!
//! For each group and each phase a *gather* computes
//!
//! ```text
//! output[row, column] = Σ source[row, (tap, channel)] · weight[(tap, channel), column]
//! ```
//!
//! A row is a batch entry and a position, a column is an output channel, and the summed axis is K.
//! The left matrix is never stored: `coordinates` finds each of its elements in the source. A
//! convolution's forward pass (fprop) has one phase. Its input gradient (dgrad) has one for each
//! residue modulo the stride, and each phase uses only the taps that reach it. For a transposed
//! convolution the two change places.
//!
//! A *reduction* finds the weight gradient (wgrad) from the same three matrices, by summing over rows.

mod activation;
mod bias;
mod calls;
mod coordinates;
mod families;
mod heuristic;
mod padding;
mod parts;
mod precision;
mod problem;
mod routes;
mod stream;
mod tensor_maps;
mod views;

pub use activation::{Activation, Nonlinearity};
pub use bias::bias_gradient;
pub use calls::{
    convolution::Convolution,
    job::Job,
    packed::{PackedWeight, Weight},
    repeated::RepeatedGather,
};
pub use coordinates::Coordinates;
pub use families::{VARIANTS, hopper::wgmma_probe};
pub use parts::staging;
pub use problem::Problem;
pub use stream::Stream;
pub use views::Matrices;
