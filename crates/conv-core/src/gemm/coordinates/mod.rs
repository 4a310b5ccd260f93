//! Where each row and column of the three matrices lies in its tensor.
//!
//! Every kernel of the engine, and the views that others' kernels take, read through this module.

mod gather;
mod interleaved;
mod matrix;
mod rows;
mod scatter;

pub use gather::*;
pub use interleaved::*;
pub use matrix::*;
pub use rows::*;
pub use scatter::*;
