//! The tests of `conv-gemm-args`, in one binary because each links all of CubeCL.

mod differential;
mod refusals;
