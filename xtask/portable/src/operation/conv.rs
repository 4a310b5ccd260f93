//! Convolution and transposed convolution.

use anyhow::{Context, Result, ensure};
use conv_core::{Activation, PadMode, Plan, Policy};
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
    negative_slope: Option<f64>,
    alpha: Option<f64>,
    min_val: Option<f64>,
    max_val: Option<f64>,
    padding_mode: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ActivationName {
    Relu,
    LeakyRelu,
    Gelu,
    Silu,
    Tanh,
    Sigmoid,
    Elu,
    #[serde(alias = "hard_swish")]
    Hardswish,
    Relu6,
    #[serde(alias = "clamp")]
    Hardtanh,
}

#[derive(Deserialize)]
#[serde(remote = "PadMode", rename_all = "snake_case")]
enum PadModeName {
    Zeros,
    Reflect,
    Replicate,
    Circular,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Kind {
    Conv,
    ConvTranspose { output_padding: Vec<usize> },
}

impl Options {
    fn activation(&self) -> Activation {
        match self.activation {
            None => Activation::Identity,
            Some(ActivationName::Relu) => Activation::Relu,
            Some(ActivationName::LeakyRelu) => Activation::LeakyRelu,
            Some(ActivationName::Gelu) => Activation::Gelu,
            Some(ActivationName::Silu) => Activation::Silu,
            Some(ActivationName::Tanh) => Activation::Tanh,
            Some(ActivationName::Sigmoid) => Activation::Sigmoid,
            Some(ActivationName::Elu) => Activation::Elu,
            Some(ActivationName::Hardswish) => Activation::HardSwish,
            Some(ActivationName::Relu6) => Activation::Relu6,
            Some(ActivationName::Hardtanh) => Activation::Clamp,
        }
    }

    /// From one name, or from a list with one for each axis.
    fn padding_modes<const D: usize>(&self) -> Result<[PadMode; D]> {
        let mode = |name| PadModeName::deserialize(name).context("`padding_mode` is malformed");
        match &self.padding_mode {
            None => Ok([PadMode::Zeros; D]),
            Some(Value::Array(names)) => {
                array("padding_mode", &names.iter().map(mode).collect::<Result<Vec<_>>>()?)
            }
            Some(name) => Ok([mode(name)?; D]),
        }
    }
}

pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    let options: Options = parse(options)?;
    with_rank!(shapes.spatial_rank(1)?, D in [1, 2, 3] => of_rank::<D>(&options, policy))
}

fn of_rank<const D: usize>(options: &Options, policy: Policy) -> Result<Box<dyn Operation>> {
    macro_rules! configured {
        ($operation:expr) => {{
            let mut operation = sliding!($operation, options.slide)
                .groups(options.groups)
                .activation(options.activation())
                .policy(policy);
            if let Some(slope) = options.negative_slope {
                operation = operation.negative_slope(slope);
            }
            if let Some(alpha) = options.alpha {
                operation = operation.alpha(alpha);
            }
            if options.min_val.or(options.max_val).is_some() {
                let bounds = options.min_val.unwrap_or(-1.0)..=options.max_val.unwrap_or(1.0);
                operation = operation.clamp_bounds(bounds);
            }
            Box::new(operation)
        }};
    }
    let modes = options.padding_modes::<D>()?;
    Ok(match &options.kind {
        Kind::Conv => configured!(Conv::<D>::new().padding_mode(modes)),
        Kind::ConvTranspose { output_padding } => {
            ensure!(
                modes == [PadMode::Zeros; D],
                "a transposed convolution has no `padding_mode` but zeros"
            );
            let extra = array::<_, D>("output_padding", output_padding)?;
            configured!(ConvTranspose::<D>::new().output_padding(extra))
        }
    })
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
