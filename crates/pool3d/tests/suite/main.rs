//! The tests of `pool3d`, in one binary because each links all of CubeCL.

mod differential;
mod refusals;
