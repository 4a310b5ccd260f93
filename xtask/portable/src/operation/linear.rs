//! Any operation that is linear in its one tensor.

use anyhow::Result;
use conv_core::{Plan, internal::LinearMap};
use cubecl::prelude::Client;

use super::{Operation, Shapes, Tensors};

struct Linear(Box<dyn LinearMap>);

pub fn linear(operation: impl LinearMap) -> Box<dyn Operation> {
    Box::new(Linear(Box::new(operation)))
}

impl Operation for Linear {
    fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>> {
        Ok(self.0.output_shape(shapes.get("input")?)?)
    }

    fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan> {
        Ok(self.0.plan(client, tensors.get("input")?)?)
    }

    fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
        Ok(self.0.forward_into(client, tensors.get("input")?, tensors.get("output")?)?)
    }

    fn plan_backward(&self, client: &Client, tensors: &Tensors) -> Result<Vec<Plan>> {
        let (gradient, result) = (tensors.get("grad_output")?, tensors.get("grad_input")?);
        Ok(vec![self.0.plan_backward_input(client, gradient, result.shape())?])
    }

    fn backward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
        let (gradient, result) = (tensors.get("grad_output")?, tensors.get("grad_input")?);
        Ok(self.0.backward_input_into(client, gradient, result)?)
    }
}
