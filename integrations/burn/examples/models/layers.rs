//! What several models are made of.

use burn::{
    module::Module,
    nn::{
        BatchNorm, BatchNormConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        pool::AdaptiveAvgPool2dConfig,
    },
    tensor::{Device, Tensor},
};

/// With the padding that keeps a picture's size at stride 1.
pub fn conv(channels: [usize; 2], kernel: usize, stride: usize) -> Conv2dConfig {
    let edge = kernel / 2;
    Conv2dConfig::new(channels, [kernel; 2])
        .with_stride([stride; 2])
        .with_padding(PaddingConfig2d::Explicit(edge, edge, edge, edge))
}

pub fn global_mean(features: Tensor<4>) -> Tensor<4> {
    AdaptiveAvgPool2dConfig::new([1; 2]).init().forward(features)
}

#[derive(Module, Debug)]
pub struct Normalised {
    conv: Conv2d,
    norm: BatchNorm,
}

impl Normalised {
    pub fn new(conv: Conv2dConfig, epsilon: f64, device: &Device) -> Self {
        let norm = BatchNormConfig::new(conv.channels[1]).with_epsilon(epsilon).init(device);
        Self { conv: conv.with_bias(false).init(device), norm }
    }

    pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.conv.forward(input))
    }
}
