//! The tests of `pool3d`, in one binary because each links all of CubeCL.

mod check;
mod differential;
mod edges;
mod refusals;
mod unpool;
