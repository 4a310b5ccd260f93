//! Deformable convolution.

use anyhow::Result;
use conv_core::{Plan, Policy};
use conv_gemm_args::{DeformConv, DeformGradients, DeformOperands};
use cubecl::prelude::Client;
use serde::Deserialize;
use serde_json::Value;
use testkit::with_rank;

use super::{
    Operation, Shapes, Slide, Tensors,
    options::{parse, sliding},
};

#[derive(Deserialize)]
struct Options {
    #[serde(flatten)]
    slide: Slide,
    groups: usize,
}

pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    let Options { slide, groups } = parse(options)?;
    Ok(with_rank!(shapes.spatial_rank(1)?, D in [1, 2, 3] => {
        Box::new(sliding!(DeformConv::<D>::new(), slide).groups(groups).policy(policy))
    }))
}

fn operands(tensors: &Tensors) -> Result<DeformOperands<'_>> {
    Ok(DeformOperands {
        mask: tensors.optional("mask"),
        bias: tensors.optional("bias"),
        ..DeformOperands::new(tensors.get("input")?, tensors.get("offset")?, tensors.get("weight")?)
    })
}

fn gradients(tensors: &Tensors) -> DeformGradients {
    let [input, offset, weight, mask, bias] = ["input", "offset", "weight", "mask", "bias"]
        .map(|role| tensors.optional(&format!("grad_{role}")).cloned());
    DeformGradients { input, offset, weight, mask, bias }
}

impl<const D: usize> Operation for DeformConv<D> {
    fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>> {
        Ok(self.output_shape(shapes.get("input")?, shapes.get("offset")?, shapes.get("weight")?)?)
    }

    fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan> {
        Ok(self.plan(client, operands(tensors)?)?)
    }

    fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
        Ok(self.forward_into(client, operands(tensors)?, tensors.get("output")?)?)
    }

    fn plan_backward(&self, client: &Client, tensors: &Tensors) -> Result<Vec<Plan>> {
        let (operands, grad_output) = (operands(tensors)?, tensors.get("grad_output")?);
        Ok(vec![self.plan_backward_into(client, operands, grad_output, &gradients(tensors))?])
    }

    fn backward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
        let (operands, grad_output) = (operands(tensors)?, tensors.get("grad_output")?);
        Ok(self.backward_into(client, operands, grad_output, &gradients(tensors))?)
    }
}
