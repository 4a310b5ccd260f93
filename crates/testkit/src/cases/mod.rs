//! Problems for the differential tests: strategies that draw them, and sweeps that list them.

mod conv;
mod conv_check;
mod image;

pub use conv::{ConvCase, ConvKind, Direction, fewest_taps};
pub use conv_check::{ConvCheck, ConvTensors, WINOGRAD_ERROR};
pub use image::{ImageCase, Layouts};
