//! The pools.

use anyhow::Result;
use conv_core::{Plan, Policy};
use cubecl::prelude::Client;
use pool3d::MaxPool;
use serde::Deserialize;
use serde_json::Value;
use testkit::with_rank;

use super::{
    Operation, Shapes, Slide, Tensors,
    options::{array, parse, sliding},
};

pub const OPS: &[&str] = &["max_pool"];

#[derive(Deserialize)]
struct Options {
    #[serde(flatten)]
    slide: Slide,
    kernel: Vec<usize>,
    ceil_mode: bool,
}

pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    let Options { slide, kernel, ceil_mode } = parse(options)?;
    Ok(with_rank!(shapes.spatial_rank(1)?, D in [1, 2, 3] => {
        let pool = MaxPool::<D>::new(array::<_, D>("kernel", &kernel)?);
        Box::new(sliding!(pool, slide).ceil_mode(ceil_mode).policy(policy))
    }))
}

impl<const D: usize> Operation for MaxPool<D> {
    fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>> {
        Ok(self.output_shape(shapes.get("input")?)?)
    }

    fn writes_indices(&self) -> bool {
        true
    }

    fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan> {
        Ok(self.plan(client, tensors.get("input")?)?)
    }

    fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
        let (input, output) = (tensors.get("input")?, tensors.get("output")?);
        match tensors.optional("indices") {
            Some(indices) => self.forward_with_indices_into(client, input, output, indices)?,
            None => self.forward_into(client, input, output)?,
        }
        Ok(())
    }

    fn plan_backward(&self, client: &Client, tensors: &Tensors) -> Result<Vec<Plan>> {
        let (grad_output, indices) = (tensors.get("grad_output")?, tensors.get("indices")?);
        let size = array("grad_input", &tensors.get("grad_input")?.shape()[2..])?;
        Ok(vec![self.plan_backward_input(client, grad_output, indices, size)?])
    }

    fn backward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
        let (grad_output, indices) = (tensors.get("grad_output")?, tensors.get("indices")?);
        Ok(self.backward_input_into(client, grad_output, indices, tensors.get("grad_input")?)?)
    }
}
