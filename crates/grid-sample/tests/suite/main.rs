//! The tests of `grid-sample`, in one binary because each links all of CubeCL.

mod differential;
mod refusals;
