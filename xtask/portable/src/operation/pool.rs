//! The pools.

use anyhow::Result;
use conv_core::{Plan, Policy, WindowArgs};
use cubecl::prelude::Client;
use pool3d::{AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, LpPool, MaxPool, MaxUnpool};
use serde::Deserialize;
use serde_json::Value;
use testkit::with_rank;

use super::{
    Operation, Shapes, Slide, Tensors,
    linear::linear,
    options::{array, parse, sliding},
};

pub const OPS: &[&str] =
    &["max_pool", "avg_pool", "lp_pool", "adaptive_max_pool", "adaptive_avg_pool", "max_unpool"];

#[derive(Deserialize)]
struct Window {
    #[serde(flatten)]
    slide: Slide,
    kernel: Vec<usize>,
    ceil_mode: bool,
}

#[derive(Deserialize)]
struct Average {
    count_include_pad: bool,
    divisor: Option<usize>,
}

#[derive(Deserialize)]
struct Norm {
    p: f32,
}

#[derive(Deserialize)]
pub struct OutputSize {
    pub output_size: Vec<usize>,
}

pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    with_rank!(shapes.spatial_rank(1)?, D in [1, 2, 3] => of_rank::<D>(options, policy))
}

fn of_rank<const D: usize>(options: &Value, policy: Policy) -> Result<Box<dyn Operation>> {
    let size = || array::<_, D>("output_size", &parse::<OutputSize>(options)?.output_size);
    let window = || -> Result<_> {
        let Window { slide, kernel, ceil_mode } = parse(options)?;
        let window = WindowArgs::<D>::new(array::<_, D>("kernel", &kernel)?);
        Ok(sliding!(window, slide).ceil_mode(ceil_mode))
    };
    Ok(match options["op"].as_str() {
        Some("max_pool") => Box::new(MaxPool::from(window()?).policy(policy)),
        Some("avg_pool") => {
            let Average { count_include_pad, divisor } = parse(options)?;
            let pool = AvgPool::from(window()?).count_include_pad(count_include_pad);
            linear(pool.divisor(divisor).policy(policy))
        }
        Some("lp_pool") => {
            Box::new(LpPool::from_window(parse::<Norm>(options)?.p, window()?).policy(policy))
        }
        Some("adaptive_max_pool") => Box::new(AdaptiveMaxPool::new(size()?).policy(policy)),
        Some("adaptive_avg_pool") => linear(AdaptiveAvgPool::new(size()?).policy(policy)),
        _ => Box::new(MaxUnpool::new(size()?).policy(policy)),
    })
}

/// The forward pass of an operation that reads `input`, and any further roles.
macro_rules! forward_from {
    (@plan $($role:literal),*) => {
        fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>> {
            Ok(self.output_shape(shapes.get("input")?)?)
        }

        fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan> {
            Ok(self.plan(client, tensors.get("input")? $(, tensors.get($role)?)*)?)
        }
    };
    ($($role:literal),*) => {
        forward_from!(@plan $($role),*);

        fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
            let (input, output) = (tensors.get("input")?, tensors.get("output")?);
            Ok(self.forward_into(client, input $(, tensors.get($role)?)*, output)?)
        }
    };
}

/// The backward pass of one that reads `grad_output` and these roles, and may need `$size`.
macro_rules! backward_from {
    ($($role:literal),* $(; $size:ident)?) => {
        fn plan_backward(&self, client: &Client, tensors: &Tensors) -> Result<Vec<Plan>> {
            let gradient = tensors.get("grad_output")?;
            let plan = self
                .plan_backward_input(client, gradient $(, tensors.get($role)?)* $(, $size(tensors)?)?);
            Ok(vec![plan?])
        }

        fn backward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
            let (gradient, result) = (tensors.get("grad_output")?, tensors.get("grad_input")?);
            Ok(self.backward_input_into(client, gradient $(, tensors.get($role)?)*, result)?)
        }
    };
}

fn input_size<const D: usize>(tensors: &Tensors) -> Result<[usize; D]> {
    array("grad_input", tensors.get("grad_input")?.shape().get(2..).unwrap_or_default())
}

macro_rules! max_pools {
    ($($pool:ident),+) => {$(
        impl<const D: usize> Operation for $pool<D> {
            forward_from!(@plan);
            backward_from!("indices"; input_size);

            fn writes_indices(&self) -> bool {
                true
            }

            fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()> {
                let (input, output) = (tensors.get("input")?, tensors.get("output")?);
                match tensors.optional("indices") {
                    Some(indices) => self.forward_with_indices_into(client, input, output, indices)?,
                    None => self.forward_into(client, input, output)?,
                }
                Ok(())
            }
        }
    )+};
}
max_pools!(MaxPool, AdaptiveMaxPool);

impl<const D: usize> Operation for LpPool<D> {
    forward_from!();
    backward_from!("input");
}

impl<const D: usize> Operation for MaxUnpool<D> {
    forward_from!("indices");
    backward_from!("indices");
}
