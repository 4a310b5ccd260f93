//! Running the cases of a file, for comparison with another library.

mod file;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use conv_core::Policy;
use cubecl::prelude::Client;
use serde_json::Value;
use testkit::{Dtype, Placement, Poisoned, Values, describe_device};

pub use self::file::{Case, Outcomes, parse, serialize};
use crate::operation::{self, Roles, gradient_roles, holds_points};

/// How every case of a run is stored and computed.
#[derive(Clone, Copy)]
pub struct Settings {
    pub dtype: Dtype,
    pub layout: Layout,
    pub policy: Policy,
}

#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
#[cfg_attr(not(target_family = "wasm"), derive(clap::ValueEnum))]
pub enum Layout {
    #[default]
    ChannelsFirst,
    ChannelsLast,
    Strided,
}

impl Settings {
    pub fn expect_supported(&self, client: &Client) -> Result<()> {
        ensure!(self.dtype.is_on(client), "{} lacks {}", describe_device(client), self.dtype);
        Ok(())
    }
}

/// The line that ends a run.
pub fn summary(client: &Client, outcomes: &Outcomes) -> String {
    let refused = outcomes.values().filter(|outcome| outcome.is_err()).count();
    let ran = outcomes.len() - refused;
    format!("Cases on {}: {ran} ran, {refused} refused", describe_device(client))
}

pub async fn run(
    client: &Client,
    settings: &Settings,
    case: Result<Case>,
) -> Result<Roles<Values>> {
    let Case { options, tensors: inputs, .. } = case?;
    let shapes = inputs.map(|_, values| values.shape().to_vec());
    let backward = inputs.optional("grad_output").is_some();
    let operation = operation::build(&options, &shapes, settings.policy)?;
    let output_shape = operation.output_shape(&shapes)?;

    let mut result_shapes = vec![("output".into(), &output_shape)];
    if operation.writes_indices() {
        result_shapes.push(("indices".into(), &output_shape));
    }
    if backward {
        result_shapes.extend(gradient_roles(&shapes));
    }
    let mut results = Roles(BTreeMap::new());
    for (role, shape) in result_shapes {
        let (dtype, placement) = storage(client, settings, &options, &role, shape)?;
        results.0.insert(role, Poisoned::output(client, shape, dtype, placement));
    }
    let mut tensors = results.map(|_, result| result.tensor.clone());
    for (role, values) in &inputs.0 {
        let (dtype, placement) = storage(client, settings, &options, role, values.shape())?;
        tensors.0.insert(role.clone(), Poisoned::input(client, values, dtype, placement).tensor);
    }

    operation.forward(client, &tensors)?;
    if backward {
        operation.backward(client, &tensors)?;
    }
    let mut values = BTreeMap::new();
    for (role, result) in results.0 {
        values.insert(role, result.read_async().await.map_err(|failure| anyhow!(failure))?);
    }
    Ok(Roles(values))
}

/// The type and placement of a role's tensor, if the device has room for it.
fn storage(
    client: &Client,
    settings: &Settings,
    options: &Value,
    role: &str,
    shape: &[usize],
) -> Result<(Dtype, Placement)> {
    let points = holds_points(options, role);
    let dtype = match role {
        _ if points => Dtype::F32,
        "indices" if Dtype::I64.is_on(client) => Dtype::I64,
        "indices" => Dtype::I32,
        _ => settings.dtype,
    };
    let placement = match settings.layout {
        Layout::Strided => Placement::STRIDED,
        Layout::ChannelsLast if !points => Placement::CHANNELS_LAST,
        _ => Placement::CHANNELS_FIRST,
    };
    ensure!(!shape.is_empty(), "`{role}` has no axes");
    // Gaps, and the bookkeeping that checks them, take many times the tensor's own size.
    let elements =
        shape.iter().fold(1u64, |count, &extent| count.saturating_mul(extent.max(1) as u64));
    let most = (client.properties().memory.max_page_size / 8 / dtype.size() as u64).min(1 << 26);
    ensure!(
        elements <= most,
        "`{role}` has {elements} elements; the runner takes {most} at most on this device"
    );
    Ok((dtype, placement))
}
