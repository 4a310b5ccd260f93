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
    num::NonZero,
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
    /// Runs every side this many times in turn, and reports the turn with the middle ratio to the first peer
    #[arg(long, default_value = "1")]
    turns: NonZero<usize>,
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

#[derive(Clone, Copy)]
enum Peer {
    Burn,
    Flex,
    Torch,
    OnnxRuntime,
}

impl Peer {
    fn title(self) -> &'static str {
        match self {
            Self::Burn => "Burn",
            Self::Flex => "Flex",
            Self::Torch => "PyTorch",
            Self::OnnxRuntime => "ONNX Runtime",
        }
    }
}

impl Args {
    fn peers(&self) -> impl Iterator<Item = Peer> {
        let peers = [Peer::Burn, Peer::Flex, Peer::Torch, Peer::OnnxRuntime].into_iter();
        let wanted = [!self.skip_burn, self.flex, self.torch.is_some(), self.onnxruntime];
        peers.zip(wanted).filter_map(|(peer, is_wanted)| is_wanted.then_some(peer))
    }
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
    for (operation, reason, calls) in cubeconv_burn::report().left() {
        eprintln!("{calls} calls of {operation} were left to Burn: {reason}");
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

/// A row of the table, and its first ratio.
fn race(model: Model, args: &Args) -> Result<(String, f64)> {
    let numbers = tempfile::NamedTempFile::new()?;
    let in_burn = |side: Side| {
        let mut child = Command::new(std::env::current_exe()?);
        child.args([&name(model), "--side", &name(side), "--save"]).arg(numbers.path());
        child.args(args.pretrained.iter().flat_map(|file| [Path::new("--pretrained"), file]));
        measurement_from(&mut child, &name(side))
    };
    let in_python = |python: &Path, side: &str| {
        let mut child = Command::new(python);
        child.args(["-c", include_str!("models.py"), &name(model), side]).arg(numbers.path());
        measurement_from(&mut child, side)
    };
    let ours = in_burn(Side::Accelerated)?;
    let mut row =
        format!("| {} | {:.1} | {:.1} |", name(model), ours.first.as_secs_f64(), millis(&ours));
    let (mut largest, mut first_ratio) = (0.0, None);
    for peer in args.peers() {
        let theirs = match (peer, &args.torch) {
            (Peer::Burn, _) => in_burn(Side::Burn)?,
            (Peer::Flex, _) => in_burn(Side::Flex)?,
            (Peer::Torch, Some(python)) => in_python(python, "torch")?,
            (Peer::OnnxRuntime, Some(python)) if !model.trains() => {
                in_python(python, "onnxruntime")?
            }
            _ => {
                row += " | |";
                continue;
            }
        };
        let difference = theirs.difference(&ours)?;
        ensure!(
            difference <= model.tolerance(),
            "{} differs from {}'s by {difference:.0e}",
            name(model),
            peer.title()
        );
        largest = difference.max(largest);
        let ratio = theirs.steady.div_duration_f64(ours.steady);
        first_ratio.get_or_insert(ratio);
        row += &format!(" {:.1} | {ratio:.2} |", millis(&theirs));
    }
    Ok((format!("{row} {largest:.0e} |"), first_ratio.unwrap_or(millis(&ours))))
}

fn millis(measurement: &Measurement) -> f64 {
    measurement.steady.as_secs_f64() * 1e3
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let (Some(side), Some(save)) = (args.side, &args.save) {
        let measurement = measure_here(args.models[0], side, args.pretrained.as_deref(), save)?;
        println!("{}", serde_json::to_string(&measurement)?);
        return Ok(());
    }
    let peers =
        String::from_iter(args.peers().map(|peer| format!(" {}, ms | Ratio |", peer.title())));
    println!("| Network | First result, s | CubeConv, ms |{peers} Difference |");
    println!("|---|{}", "---:|".repeat(3 + 2 * args.peers().count()));
    for &model in &args.models {
        let turns = (0..args.turns.get()).map(|_| race(model, &args));
        let mut turns = turns.collect::<Result<Vec<_>>>()?;
        turns.sort_by(|one, other| one.1.total_cmp(&other.1));
        println!("{}", turns[turns.len() / 2].0);
    }
    Ok(())
}
