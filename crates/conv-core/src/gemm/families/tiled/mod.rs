//! The GEMM through shared memory.

pub mod blueprint;
pub mod kernel;
pub mod loader;
pub mod multiply;
pub mod prefetch;
pub mod ptx;
pub mod stage;
