//! The tests of `im2col`, in one binary because each links all of CubeCL.

mod differential;
mod refusals;
mod usage;
