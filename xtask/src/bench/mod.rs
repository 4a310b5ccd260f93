//! The `bench` command.

mod chart;
#[cfg(test)]
mod devices;
mod floor;
mod layer;
mod matrix_rate;
pub mod networks;
mod operands;
mod pass;
mod peer;
mod row;
mod shrink;
mod steady;
mod table;
mod timing;

use std::{
    collections::BTreeSet,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use conv_core::{Plan, Policy, Strategy};
use cubecl::prelude::Client;
use indicatif::{ProgressBar, ProgressStyle};
use testkit::{Dtype, describe_device, is_hardware};
use xtask_portable::operation;

use self::{
    floor::Rates,
    layer::{Layer, Work},
    operands::Operands,
    pass::Pass,
    peer::Peer,
    row::Row,
    timing::Subject,
};
use crate::{DeviceArgs, files};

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
    /// On a software device, makes layers this many times smaller still, so that a peer tunes sooner
    #[arg(long, value_name = "FACTOR", default_value_t = NonZeroU32::MIN, conflicts_with = "once")]
    shrink: NonZeroU32,
    /// Also writes the rows to this file
    #[arg(long, value_name = "FILE", conflicts_with = "once")]
    json: Option<PathBuf>,
    #[command(flatten)]
    peer: peer::Args,
    /// Also draws the ratios to the peer in this SVG file
    #[arg(long, value_name = "FILE", requires = "peer")]
    chart: Option<PathBuf>,
    /// Also puts the ratios by class in this Markdown file, in place of an earlier run's
    #[arg(long, value_name = "FILE", requires = "peer")]
    table: Option<PathBuf>,
    /// For profilers: launches each layer once at full size, and nothing else
    #[arg(long)]
    once: bool,
    /// Takes only the first layer of each class, as a bundle's first minute does
    #[arg(long, hide = true)]
    first_of_each_class: bool,
}

fn strategy_by_name(name: &str) -> conv_core::Result<Strategy> {
    match name {
        "default" => Ok(Strategy::Heuristic),
        "autotune" => Ok(Strategy::Autotune),
        _ => name.parse().map(Strategy::Force),
    }
}

/// How much a device can be given without taking minutes over a row.
struct Budget {
    work: Option<Work>,
    copy_bytes: u64,
    /// On a GPU, real or simulated: the bytes that calls rotate through, so that none finds its
    /// operands in the L2 cache.
    rotated_bytes: Option<u64>,
}

/// The most sets of operands that calls rotate through.
const MOST_SETS: u64 = 32;

impl Budget {
    fn of(client: &Client, shrink: NonZeroU32) -> Self {
        let shrink = f64::from(shrink.get());
        let simulated = client.properties().identity.physical.is_some();
        match (is_hardware(client), simulated) {
            (true, _) => Self { work: None, copy_bytes: 1 << 30, rotated_bytes: Some(1 << 28) },
            (false, false) => Self {
                work: Some(Work { flops: 2e9 / shrink, elements: 8e6 / shrink }),
                copy_bytes: 1 << 27,
                rotated_bytes: None,
            },
            (false, true) => Self {
                work: Some(Work { flops: 2e7, elements: 2e5 }),
                copy_bytes: 1 << 20,
                rotated_bytes: Some(1 << 18),
            },
        }
    }
}

struct Run<'a> {
    args: &'a Args,
    client: Client,
    budget: Budget,
    /// Absent under `--once`, which times nothing.
    rates: Option<Rates>,
    peer: Option<Peer>,
    progress: ProgressBar,
    rows: Vec<Row>,
    launched: usize,
}

