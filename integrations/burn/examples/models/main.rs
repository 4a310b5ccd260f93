//! Times ordinary Burn models with and without `accelerate`, each in a process of its own.

mod cifar;
mod convnext;
mod layers;
mod measure;
mod mobilenet;
mod numbers;
mod resnet;
mod unet;
mod vocoder;

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;
use clap::{Parser, ValueEnum};

use self::{measure::Measurement, numbers::Numbers};

#[derive(Parser)]
#[command(about = "Times ordinary Burn models with and without `accelerate`")]
struct Args {
    #[arg(default_values = ["resnet50", "mobilenet", "convnext", "vocoder", "unet", "cifar"])]
    models: Vec<Model>,
    /// Leaves out Burn's own kernels, which on `cpu` are tuned for many minutes
    #[arg(long)]
    skip_burn: bool,
    /// Also times Burn's Flex backend, on the processor
    #[arg(long)]
    flex: bool,
    /// Also times eager PyTorch on the processor, through this Python, which needs torchvision and safetensors
    #[arg(long, value_name = "PYTHON")]
    torch: Option<PathBuf>,
    /// Also times inference in ONNX Runtime, through that Python, which then needs onnx and onnxruntime
    #[arg(long, requires = "torch")]
    onnxruntime: bool,
    /// Gives resnet50 the weights in this safetensors file, which has timm's or torchvision's names
    #[arg(long, value_name = "FILE")]
    pretrained: Option<PathBuf>,
    /// Measures the first model on this side alone, saves its numbers in this file, and prints JSON
    #[arg(long, hide = true, requires = "save")]
    side: Option<Side>,
    #[arg(long, hide = true)]
    save: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Model {
    /// ResNet-50 on one picture of 224×224
    Resnet50,
    /// MobileNetV3-Small on one picture of 224×224
    Mobilenet,
    /// ConvNeXt-atto on one picture of 224×224
    Convnext,
    /// A generator of 8,192 samples from 32 frames
    Vocoder,
    /// Training steps of a 3D U-Net on two volumes of 32×32×32
    Unet,
    /// Training steps of ResNet-20 on 16 pictures of 32×32
    Cifar,
}

impl Model {
    fn trains(self) -> bool {
        matches!(self, Self::Unet | Self::Cifar)
    }

    /// As a fraction of the largest result. In training, each step magnifies the roundings before it.
    fn tolerance(self) -> f64 {
        if self.trains() { 2e-2 } else { 1e-4 }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Side {
    Accelerated,
    Burn,
    Flex,
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().into()
}

fn measure_here(
    model: Model,
    side: Side,
    pretrained: Option<&Path>,
    save: &Path,
) -> Result<Measurement> {
    if side == Side::Accelerated {
        cubeconv_burn::accelerate()?;
    }
    let device = if side == Side::Flex { Device::flex() } else { Device::default() };
    let mut numbers = Numbers::new(pretrained.filter(|_| model == Model::Resnet50))?;
    let measurement = match model {
        Model::Resnet50 => resnet::measure(&mut numbers, &device),
        Model::Mobilenet => mobilenet::measure(&mut numbers, &device),
        Model::Convnext => convnext::measure(&mut numbers, &device),
        Model::Vocoder => vocoder::measure(&mut numbers, &device),
        Model::Unet => unet::measure(&mut numbers, &device.autodiff()),
        Model::Cifar => cifar::measure(&mut numbers, &device.autodiff()),
    }?;
    if side == Side::Accelerated {
        eprintln!("{}", cubeconv_burn::report());
    }
    numbers.save(save).map(|()| measurement)
}

fn measurement_from(child: &mut Command, side: &str) -> Result<Measurement> {
    let output = child.stderr(Stdio::inherit()).output();
    let output =
        output.with_context(|| format!("cannot start {}", child.get_program().display()))?;
    ensure!(output.status.success(), "the {side} side failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn race(model: Model, args: &Args) -> Result<()> {
    let numbers = tempfile::NamedTempFile::new()?;
    let in_burn = |side: Side| {
        let mut child = Command::new(std::env::current_exe()?);
        child.args([&name(model), "--side", &name(side), "--save"]).arg(numbers.path());
        child.args(args.pretrained.iter().flat_map(|file| [Path::new("--pretrained"), file]));
        measurement_from(&mut child, &name(side))
    };
    let ours = in_burn(Side::Accelerated)?;
    let row = |side: &str, found: &Measurement| {
        let difference = found.difference(&ours)?;
        let (label, first, steady) =
            (name(model), found.first.as_secs_f64(), found.steady.as_secs_f64() * 1e3);
        let ratio = found.steady.div_duration_f64(ours.steady);
        println!("{label:9} {side:11} {first:9.2} {steady:11.1} {ratio:6.2} {difference:11.0e}");
        ensure!(difference <= model.tolerance(), "{label} gives other results on the {side} side");
        Ok(())
    };
    row(&name(Side::Accelerated), &ours)?;
    for (side, _) in
        [(Side::Burn, !args.skip_burn), (Side::Flex, args.flex)].into_iter().filter(|side| side.1)
    {
        row(&name(side), &in_burn(side)?)?;
    }
    let Some(python) = &args.torch else { return Ok(()) };
    for side in
        ["torch"].into_iter().chain((args.onnxruntime && !model.trains()).then_some("onnxruntime"))
    {
        let mut child = Command::new(python);
        child.args(["-c", include_str!("models.py"), &name(model), side]).arg(numbers.path());
        row(side, &measurement_from(&mut child, side)?)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let (Some(side), Some(save)) = (args.side, &args.save) {
        let measurement = measure_here(args.models[0], side, args.pretrained.as_deref(), save)?;
        println!("{}", serde_json::to_string(&measurement)?);
        return Ok(());
    }
    println!("model     side         first, s  steady, ms  ratio  difference");
    args.models.iter().try_for_each(|&model| race(model, &args))
}
