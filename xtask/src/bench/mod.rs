//! The `bench` command.

mod floor;
mod layer;
mod matrix_rate;
mod operands;
mod shrink;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use conv_core::{Policy, Strategy, tensor::TensorHandle};
use cubecl::prelude::Client;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use testkit::{Dtype, bench::time_calls, describe_device, is_hardware};

use self::{
    floor::Rates,
    layer::{Layer, Work},
};
use crate::{
    DeviceArgs, files,
    operation::{self, Pass},
};

#[derive(clap::Args)]
pub struct Args {
    /// A layer's name, or a part of the names or classes to time
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    /// A layer list in place of xtask/layers.json
    #[arg(long, value_name = "FILE")]
    layers: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
    /// One pass in place of both
    #[arg(long, value_enum)]
    pass: Option<Pass>,
    /// Kernels to force, a row for each; `default` is the heuristic's choice and `autotune` the tuner's
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', default_value = "default", value_parser = strategy_by_name)]
    variant: Vec<Strategy>,
    /// Rules out kernels whose results can differ between runs
    #[arg(long)]
    deterministic: bool,
    /// Also writes the rows to this file
    #[arg(long, value_name = "FILE", conflicts_with = "once")]
    json: Option<PathBuf>,
    /// For profilers: launches each layer once at full size, and nothing else
    #[arg(long)]
    once: bool,
}

fn strategy_by_name(name: &str) -> conv_core::Result<Strategy> {
    match name {
        "default" => Ok(Strategy::Heuristic),
        "autotune" => Ok(Strategy::Autotune),
        _ => name.parse().map(Strategy::Force),
    }
}

#[derive(Serialize)]
struct Row {
    name: String,
    class: String,
    pass: Pass,
    variant: String,
    micros: f64,
    floor_micros: f64,
    scaled: bool,
    device: String,
}

/// How much a device can be given without taking minutes over a row.
struct Budget {
    work: Option<Work>,
    copy_bytes: u64,
}

impl Budget {
    fn of(client: &Client) -> Self {
        let simulated = client.properties().identity.physical.is_some();
        match (is_hardware(client), simulated) {
            (true, _) => Self { work: None, copy_bytes: 1 << 30 },
            (false, false) => {
                Self { work: Some(Work { flops: 2e9, elements: 8e6 }), copy_bytes: 1 << 27 }
            }
            (false, true) => {
                Self { work: Some(Work { flops: 2e7, elements: 2e5 }), copy_bytes: 1 << 20 }
            }
        }
    }
}

struct Run<'a> {
    args: &'a Args,
    client: Client,
    budget: Budget,
    /// Absent under `--once`, which times nothing.
    rates: Option<Rates>,
    progress: ProgressBar,
    rows: Vec<Row>,
    launched: usize,
}

pub fn run(args: &Args) -> Result<()> {
    let layers = layer::select(args.layers.as_deref(), &args.filter)?;
    if let (Some(list), Some(json)) = (&args.layers, &args.json) {
        files::expect_different(list, json)?;
    }
    let client = args.device.open()?;
    println!("device: {}", describe_device(&client));
    let budget = Budget::of(&client);
    let rates = (!args.once).then(|| Rates::measure(&client, budget.copy_bytes)).transpose()?;
    if let Some(rates) = &rates {
        let [copy, plain, matrix] =
            [rates.bytes_per_second, rates.plain_flops_per_second, rates.matrix_flops_per_second]
                .map(|rate| rate / 1e9);
        println!(
            "measured: {copy:.1} GB/s copied, {plain:.1} GFLOP/s in f32, {matrix:.1} GFLOP/s in f16"
        );
        println!("{:26} {:8} {:15} {:>12} {:>12}", "layer", "pass", "variant", "µs", "floor µs");
    }
    let progress = ProgressBar::new(layers.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?);
    let mut run = Run { args, client, budget, rates, progress, rows: Vec::new(), launched: 0 };
    for layer in layers {
        run.progress.set_message(layer.name.clone());
        for pass in args.pass.map_or(vec![Pass::Forward, Pass::Backward], |pass| vec![pass]) {
            run.bench(layer.clone(), pass).with_context(|| format!("layer `{}`", layer.name))?;
        }
        run.progress.inc(1);
    }
    run.progress.finish_and_clear();
    ensure!(run.launched > 0, "none of the chosen layers could run");
    Ok(())
}

