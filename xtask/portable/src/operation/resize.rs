//! Resizing, by an output size or a scale.

use anyhow::{Result, bail};
use conv_core::Policy;
use grid_sample::{Resize, ResizeMode};
use serde::Deserialize;
use serde_json::Value;
use testkit::with_rank;

use super::{Operation, Shapes, linear::linear, options::array, parse};

#[derive(Deserialize)]
#[serde(remote = "ResizeMode", rename_all = "snake_case")]
enum ModeName {
    Nearest,
    NearestExact,
    Linear,
    Cubic,
    Lanczos,
}

#[derive(Deserialize)]
struct Options {
    #[serde(with = "ModeName")]
    mode: ResizeMode,
    output_size: Option<Vec<usize>>,
    scale: Option<Vec<f64>>,
    align_corners: bool,
    #[serde(default)]
    antialias: bool,
}

pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    let Options { mode, output_size, scale, align_corners, antialias } = parse(options)?;
    Ok(with_rank!(shapes.spatial_rank(1)?, D in [1, 2, 3] => {
        let resize = match (output_size, scale) {
            (Some(size), None) => Resize::<D>::to_size(array::<_, D>("output_size", &size)?),
            (None, Some(scale)) => Resize::<D>::by_scale(array::<_, D>("scale", &scale)?),
            _ => bail!("a resize needs either `output_size` or `scale`, and not both"),
        };
        linear(resize.mode(mode).align_corners(align_corners).antialias(antialias).policy(policy))
    }))
}
