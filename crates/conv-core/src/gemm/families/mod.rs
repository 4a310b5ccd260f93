//! The kernel families.

pub mod depthwise;
pub mod hopper;
pub mod registers;
pub mod scalar;
pub mod tiled;
