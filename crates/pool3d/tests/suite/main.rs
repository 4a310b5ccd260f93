//! The tests of `pool3d`, in one binary because each links all of CubeCL.

mod check;
mod differential;
mod edges;
mod extremes;
mod refusals;
mod unpool;
