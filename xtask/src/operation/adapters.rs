//! Each op crate's calls, with their operands found by role.

use anyhow::Result;
use conv_core::Plan;
use conv_gemm_args::Conv;
use conv_transpose::ConvTranspose;
use cubecl::prelude::Client;
use grid_sample::GridSample;
use im2col::Im2col;
use pool3d::MaxPool;

use super::{Operation, Shapes, Tensors, array};

/// An operation with a forward pass alone, from the roles that it takes in order.
macro_rules! forward_only {
    ($operation:ident: $($role:literal),+ $(; optional $optional:literal)?) => {
        impl<const D: usize> Operation for $operation<D> {
            fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>> {
                Ok(self.output_shape($(shapes.get($role)?),+)?)
            }

            fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan> {
                Ok(self.plan(client, $(tensors.get($role)?,)+ $(tensors.optional($optional))?)?)
            }

            fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
                let output = tensors.get("output")?;
                Ok(self.forward_into(client, $(tensors.get($role)?,)+ $(tensors.optional($optional),)? output)?)
            }
        }
    };
}

forward_only!(Conv: "input", "weight"; optional "bias");
forward_only!(ConvTranspose: "input", "weight"; optional "bias");
forward_only!(GridSample: "input", "grid");
forward_only!(Im2col: "input");

impl<const D: usize> Operation for MaxPool<D> {
    fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>> {
        Ok(self.output_shape(shapes.get("input")?)?)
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

    fn plan_backward(&self, client: &Client, tensors: &Tensors) -> Result<Plan> {
        let size = array("grad_input", &tensors.get("grad_input")?.shape()[2..])?;
        Ok(self.plan_backward_input(
            client,
            tensors.get("grad_output")?,
            tensors.get("indices")?,
            size,
        )?)
    }

    fn backward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
        let (grad_output, indices) = (tensors.get("grad_output")?, tensors.get("indices")?);
        Ok(self.backward_input_into(client, grad_output, indices, tensors.get("grad_input")?)?)
    }
}
