//! The engine's kernels, and the parts that they share.

pub mod bias;
pub mod blueprint;
pub mod depthwise;
pub mod epilogue;
pub mod feed;
mod multiply;
pub mod registers;
pub mod scalar;
pub mod slices;
mod stage;
pub mod staged;
pub mod tile;
pub mod weights;
