//! Windows as the rows or columns of a matrix.

use anyhow::Result;
use conv_core::{Plan, Policy};
use cubecl::prelude::Client;
use im2col::Im2col;
use serde::Deserialize;
use serde_json::Value;
use testkit::with_rank;

use super::{
    Operation, Shapes, Slide, Tensors,
    options::{array, parse, sliding},
};

pub const OPS: &[&str] = &["im2col"];

#[derive(Deserialize)]
struct Options {
    #[serde(flatten)]
    slide: Slide,
    kernel: Vec<usize>,
}

pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    let Options { slide, kernel } = parse(options)?;
    Ok(with_rank!(shapes.spatial_rank(1)?, D in [1, 2, 3] => {
        Box::new(sliding!(Im2col::<D>::new(array::<_, D>("kernel", &kernel)?), slide).policy(policy))
    }))
}

impl<const D: usize> Operation for Im2col<D> {
    fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>> {
        Ok(self.output_shape(shapes.get("input")?)?)
    }

    fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan> {
        Ok(self.plan(client, tensors.get("input")?)?)
    }

    fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
        Ok(self.forward_into(client, tensors.get("input")?, tensors.get("output")?)?)
    }
}
