//! Times three ordinary Burn models with and without `accelerate`, each in a process of its own.

mod measure;
mod resnet;
mod unet;
mod vocoder;

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use burn::tensor::Device;
use clap::{Parser, ValueEnum};

use self::measure::Measurement;

/// Of a tensor's norm. Sums in another order differ, and a ReLU or a maximum can then tip the other way.
const TOLERANCE: f64 = 1e-3;

#[derive(Parser)]
#[command(about = "Times three ordinary Burn models with and without `accelerate`")]
struct Args {
    #[arg(default_values = ["resnet18", "unet", "vocoder"])]
    models: Vec<Model>,
    /// Also times Burn's Flex backend, on the processor
    #[arg(long)]
    flex: bool,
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
    child.args([&name(model), "--side", &name(side)]).stderr(Stdio::inherit());
    let output = child.output()?;
    ensure!(output.status.success(), "{} failed on the {} side", name(model), name(side));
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
        let row = |side: Side, found: &Measurement| {
            let (model, side, difference) = (name(model), name(side), found.difference(&burn)?);
            let (first, steady) = (found.first.as_secs_f64(), found.steady.as_secs_f64() * 1e3);
            let gain = burn.steady.div_duration_f64(found.steady);
            println!("{model:9} {side:11} {first:9.2} {steady:11.1} {gain:6.2} {difference:11.0e}");
            ensure!(difference <= TOLERANCE, "{model} differs from Burn's on the {side} side");
            Ok(())
        };
        row(Side::Burn, &burn)?;
        for side in [Side::Accelerated].into_iter().chain(args.flex.then_some(Side::Flex)) {
            row(side, &measure_apart(model, side)?)?;
        }
    }
    Ok(())
}
