//! The implicit-GEMM engine under both convolutions. This is no API: any release may change it.
//!
//! For each group and each phase a *gather* computes
//!
//! ```text
//! output[row, column] = Σ source[row, (tap, channel)] · weight[(tap, channel), column]
//! ```
//!
//! A row is a batch entry and a position, and a column is an output channel. The left matrix is
//! never stored: `coordinates` finds each of its elements in the source. A convolution has one
//! phase. A transposed convolution has one for each output residue modulo the stride, and each
//! phase uses only the taps that reach it. Each is the other's input gradient.
//!
//! A *reduction* finds the weight's gradient from the same three matrices, by summing over rows.

mod activation;
mod bias;
mod calls;
mod coordinates;
mod families;
mod methods;
mod parts;
mod plan;
mod problem;
mod tensor_maps;
mod views;

pub use activation::{Activation, Nonlinearity};
pub use calls::{Convolution, Inputs, PackedWeight, Target, Weight, plan_gather};
pub use coordinates::Coordinates;
pub use plan::VARIANTS;
pub use problem::Problem;
pub use views::Matrices;
