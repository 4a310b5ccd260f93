//! The engine's kernels, and the parts that they share.

pub mod bias;
pub mod blueprint;
mod carrier;
pub mod depthwise;
pub mod epilogue;
pub mod feed;
pub mod multiply;
mod ptx;
pub mod registers;
pub mod scalar;
pub mod slices;
mod stage;
pub mod staged;
pub mod tile;
pub mod warpgroups;
pub mod weights;
