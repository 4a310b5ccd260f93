//! Sampling by a grid, a flow or a matrix, and affine grids.

use anyhow::{Result, bail};
use conv_core::{Plan, Policy};
use cubecl::prelude::Client;
use grid_sample::{AffineGrid, AffineSample, FlowSample, GridSample, SampleMode, SamplePadding};
use serde::Deserialize;
use serde_json::Value;
use testkit::with_rank;

use super::{Operation, Shapes, Tensors, options::array, parse};

pub const OPS: &[&str] = &["grid_sample", "flow_sample", "affine_sample", "affine_grid"];

#[derive(Deserialize)]
#[serde(remote = "SampleMode", rename_all = "lowercase")]
enum SampleModeName {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Deserialize)]
#[serde(remote = "SamplePadding", rename_all = "lowercase")]
enum SamplePaddingName {
    Zeros,
    Border,
    Reflection,
}

#[derive(Deserialize)]
struct Options {
    #[serde(with = "SampleModeName")]
    mode: SampleMode,
    #[serde(with = "SamplePaddingName")]
    padding_mode: SamplePadding,
    align_corners: bool,
}

#[derive(Deserialize)]
struct Affine {
    output_size: Vec<usize>,
    align_corners: bool,
}

pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    if options["op"] == "affine_grid" {
        let Affine { output_size, align_corners } = parse(options)?;
        if !(2..=3).contains(&output_size.len()) {
            bail!("`output_size` has {} entries; expected 2 or 3", output_size.len());
        }
        return Ok(with_rank!(output_size.len(), D in [2, 3] => {
            let grid = AffineGrid::<D>::new(array::<_, D>("output_size", &output_size)?);
            Box::new(grid.align_corners(align_corners).policy(policy))
        }));
    }
    let Options { mode, padding_mode, align_corners } = parse(options)?;
    macro_rules! configured {
        ($sampler:expr) => {
            Box::new(
                $sampler
                    .mode(mode)
                    .padding_mode(padding_mode)
                    .align_corners(align_corners)
                    .policy(policy),
            )
        };
    }
    Ok(with_rank!(shapes.spatial_rank(2)?, D in [2, 3] => match options["op"].as_str() {
        Some("flow_sample") => configured!(FlowSample::<D>::new()),
        Some("affine_sample") => {
            let size = array::<_, D>("output_size", &parse::<Affine>(options)?.output_size)?;
            configured!(AffineSample::<D>::new(size))
        }
        _ => configured!(GridSample::<D>::new()),
    }))
}

macro_rules! sampler_operation {
    ($sampler:ident by $points:literal) => {
        impl<const D: usize> Operation for $sampler<D> {
            fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>> {
                Ok(self.output_shape(shapes.get("input")?, shapes.get($points)?)?)
            }

            fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan> {
                Ok(self.plan(client, tensors.get("input")?, tensors.get($points)?)?)
            }

            fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
                let (input, points) = (tensors.get("input")?, tensors.get($points)?);
                Ok(self.forward_into(client, input, points, tensors.get("output")?)?)
            }

            fn plan_backward(&self, client: &Client, tensors: &Tensors) -> Result<Vec<Plan>> {
                let (input, points) = (tensors.get("input")?, tensors.get($points)?);
                Ok(vec![self.plan_backward(client, tensors.get("grad_output")?, input, points)?])
            }

            fn backward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
                Ok(self.backward_into(
                    client,
                    tensors.get("grad_output")?,
                    tensors.get("input")?,
                    tensors.get($points)?,
                    tensors.get("grad_input")?,
                    tensors.get(concat!("grad_", $points))?,
                )?)
            }
        }
    };
}

sampler_operation!(GridSample by "grid");
sampler_operation!(FlowSample by "flow");
sampler_operation!(AffineSample by "theta");

impl<const D: usize> Operation for AffineGrid<D> {
    fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>> {
        Ok(self.output_shape(shapes.get("theta")?)?)
    }

    fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan> {
        Ok(self.plan(client, tensors.get("theta")?)?)
    }

    fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
        Ok(self.forward_into(client, tensors.get("theta")?, tensors.get("output")?)?)
    }

    fn plan_backward(&self, client: &Client, tensors: &Tensors) -> Result<Vec<Plan>> {
        Ok(vec![self.plan_backward_theta(client, tensors.get("grad_output")?)?])
    }

    fn backward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
        let (grad_output, grad_theta) = (tensors.get("grad_output")?, tensors.get("grad_theta")?);
        Ok(self.backward_theta_into(client, grad_output, grad_theta)?)
    }
}
