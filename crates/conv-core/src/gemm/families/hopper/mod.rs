//! The GEMM on Hopper.

pub mod kernel;
pub mod producers;
