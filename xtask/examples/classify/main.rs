//! Classifies a picture with a pretrained ResNet-18, in CubeConv's kernels. See `docs/classify.md`.

mod hub;
mod network;
#[path = "../../src/photo.rs"]
mod photo;
mod picture;
mod race;
mod weights;

use std::{
    fs,
    io::Write,
    num::NonZeroU16,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result};
use clap::Parser;
use conv_core::tensor::{self, MemoryOrder};
use cubecl::future::block_on;
use safetensors::{Dtype, tensor::TensorView};
use testkit::{Runtime, describe_device};

use self::{
    hub::Model,
    network::{ResNet, Timing},
    weights::Weights,
};

/// Classifies a picture with the pretrained ResNet-18 `timm/resnet18.a1_in1k`
#[derive(Parser)]
struct Args {
    /// A PNG or JPEG file
    picture: PathBuf,
    /// A folder that holds model.safetensors, in place of a download
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
    /// wgpu or vulkan, or in a build with that feature metal, cuda, cuda-cpp, rocm or cpu
    #[arg(long, value_name = "NAME", default_value_t)]
    runtime: Runtime,
    /// Runs this many copies of the picture at once
    #[arg(long, value_name = "COUNT", default_value_t = NonZeroU16::MIN)]
    batch: NonZeroU16,
    /// Also runs eager PyTorch on the processor with this Python, and compares logits and times
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
    /// Writes the network's input and logits to a new safetensors file, for compare.py
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut shape = picture::SHAPE;
    shape[0] = args.batch.get().into();
    let pixels = picture::prepare(&args.picture)?.repeat(shape[0]);
    let model = args.model.map_or_else(Model::download, Model::in_folder)?;
    let client = args.runtime.open().map_err(anyhow::Error::msg)?;
    println!("device: {}", describe_device(&client));
    println!("model:  {}", model.weights.display());

    let bytes = read(&model.weights)?;
    let network = Weights::parse(&client, &bytes)
        .and_then(|weights| ResNet::load(&weights))
        .with_context(|| format!("{} is not a ResNet-18", model.weights.display()))?;
    let input = tensor::upload_as(&client, shape, &pixels, MemoryOrder::ChannelsLast)?;
    // The first run packs the weights and compiles the kernels.
    let logits = tensor::download::<f32>(&client, &network.run(&client, &input)?)?;
    let timings = network.profile(&client, &input)?;
    println!("\n{:22} {:20} {:16} {:>9}", "layer", "output", "kernel", "ms");
    for Timing { layer, shape, variant, millis } in &timings {
        println!("{layer:22} {:20} {variant:16} {millis:9.3}", format!("{shape:?}"));
    }
    println!("{:60} {:9.3}\n", "all", timings.iter().map(|timing| timing.millis).sum::<f64>());
    let labels = model.labels()?;
    for (class, probability) in likeliest(&logits[..logits.len() / shape[0]]).take(5) {
        let label = labels.get(&class).map_or("", String::as_str);
        println!("{:5.1}%  class {class:3}  {label}", 100.0 * probability);
    }

    let saved = serialize(shape, &pixels, &logits)?;
    if let Some(path) = &args.save {
        let written = fs::File::create_new(path).and_then(|mut file| file.write_all(&saved));
        written.with_context(|| format!("cannot create {}", path.display()))?;
    }
    let Some(python) = &args.python else { return Ok(()) };
    race::against_pytorch(python, &model.weights, &saved, || {
        let start = Instant::now();
        block_on(client.sync_buffers([&network.run(&client, &input)?.handle]))?;
        Ok(1e3 * start.elapsed().as_secs_f64())
    })
}

/// Each class with its softmax probability, from the likeliest down.
fn likeliest(logits: &[f32]) -> impl Iterator<Item = (usize, f32)> {
    let mut classes: Vec<_> = logits.iter().copied().enumerate().collect();
    classes.sort_by(|(_, left), (_, right)| right.total_cmp(left));
    let largest = classes[0].1;
    let total: f32 = logits.iter().map(|logit| (logit - largest).exp()).sum();
    classes.into_iter().map(move |(class, logit)| (class, (logit - largest).exp() / total))
}

fn serialize(shape: [usize; 4], pixels: &[f32], logits: &[f32]) -> Result<Vec<u8>> {
    let view = |shape, values| TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(values));
    let logits = view(vec![shape[0], logits.len() / shape[0]], logits)?;
    Ok(safetensors::serialize([("input", view(shape.into(), pixels)?), ("logits", logits)], None)?)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
