//! ResNet-18, with its batch norms.

use anyhow::Result;
use burn::{
    module::Module,
    nn::{
        BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        pool::{AdaptiveAvgPool2d, AdaptiveAvgPool2dConfig, MaxPool2d, MaxPool2dConfig},
    },
    tensor::{Device, Tensor, activation::relu},
};

use crate::measure::{Measurement, Numbers};

fn padding(edge: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(edge, edge, edge, edge)
}

#[derive(Module, Debug)]
struct Normalised {
    conv: Conv2d,
    norm: BatchNorm,
}

impl Normalised {
    fn new(channels: [usize; 2], kernel: usize, stride: usize, device: &Device) -> Self {
        let conv = Conv2dConfig::new(channels, [kernel; 2])
            .with_stride([stride; 2])
            .with_padding(padding(kernel / 2))
            .with_bias(false);
        Self { conv: conv.init(device), norm: BatchNormConfig::new(channels[1]).init(device) }
    }

    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.conv.forward(input))
    }
}

#[derive(Module, Debug)]
struct Block {
    first: Normalised,
    second: Normalised,
    shortcut: Option<Normalised>,
}

impl Block {
    /// One that widens also halves the picture.
    fn new([inputs, outputs]: [usize; 2], device: &Device) -> Self {
        let stride = outputs / inputs;
        Self {
            first: Normalised::new([inputs, outputs], 3, stride, device),
            second: Normalised::new([outputs; 2], 3, 1, device),
            shortcut: (stride > 1).then(|| Normalised::new([inputs, outputs], 1, stride, device)),
        }
    }

    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let branch = self.second.forward(relu(self.first.forward(input.clone())));
        relu(branch + self.shortcut.iter().fold(input, |input, layer| layer.forward(input)))
    }
}

#[derive(Module, Debug)]
struct ResNet {
    stem: Normalised,
    pool: MaxPool2d,
    blocks: Vec<Block>,
    mean: AdaptiveAvgPool2d,
    head: Linear,
}

impl ResNet {
    fn new(device: &Device) -> Self {
        let widths = [64, 64, 64, 128, 128, 256, 256, 512, 512];
        Self {
            stem: Normalised::new([3, 64], 7, 2, device),
            pool: MaxPool2dConfig::new([3; 2]).with_strides([2; 2]).with_padding(padding(1)).init(),
            blocks: widths.array_windows().map(|&channels| Block::new(channels, device)).collect(),
            mean: AdaptiveAvgPool2dConfig::new([1; 2]).init(),
            head: LinearConfig::new(512, 1000).init(device),
        }
    }

    fn forward(&self, pictures: Tensor<4>) -> Tensor<2> {
        let features = self.pool.forward(relu(self.stem.forward(pictures)));
        let features = self.blocks.iter().fold(features, |input, block| block.forward(input));
        self.head.forward(self.mean.forward(features).flatten(1, 3))
    }
}

pub fn measure(device: &Device) -> Result<Measurement> {
    let mut numbers = Numbers::seeded();
    let model = numbers.initialise(ResNet::new(device));
    let picture = numbers.uniform([1, 3, 224, 224], 1.0, device);
    device.sync()?;
    Measurement::of(|| Ok(vec![model.forward(picture.clone()).try_to_vec_as()?]))
}
