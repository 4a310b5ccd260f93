//! Convolution and transposed convolution.

use anyhow::Result;
use conv_core::{Plan, Policy};
use conv_gemm_args::Conv;
use conv_transpose::ConvTranspose;
use cubecl::prelude::Client;
use serde::Deserialize;
use serde_json::Value;
use testkit::with_rank;

use super::{
    NotImplemented, Operation, Shapes, Slide, Tensors,
    options::{array, parse, sliding},
};

pub const OPS: &[&str] = &["conv", "conv_transpose"];

#[derive(Deserialize)]
struct Options {
    #[serde(flatten)]
    kind: Kind,
    #[serde(flatten)]
    slide: Slide,
    groups: usize,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Kind {
    Conv,
    ConvTranspose { output_padding: Vec<usize> },
}

pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    if !options["activation"].is_null() || shapes.optional("residual").is_some() {
        return Err(NotImplemented("an activation or residual".into()).into());
    }
    let Options { kind, slide, groups } = parse(options)?;
    Ok(with_rank!(shapes.spatial_rank(1)?, D in [1, 2, 3] => match kind {
        Kind::Conv => Box::new(sliding!(Conv::<D>::new(), slide).groups(groups).policy(policy)),
        Kind::ConvTranspose { output_padding } => Box::new(
            sliding!(ConvTranspose::<D>::new(), slide)
                .output_padding(array::<_, D>("output_padding", &output_padding)?)
                .groups(groups)
                .policy(policy),
        ),
    }))
}

/// The two convolutions have the same methods.
macro_rules! convolution {
    ($operation:ident) => {
        impl<const D: usize> Operation for $operation<D> {
            fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>> {
                Ok(self.output_shape(shapes.get("input")?, shapes.get("weight")?)?)
            }

            fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan> {
                let (input, weight) = (tensors.get("input")?, tensors.get("weight")?);
                Ok(self.plan(client, input, weight, tensors.optional("bias"))?)
            }

            fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
                let (input, weight) = (tensors.get("input")?, tensors.get("weight")?);
                let (bias, output) = (tensors.optional("bias"), tensors.get("output")?);
                Ok(self.forward_into(client, input, weight, bias, output)?)
            }
        }
    };
}

convolution!(Conv);
convolution!(ConvTranspose);
