//! The scalar baseline.

pub mod kernel;
