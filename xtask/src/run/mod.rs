//! The `run` command: operators on the cases of a file, for comparison with another library.

mod case_file;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use conv_core::Policy;
use cubecl::prelude::Client;
use indicatif::ProgressIterator;
use serde_json::Value;
use testkit::{Dtype, Placement, Poisoned, Values};

use self::case_file::Case;
use crate::{
    DeviceArgs, files,
    operation::{self, Roles, gradient_roles, holds_points},
};

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file of cases; docs/commands.md has the format
    cases: PathBuf,
    /// The safetensors file to write
    #[arg(long, value_name = "RESULTS")]
    out: PathBuf,
    #[command(flatten)]
    device: DeviceArgs,
    /// f32, f16 or bf16
    #[arg(long, default_value = "f32")]
    dtype: Dtype,
    /// How the tensors lie in memory
    #[arg(long, value_enum, default_value_t)]
    layout: Layout,
    /// Rules out kernels whose results can differ between runs
    #[arg(long)]
    deterministic: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Layout {
    #[default]
    ChannelsFirst,
    ChannelsLast,
    Strided,
}

pub fn run(args: &Args) -> Result<()> {
    let cases = case_file::read(&args.cases)?;
    files::expect_different(&args.cases, &args.out)?;
    let client = args.device.open()?;
    ensure!(
        args.dtype.is_on(&client),
        "{} lacks {}",
        testkit::describe_device(&client),
        args.dtype
    );

    let outcomes: BTreeMap<_, _> = cases
        .into_iter()
        .progress()
        .map(|(name, case)| (name, run_case(&client, args, case)))
        .collect();
    case_file::write(&args.out, &outcomes)?;
    let refused = outcomes.values().filter(|outcome| outcome.is_err()).count();
    eprintln!(
        "{} cases ran and {refused} were refused on {}",
        outcomes.len() - refused,
        testkit::describe_device(&client)
    );
    Ok(())
}

fn run_case(client: &Client, args: &Args, case: Case) -> Result<Roles<Values>> {
    let inputs = case.tensors?;
    let options = serde_json::from_str(&case.options).context("its options are not JSON")?;
    let options = operation::lowercased(options);
    let shapes = inputs.map(|_, values| values.shape().to_vec());
    let backward = inputs.optional("grad_output").is_some();
    let policy = Policy::new().deterministic(args.deterministic);
    let operation = operation::build(&options, &shapes, policy)?;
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
        let (dtype, placement) = storage(client, args, &options, &role, shape)?;
        results.0.insert(role, Poisoned::output(client, shape, dtype, placement));
    }
    let mut tensors = results.map(|_, result| result.tensor.clone());
    for (role, values) in &inputs.0 {
        ensure!(!tensors.0.contains_key(role), "`{role}` is a result, not an input");
        let (dtype, placement) = storage(client, args, &options, role, values.shape())?;
        tensors.0.insert(role.clone(), Poisoned::input(client, values, dtype, placement).tensor);
    }

    operation.forward(client, &tensors)?;
    if backward {
        operation.backward(client, &tensors)?;
    }
    let read = |(role, result): (String, Poisoned)| {
        Ok((role, result.read().map_err(|failure| anyhow!(failure))?))
    };
    results.0.into_iter().map(read).collect::<Result<_>>().map(Roles)
}

/// The type and placement of a role's tensor, if the device has room for it.
fn storage(
    client: &Client,
    args: &Args,
    options: &Value,
    role: &str,
    shape: &[usize],
) -> Result<(Dtype, Placement)> {
    let points = holds_points(options, role);
    let dtype = match role {
        _ if points => Dtype::F32,
        "indices" if Dtype::I64.is_on(client) => Dtype::I64,
        "indices" => Dtype::I32,
        _ => args.dtype,
    };
    let placement = match args.layout {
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
