//! What the kernel families share.

pub mod accumulators;
pub mod epilogue;
pub mod fragments;
pub mod operands;
pub mod split_k;
pub mod staging;
pub mod tile;
pub mod tiling;
pub mod weights;
