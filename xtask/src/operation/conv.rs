//! Convolution and transposed convolution.

use anyhow::Result;
use conv_core::{Activation, Plan, Policy};
use conv_gemm_args::Conv;
use conv_transpose::ConvTranspose;
use cubecl::prelude::Client;
use serde::Deserialize;
use serde_json::Value;
use testkit::with_rank;

use super::{
    Operation, Shapes, Slide, Tensors,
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
    activation: Option<ActivationName>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ActivationName {
    Relu,
    LeakyRelu,
    Gelu,
    Silu,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Kind {
    Conv,
    ConvTranspose { output_padding: Vec<usize> },
}

pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    let Options { kind, slide, groups, activation } = parse(options)?;
    let activation = match activation {
        None => Activation::Identity,
        Some(ActivationName::Relu) => Activation::Relu,
        Some(ActivationName::LeakyRelu) => Activation::LeakyRelu,
        Some(ActivationName::Gelu) => Activation::Gelu,
        Some(ActivationName::Silu) => Activation::Silu,
    };
    Ok(with_rank!(shapes.spatial_rank(1)?, D in [1, 2, 3] => match kind {
        Kind::Conv => Box::new(
            sliding!(Conv::<D>::new(), slide).groups(groups).activation(activation).policy(policy),
        ),
        Kind::ConvTranspose { output_padding } => Box::new(
            sliding!(ConvTranspose::<D>::new(), slide)
                .output_padding(array::<_, D>("output_padding", &output_padding)?)
                .groups(groups)
                .activation(activation)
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
                Ok(match tensors.optional("residual") {
                    Some(residual) => self
                        .forward_with_residual_into(client, input, weight, bias, residual, output),
                    None => self.forward_into(client, input, weight, bias, output),
                }?)
            }

            fn plan_backward(&self, client: &Client, tensors: &Tensors) -> Result<Vec<Plan>> {
                let (input, weight) = (tensors.get("input")?, tensors.get("weight")?);
                let grad_output = tensors.get("grad_output")?;
                let (size, kernel) =
                    (array("input", &input.shape()[2..])?, array("weight", &weight.shape()[2..])?);
                let mut plans = vec![
                    self.plan_backward_input(client, grad_output, weight, size)?,
                    self.plan_backward_weight(client, input, grad_output, kernel)?,
                ];
                if tensors.optional("grad_bias").is_some() {
                    plans.push(self.plan_backward_bias(client, grad_output)?);
                }
                Ok(plans)
            }

            fn backward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
                let (input, weight) = (tensors.get("input")?, tensors.get("weight")?);
                let grad_output = tensors.get("grad_output")?;
                self.backward_input_into(client, grad_output, weight, tensors.get("grad_input")?)?;
                self.backward_weight_into(client, input, grad_output, tensors.get("grad_weight")?)?;
                if let Some(grad_bias) = tensors.optional("grad_bias") {
                    self.backward_bias_into(client, grad_output, grad_bias)?;
                }
                Ok(())
            }
        }
    };
}

convolution!(Conv);
convolution!(ConvTranspose);
