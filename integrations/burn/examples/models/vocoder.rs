//! A generator in the manner of HiFi-GAN, which makes 256 samples from each frame of 80 mel bands.

use anyhow::Result;
use burn::{
    module::Module,
    nn::{
        PaddingConfig1d,
        conv::{Conv1d, Conv1dConfig, ConvTranspose1d, ConvTranspose1dConfig},
    },
    tensor::{Device, Tensor, activation::leaky_relu},
};

use crate::{measure::Measurement, numbers::Numbers};

const SLOPE: f64 = 0.1;

fn keeping_length(channels: [usize; 2], kernel: usize, dilation: usize, device: &Device) -> Conv1d {
    let edge = kernel / 2 * dilation;
    Conv1dConfig::new(channels[0], channels[1], kernel)
        .with_dilation(dilation)
        .with_padding(PaddingConfig1d::Explicit(edge, edge))
        .init(device)
}

#[derive(Module, Debug)]
struct Stage {
    upsample: ConvTranspose1d,
    residuals: Vec<Conv1d>,
}

impl Stage {
    fn new(inputs: usize, stride: usize, device: &Device) -> Self {
        let upsample = ConvTranspose1dConfig::new([inputs, inputs / 2], 2 * stride)
            .with_stride(stride)
            .with_padding(stride / 2);
        let residual =
            |(kernel, dilation)| keeping_length([inputs / 2; 2], kernel, dilation, device);
        Self { upsample: upsample.init(device), residuals: [(3, 1), (7, 3)].map(residual).into() }
    }

    fn forward(&self, input: Tensor<3>) -> Tensor<3> {
        let upsampled = self.upsample.forward(leaky_relu(input, SLOPE));
        self.residuals
            .iter()
            .fold(upsampled, |x, layer| layer.forward(leaky_relu(x.clone(), SLOPE)) + x)
    }
}

#[derive(Module, Debug)]
struct Vocoder {
    first: Conv1d,
    stages: Vec<Stage>,
    last: Conv1d,
}

impl Vocoder {
    fn new(device: &Device) -> Self {
        let stage = |(inputs, stride)| Stage::new(inputs, stride, device);
        Self {
            first: keeping_length([80, 256], 7, 1, device),
            stages: [(256, 8), (128, 8), (64, 4)].map(stage).into(),
            last: keeping_length([32, 1], 7, 1, device),
        }
    }

    fn forward(&self, frames: Tensor<3>) -> Tensor<3> {
        let features =
            self.stages.iter().fold(self.first.forward(frames), |x, stage| stage.forward(x));
        self.last.forward(leaky_relu(features, SLOPE)).tanh()
    }
}

pub fn measure(numbers: &mut Numbers, device: &Device) -> Result<Measurement> {
    let model = numbers.initialise(Vocoder::new(device))?;
    let frames = numbers.input([1, 80, 32], device);
    Measurement::of(device, || model.forward(frames.clone()))
}
