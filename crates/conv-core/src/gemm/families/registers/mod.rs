//! The GEMM tiled in registers alone.

pub mod kernels;
