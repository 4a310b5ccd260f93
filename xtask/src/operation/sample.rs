//! Grid sampling.

use anyhow::Result;
use conv_core::{Plan, Policy};
use cubecl::prelude::Client;
use grid_sample::{GridSample, PaddingMode};
use serde::Deserialize;
use serde_json::Value;
use testkit::with_rank;

use super::{NotImplemented, Operation, Shapes, Tensors, parse};

pub const OPS: &[&str] = &["grid_sample"];

#[derive(Deserialize)]
#[serde(remote = "PaddingMode", rename_all = "lowercase")]
enum PaddingModeName {
    Zeros,
    Border,
    Reflection,
}

#[derive(Deserialize)]
struct Options {
    mode: String,
    #[serde(with = "PaddingModeName")]
    padding_mode: PaddingMode,
    align_corners: bool,
}

pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    let Options { mode, padding_mode, align_corners } = parse(options)?;
    if mode != "linear" {
        return Err(NotImplemented(format!("sampling with the mode `{mode}`")).into());
    }
    Ok(with_rank!(shapes.spatial_rank(2)?, D in [2, 3] => {
        let sample = GridSample::<D>::new().padding_mode(padding_mode);
        Box::new(sample.align_corners(align_corners).policy(policy))
    }))
}

impl<const D: usize> Operation for GridSample<D> {
    fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>> {
        Ok(self.output_shape(shapes.get("input")?, shapes.get("grid")?)?)
    }

    fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan> {
        Ok(self.plan(client, tensors.get("input")?, tensors.get("grid")?)?)
    }

    fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
        let (input, grid) = (tensors.get("input")?, tensors.get("grid")?);
        Ok(self.forward_into(client, input, grid, tensors.get("output")?)?)
    }
}