impl Run<'_> {
    fn bench(&mut self, mut layer: Layer, pass: Pass) -> Result<()> {
        let label = label(&layer, pass);
        let scaled = self.fit_to_device(&mut layer)?;
        let client = &self.client;
        let (tensors, results) = operands::make(client, &layer, pass)?;
        for &strategy in &self.args.variant {
            let policy = Policy::new().strategy(strategy).deterministic(self.args.deterministic);
            let operation = operation::build(&layer.options, &layer.shapes(), policy)?;
            let (plans, call): (_, &dyn Fn() -> Result<()>) = match pass {
                Pass::Forward => {
                    (operation.plan_forward(client, &tensors).map(|plan| vec![plan]), &|| {
                        operation.forward(client, &tensors)
                    })
                }
                Pass::Backward => (operation.plan_backward(client, &tensors), &|| {
                    operation.backward(client, &tensors)
                }),
            };
            let plans = match plans {
                Err(reason) if strategy != Strategy::Heuristic => {
                    self.print(&format!("{label} not run: {reason}"));
                    continue;
                }
                plans => plans?,
            };
            time(client, &results, 1, call)?;
            self.launched += 1;
            let Some(rates) = &self.rates else {
                plans.iter().for_each(|plan| self.print(&format!("{label} {plan}")));
                continue;
            };
            let (micros, floor_micros) =
                (steady_micros(client, &results, call)?, rates.floor_micros(&layer, pass)?);
            let mut variants: Vec<_> = plans.iter().map(|plan| plan.variant().name()).collect();
            variants.dedup();
            let variant = variants.join("+");
            self.print(&format!(
                "{label} {variant:15} {micros:12.1} {floor_micros:12.1}{}",
                if scaled { "  scaled" } else { "" }
            ));
            let (name, class, device) =
                (layer.name.clone(), layer.class.clone(), describe_device(client));
            self.rows.push(Row {
                name,
                class,
                pass,
                variant,
                micros,
                floor_micros,
                scaled,
                device,
            });
            // After every row, so that a run that is cut short keeps what it measured.
            if let Some(path) = &self.args.json {
                files::write(path, &serde_json::to_vec_pretty(&self.rows)?)?;
            }
        }
        Ok(())
    }

    /// Replaces a type that the device lacks, and shrinks a layer that it is too slow for.
    fn fit_to_device(&self, layer: &mut Layer) -> Result<bool> {
        let wanted = layer.dtype;
        let on_device = [wanted, Dtype::F16].into_iter().find(|dtype| dtype.is_on(&self.client));
        layer.dtype = on_device.unwrap_or(Dtype::F32);
        let budget = self.budget.work.filter(|_| !self.args.once);
        Ok(budget.map_or(Ok(false), |budget| layer.shrink(budget))? || layer.dtype != wanted)
    }

    fn print(&self, line: &str) {
        self.progress.suspend(|| println!("{line}"));
    }
}

fn label(layer: &Layer, pass: Pass) -> String {
    format!("{:26} {:8}", layer.name, if pass == Pass::Forward { "forward" } else { "backward" })
}

fn time(
    client: &Client,
    results: &[TensorHandle],
    count: u64,
    call: &dyn Fn() -> Result<()>,
) -> Result<Duration> {
    time_calls(client, results, count, call).map_err(|failure| anyhow!(failure))
}

/// The median over five batches of calls, each long enough to hide the wait at its end.
fn steady_micros(
    client: &Client,
    results: &[TensorHandle],
    call: &dyn Fn() -> Result<()>,
) -> Result<f64> {
    let warm = time(client, results, 1, call)?;
    let count = (0.05 / warm.as_secs_f64()).clamp(1.0, 1000.0) as u64;
    let mut batches =
        (0..5).map(|_| time(client, results, count, call)).collect::<Result<Vec<_>>>()?;
    batches.sort();
    Ok(batches[2].as_secs_f64() * 1e6 / count as f64)
}
