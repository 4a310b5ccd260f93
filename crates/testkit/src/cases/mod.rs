//! Problems for the differential tests: strategies that draw them, and sweeps that list them.

mod conv;
mod image;

pub use conv::{ConvCase, ConvKind, ConvTensors};
pub use image::{ImageCase, Layouts};
