//! The tests of `conv-core`, in one binary because each links all of CubeCL.

#[cfg(feature = "burn")]
mod burn;
mod operands;
#[cfg(feature = "gemm")]
mod selection;
mod shapes;
mod tensor;
mod views;
