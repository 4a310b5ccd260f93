//! The tests of `conv-transpose`, in one binary because each links all of CubeCL.

mod differential;
mod refusals;
