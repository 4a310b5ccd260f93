//! Classifies a picture with a pretrained ResNet-18, in CubeConv's kernels. See `docs/classify.md`.

mod hub;
mod network;
mod picture;
mod weights;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Parser;
use conv_core::tensor::{self, MemoryOrder};
use safetensors::{Dtype, tensor::TensorView};
use testkit::{Runtime, describe_device};

use self::{hub::Model, network::ResNet, weights::Weights};

/// Classifies a picture with the pretrained ResNet-18 `timm/resnet18.a1_in1k`
#[derive(Parser)]
struct Args {
    /// A PNG or JPEG file
    picture: PathBuf,
    /// A folder that holds model.safetensors, in place of a download
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
    /// wgpu or vulkan, or cuda, cuda-cpp or cpu in a build with that feature
    #[arg(long, value_name = "NAME", default_value_t)]
    runtime: Runtime,
    /// Writes the network's input and logits to a new safetensors file, for compare.py
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let pixels = picture::prepare(&args.picture)?;
    let model = args.model.map_or_else(Model::download, Model::in_folder)?;
    let client = args.runtime.open().map_err(anyhow::Error::msg)?;
    println!("device: {}", describe_device(&client));
    println!("model:  {}", model.weights.display());

    let bytes = read(&model.weights)?;
    let network = Weights::parse(&client, &bytes)
        .and_then(|weights| ResNet::load(&weights))
        .with_context(|| format!("{} is not a ResNet-18", model.weights.display()))?;
    let input = tensor::upload_as(&client, picture::SHAPE, &pixels, MemoryOrder::ChannelsLast)?;
    // The first run compiles the kernels.
    network.run(&client, &input)?;
    let (logits, timings) = network.run(&client, &input)?;
    let logits = tensor::download::<f32>(&client, &logits)?;

    println!("\n{:22} {:20} {:>9}", "layer", "output", "ms");
    for timing in &timings {
        println!("{:22} {:20} {:9.3}", timing.layer, format!("{:?}", timing.shape), timing.millis);
    }
    println!("{:43} {:9.3}\n", "all", timings.iter().map(|timing| timing.millis).sum::<f64>());
    let labels = model.labels()?;
    for (class, probability) in likeliest(&logits).take(5) {
        let label = labels.get(&class).map_or("", String::as_str);
        println!("{:5.1}%  class {class:3}  {label}", 100.0 * probability);
    }
    args.save.map_or(Ok(()), |path| save(&path, &pixels, &logits))
}

/// Each class with its softmax probability, from the likeliest down.
fn likeliest(logits: &[f32]) -> impl Iterator<Item = (usize, f32)> {
    let mut classes: Vec<_> = logits.iter().copied().enumerate().collect();
    classes.sort_by(|(_, left), (_, right)| right.total_cmp(left));
    let largest = classes[0].1;
    let total: f32 = logits.iter().map(|logit| (logit - largest).exp()).sum();
    classes.into_iter().map(move |(class, logit)| (class, (logit - largest).exp() / total))
}

fn save(path: &Path, pixels: &[f32], logits: &[f32]) -> Result<()> {
    let view = |shape, values| TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(values));
    let input = view(picture::SHAPE.into(), pixels)?;
    let tensors = [("input", input), ("logits", view(vec![1, logits.len()], logits)?)];
    let bytes = safetensors::serialize(tensors, None)?;
    let written = fs::File::create_new(path).and_then(|mut file| file.write_all(&bytes));
    written.with_context(|| format!("cannot create {}", path.display()))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
