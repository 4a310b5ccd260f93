//! Times three ordinary Burn models with and without `accelerate`, each in a process of its own.

mod measure;
mod resnet;
mod unet;
mod vocoder;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;
use clap::{Parser, ValueEnum};

use self::measure::{Measurement, Numbers};

/// Of a tensor's norm. Sums in another order differ, and a ReLU or a maximum can then tip the other way.
const TOLERANCE: f64 = 1e-3;
/// More than any of the models draws.
const MOST_NUMBERS: usize = 12_000_000;

#[derive(Parser)]
#[command(about = "Times three ordinary Burn models with and without `accelerate`")]
struct Args {
    #[arg(default_values = ["resnet18", "unet", "vocoder"])]
    models: Vec<Model>,
    /// Also times Burn's Flex backend, on the processor
    #[arg(long)]
    flex: bool,
    /// Also times eager PyTorch on the processor, through this Python
    #[arg(long, value_name = "PYTHON")]
    torch: Option<PathBuf>,
    /// Measures the first model on this side alone, and prints JSON
    #[arg(long, hide = true)]
    side: Option<Side>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Model {
    /// Inference on one picture of 224×224
    Resnet18,
    /// A training step on two pictures of 64×64
    Unet,
    /// A forward pass on 32 frames, which gives 8,192 samples
    Vocoder,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Side {
    Burn,
    Accelerated,
    Flex,
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().into()
}

fn measure_here(model: Model, side: Side) -> Result<Measurement> {
    if side == Side::Accelerated {
        cubeconv_burn::accelerate()?;
    }
    let device = if side == Side::Flex { Device::flex() } else { Device::default() };
    let measurement = match model {
        Model::Resnet18 => resnet::measure(&device),
        Model::Unet => unet::measure(&device),
        Model::Vocoder => vocoder::measure(&device),
    };
    if side == Side::Accelerated {
        eprintln!("{}", cubeconv_burn::report());
    }
    measurement
}

fn measure_apart(model: Model, side: Side) -> Result<Measurement> {
    let mut child = Command::new(std::env::current_exe()?);
    measurement_from(child.args([&name(model), "--side", &name(side)]), &name(side))
}

fn measure_torch(model: Model, python: &Path) -> Result<Measurement> {
    let numbers = tempfile::NamedTempFile::new()?;
    fs::write(&numbers, Numbers::seeded().bytes(MOST_NUMBERS))?;
    let mut child = Command::new(python);
    child.args(["-c", include_str!("models.py"), &name(model)]).arg(numbers.path());
    measurement_from(&mut child, "torch")
}

fn measurement_from(child: &mut Command, side: &str) -> Result<Measurement> {
    let output = child.stderr(Stdio::inherit()).output();
    let output =
        output.with_context(|| format!("cannot start {}", child.get_program().display()))?;
    ensure!(output.status.success(), "the {side} side failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(side) = args.side {
        println!("{}", serde_json::to_string(&measure_here(args.models[0], side)?)?);
        return Ok(());
    }
    println!("model     side         first, s  steady, ms   gain  difference");
    for model in args.models {
        let burn = measure_apart(model, Side::Burn)?;
        let row = |side: &str, found: &Measurement| {
            let (model, difference) = (name(model), found.difference(&burn)?);
            let (first, steady) = (found.first.as_secs_f64(), found.steady.as_secs_f64() * 1e3);
            let gain = burn.steady.div_duration_f64(found.steady);
            println!("{model:9} {side:11} {first:9.2} {steady:11.1} {gain:6.2} {difference:11.0e}");
            ensure!(difference <= TOLERANCE, "{model} differs from Burn's on the {side} side");
            Ok(())
        };
        row("burn", &burn)?;
        for side in [Side::Accelerated].into_iter().chain(args.flex.then_some(Side::Flex)) {
            row(&name(side), &measure_apart(model, side)?)?;
        }
        if let Some(python) = &args.torch {
            row("torch", &measure_torch(model, python)?)?;
        }
    }
    Ok(())
}
