//! What the families' options share, as JSON has it.

use anyhow::{Context, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

#[derive(Deserialize)]
pub struct Slide {
    pub stride: Vec<usize>,
    pub padding: Vec<(usize, usize)>,
    pub dilation: Vec<usize>,
}

/// Sets a [`Slide`] on an operation with `D` spatial axes.
macro_rules! sliding {
    ($operation:expr, $slide:expr) => {
        $operation
            .stride($crate::operation::options::array::<_, D>("stride", &$slide.stride)?)
            .padding($crate::operation::options::array::<_, D>("padding", &$slide.padding)?)
            .dilation($crate::operation::options::array::<_, D>("dilation", &$slide.dilation)?)
    };
}
pub(super) use sliding;

pub fn parse<T: DeserializeOwned>(options: &Value) -> Result<T> {
    T::deserialize(options).context("its options are malformed")
}

pub fn array<T: Copy, const D: usize>(option: &str, values: &[T]) -> Result<[T; D]> {
    let array = values.try_into().ok();
    array.with_context(|| format!("`{option}` has {} entries; expected {D}", values.len()))
}
