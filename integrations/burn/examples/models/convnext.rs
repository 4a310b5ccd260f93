//! ConvNeXt-atto, whose blocks have layer norms and linear layers over the last axis.

use anyhow::Result;
use burn::{
    module::{Module, Param},
    nn::{
        LayerNorm, LayerNormConfig, Linear, LinearConfig,
        conv::{Conv2d, Conv2dConfig},
    },
    tensor::{Device, Tensor, activation::gelu},
};

use crate::{
    layers::{conv, global_mean},
    measure::Measurement,
    numbers::Numbers,
};

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];

fn layer_norm(width: usize, device: &Device) -> LayerNorm {
    LayerNormConfig::new(width).with_epsilon(1e-6).init(device)
}

fn over_channels(norm: &LayerNorm, input: Tensor<4>) -> Tensor<4> {
    norm.forward(input.permute(CHANNELS_LAST)).permute(CHANNELS_FIRST)
}

fn patches(channels: [usize; 2], side: usize, device: &Device) -> Conv2d {
    Conv2dConfig::new(channels, [side; 2]).with_stride([side; 2]).init(device)
}

#[derive(Module, Debug)]
struct Block {
    layer_scale: Param<Tensor<1>>,
    depthwise: Conv2d,
    norm: LayerNorm,
    expand: Linear,
    project: Linear,
}

impl Block {
    fn new(width: usize, device: &Device) -> Self {
        Self {
            layer_scale: Param::from_tensor(Tensor::full([width], 1e-6, device)),
            depthwise: conv([width; 2], 7, 1).with_groups(width).init(device),
            norm: layer_norm(width, device),
            expand: LinearConfig::new(width, 4 * width).init(device),
            project: LinearConfig::new(4 * width, width).init(device),
        }
    }

    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let x = self.norm.forward(self.depthwise.forward(input.clone()).permute(CHANNELS_LAST));
        let x = self.project.forward(gelu(self.expand.forward(x)));
        input + (x * self.layer_scale.val().unsqueeze()).permute(CHANNELS_FIRST)
    }
}

#[derive(Module, Debug)]
struct Stage {
    downsample: Option<(LayerNorm, Conv2d)>,
    blocks: Vec<Block>,
}

#[derive(Module, Debug)]
struct ConvNeXt {
    stem: Conv2d,
    stem_norm: LayerNorm,
    stages: Vec<Stage>,
    norm: LayerNorm,
    head: Linear,
}

impl ConvNeXt {
    fn new(device: &Device) -> Self {
        let stage = |(width, depth): (usize, usize)| Stage {
            downsample: (width > 40)
                .then(|| (layer_norm(width / 2, device), patches([width / 2, width], 2, device))),
            blocks: (0..depth).map(|_| Block::new(width, device)).collect(),
        };
        Self {
            stem: patches([3, 40], 4, device),
            stem_norm: layer_norm(40, device),
            stages: [(40, 2), (80, 2), (160, 6), (320, 2)].map(stage).into(),
            norm: layer_norm(320, device),
            head: LinearConfig::new(320, 1000).init(device),
        }
    }

    fn forward(&self, pictures: Tensor<4>) -> Tensor<2> {
        let mut x = over_channels(&self.stem_norm, self.stem.forward(pictures));
        for stage in &self.stages {
            if let Some((norm, conv)) = &stage.downsample {
                x = conv.forward(over_channels(norm, x));
            }
            x = stage.blocks.iter().fold(x, |x, block| block.forward(x));
        }
        self.head.forward(self.norm.forward(global_mean(x).flatten(1, 3)))
    }
}

pub fn measure(numbers: &mut Numbers, device: &Device) -> Result<Measurement> {
    let model = numbers.initialise(ConvNeXt::new(device))?;
    let picture = numbers.input([1, 3, 224, 224], device);
    Measurement::of(device, || model.forward(picture.clone()))
}
