//! The implicit-GEMM engine under both convolutions. This is no API: any release may change it.
//!
//! For each group and each phase it computes
//!
//! ```text
//! output[row, column] = bias[column] + Σ source[row, (tap, channel)] · weight[(tap, channel), column]
//! ```
//!
//! A row is a batch entry and a position, and a column is an output channel. The left matrix is
//! never stored: `coordinates` finds each of its elements in the source. A convolution has one
//! phase. A transposed convolution has one for each output residue modulo the stride, and each
//! phase uses only the taps that reach it.

mod call;
mod coordinates;
mod epilogue;
mod multiply;
mod problem;
mod registers;
mod scalar;
mod selection;
mod stage;
mod tile;
mod tiled;
mod weights;

pub use call::Call;
pub use problem::Problem;
pub use selection::{GemmPlan, VARIANTS};
