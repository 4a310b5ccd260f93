//! What the processor's families are built from.

pub mod arrays;
pub mod block;
pub mod destination;
pub mod gemm;
pub mod igemm;
pub mod lines;
pub mod microkernel;
pub mod packing;
pub mod prefetch;
pub mod shuffles;
pub mod strip;
