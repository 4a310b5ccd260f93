//! The `run` command: operators on the cases of a file, for comparison with another library.

use std::{path::PathBuf, str::FromStr};

use anyhow::{Context, Result};
use conv_core::Policy;
use cubecl::future::block_on;
use indicatif::{ProgressBar, ProgressIterator};
use serde_json::json;
use testkit::{Dtype, Runtime};
use xtask_portable::cases::{self, Layout, Settings};

use crate::{DeviceArgs, files, web};

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file of cases; docs/commands.md has the format
    cases: PathBuf,
    /// The safetensors file to write
    #[arg(long, value_name = "RESULTS")]
    out: PathBuf,
    /// wgpu, vulkan, metal, cuda, cuda-cpp, rocm, cpu, or browser for headless Chromium
    #[arg(long, value_name = "NAME", default_value = Runtime::default().name())]
    runtime: Host,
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

/// Where the cases run.
#[derive(Clone, Copy)]
enum Host {
    Native(Runtime),
    Browser,
}

impl FromStr for Host {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if name.eq_ignore_ascii_case("browser") {
            return Ok(Self::Browser);
        }
        name.parse().map(Self::Native).map_err(|error| error + ", browser")
    }
}

pub fn run(args: &Args) -> Result<()> {
    let Args { dtype, layout, deterministic, .. } = *args;
    let bytes = files::read(&args.cases)?;
    let cases = cases::parse(&bytes)
        .with_context(|| format!("{} is not a case file", args.cases.display()))?;
    files::expect_different(&args.cases, &args.out)?;
    let client = match args.runtime {
        Host::Native(runtime) => Some(DeviceArgs { runtime }.open()?),
        Host::Browser => None,
    };
    for (name, case) in &cases {
        for unused in case.iter().flat_map(|case| &case.unused) {
            eprintln!("warning: the case `{name}` does not use {unused}");
        }
    }

    let progress = ProgressBar::new(cases.len() as u64);
    let (results, summary) = match client {
        Some(client) => {
            let settings =
                Settings { dtype, layout, policy: Policy::new().deterministic(deterministic) };
            settings.expect_supported(&client)?;
            let run = |(name, case)| (name, block_on(cases::run(&client, &settings, case)));
            let outcomes = cases.into_iter().progress_with(progress).map(run).collect();
            (cases::serialize(&outcomes)?, cases::summary(&client, &outcomes))
        }
        None => {
            let settings = json!([dtype.to_string(), layout, deterministic]);
            web::run_cases(&bytes, &settings.to_string(), &progress)?
        }
    };
    files::write(&args.out, &results)?;
    eprintln!("{summary}");
    Ok(())
}
