//! The tests of `grid-sample`, in one binary because each links all of CubeCL.

mod affine_grid;
mod case;
mod deterministic;
mod differential;
mod edges;
mod refusals;
mod resize;