pub fn run(args: &Args) -> Result<()> {
    let mut layers = layer::select(args.layers.as_deref(), &args.filter)?;
    let mut classes = BTreeSet::new();
    layers.retain(|layer| classes.insert(layer.class.clone()) || !args.first_of_each_class);
    for result in args.json.iter().chain(&args.chart).chain(&args.table) {
        args.layers.iter().try_for_each(|list| files::expect_different(list, result))?;
    }
    let client = args.device.open()?;
    println!("device: {}", describe_device(&client));
    let peer = Peer::start(&args.peer, args.device.runtime, &client)?;
    let budget = Budget::of(&client, args.shrink);
    let rates = (!args.once).then(|| Rates::measure(&client, budget.copy_bytes)).transpose()?;
    if let Some(rates) = &rates {
        let [copy, plain, matrix] =
            [rates.bytes_per_second, rates.plain_flops_per_second, rates.matrix_flops_per_second]
                .map(|rate| rate / 1e9);
        println!(
            "measured: {copy:.1} GB/s copied, {plain:.1} GFLOP/s in f32, {matrix:.1} GFLOP/s in f16"
        );
        println!("{}", Row::header());
    }
    let progress = ProgressBar::new(layers.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?);
    let mut run =
        Run { args, client, budget, rates, peer, progress, rows: Vec::new(), launched: 0 };
    for layer in layers {
        run.progress.set_message(layer.name.clone());
        for pass in args.pass.map_or(vec![Pass::Forward, Pass::Backward], |pass| vec![pass]) {
            run.bench(layer.clone(), pass).with_context(|| format!("layer `{}`", layer.name))?;
        }
        run.progress.inc(1);
    }
    run.progress.finish_and_clear();
    ensure!(run.launched > 0, "none of the chosen layers could run");
    let Some(peer) = run.peer else { return Ok(()) };
    table::print(peer.name, &run.rows);
    if let Some(page) = &args.table {
        let list = args.layers.as_deref().and_then(Path::file_stem).unwrap_or("layers".as_ref());
        let name = format!("{} against {} on {}", list.display(), peer.name, args.device.runtime);
        table::write(page, &name, &run.rows)?;
    }
    args.chart
        .iter()
        .try_for_each(|path| files::write(path, chart::draw(&run.rows, peer.name)?.as_bytes()))
}

impl Run<'_> {
    fn bench(&mut self, mut layer: Layer, pass: Pass) -> Result<()> {
        let label = format!("{:26} {pass:8}", layer.name);
        let scaled = self.fit_to_device(&mut layer)?;
        let client = &self.client;
        let operands = Operands::make(client, &layer, pass)?;
        if self.peer.is_some() {
            operands.find_true_indices(client, &layer)?;
        }
        let rotated = self.budget.rotated_bytes.filter(|_| !self.args.once);
        let count = rotated.unwrap_or(0).div_ceil(operands.bytes().max(1)).min(MOST_SETS);
        let others = (1..count).map(|_| Operands::make(client, &layer, pass));
        let sets = [Ok(operands)].into_iter().chain(others).collect::<Result<Vec<_>>>()?;
        for &strategy in &self.args.variant {
            let policy = Policy::new().strategy(strategy).deterministic(self.args.deterministic);
            let policy = policy.precision(layer.precision);
            let operation = operation::build(&layer.options, &layer.shapes(), policy)?;
            let subject = Subject { client, operation, pass, sets: &sets };
            match subject.plans() {
                Err(reason) if strategy != Strategy::Heuristic => {
                    self.print(&format!("{label} not run: {reason}"));
                    continue;
                }
                plans => plans?,
            };
            let first_micros = subject.time(1)?.as_secs_f64() * 1e6;
            self.launched += 1;
            // After the first call, which is when a tuner has chosen.
            let plans = subject.plans()?;
            let Some(rates) = &self.rates else {
                plans.iter().for_each(|plan| self.print(&format!("{label} {plan}")));
                continue;
            };
            let mut variants: Vec<_> = plans.iter().map(|plan| plan.variant().name()).collect();
            variants.dedup();
            let (micros, race) = match &mut self.peer {
                Some(peer) => {
                    let ours = || subject.steady_micros(true);
                    let (micros, race) = peer.race(client, &layer, pass, &sets, ours)?;
                    (micros, Some(race))
                }
                None => (subject.steady_micros(false)?, None),
            };
            let row = Row {
                name: layer.name.clone(),
                class: layer.class.clone(),
                pass,
                variant: variants.join("+"),
                micros,
                device_micros: rotated.map(|_| subject.device_micros(micros)).transpose()?,
                floor_micros: rates.floor_micros(&layer, pass)?,
                first_micros,
                host_micros: subject.host_micros()?,
                workspace_bytes: plans.iter().map(Plan::workspace).max().unwrap_or(0),
                scaled,
                device: describe_device(client),
                peer: race.map(Into::into),
            };
            self.print(row.to_string().trim_end());
            self.rows.push(row);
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
