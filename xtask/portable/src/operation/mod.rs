//! The operations that case files and layer lists describe, mapped onto the op crates' public API.

mod columns;
mod conv;
mod deform;
mod linear;
mod options;
mod pool;
mod resize;
mod roles;
mod sample;
mod spelling;

use anyhow::{Context, Result, bail};
use conv_core::{Plan, Policy};
use cubecl::prelude::Client;
use serde_json::Value;

pub use self::{
    options::{Slide, parse},
    roles::{Roles, Shapes, Tensors, gradient_roles, holds_points},
    spelling::{Standard, lowercased, standardise},
};

/// An op crate's value of any rank, which finds its operands and results by role.
pub trait Operation {
    fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>>;

    /// Whether [`Self::forward`] can write `indices`.
    fn writes_indices(&self) -> bool {
        false
    }

    fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan>;

    /// Writes `output`, and `indices` if the operation has them and they are given.
    fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()>;

    /// A plan for each call that [`Self::backward`] makes.
    fn plan_backward(&self, client: &Client, tensors: &Tensors) -> Result<Vec<Plan>>;

    /// Writes `grad_<role>` for every float input.
    fn backward(&self, client: &Client, tensors: &Tensors) -> Result<()>;
}

/// The operation that [standardised](standardise) `options` describe, for operands of these shapes.
pub fn build(options: &Value, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
    let op = options["op"].as_str().context("its options name no `op`")?;
    let build = match op {
        _ if conv::OPS.contains(&op) => conv::build,
        _ if pool::OPS.contains(&op) => pool::build,
        _ if columns::OPS.contains(&op) => columns::build,
        _ if sample::OPS.contains(&op) => sample::build,
        "deform_conv" => deform::build,
        "resize" => resize::build,
        _ => bail!("no operation is called `{op}`"),
    };
    build(options, shapes, policy)
}
