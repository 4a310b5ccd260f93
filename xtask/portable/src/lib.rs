//! The parts of `cargo xtask` that also run in a browser. They touch no file, and never block.

pub mod cases;
pub mod demo;
pub mod operation;
