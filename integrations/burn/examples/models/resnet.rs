//! ResNet-50, whose fields have the names of timm's and torchvision's.

use anyhow::Result;
use burn::{
    module::Module,
    nn::{
        BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d,
        conv::Conv2d,
        pool::{MaxPool2d, MaxPool2dConfig},
    },
    tensor::{Device, Tensor, activation::relu},
};

use crate::{
    layers::{conv, global_mean},
    measure::Measurement,
    numbers::Numbers,
};

fn normalised(
    channels: [usize; 2],
    kernel: usize,
    stride: usize,
    device: &Device,
) -> (Conv2d, BatchNorm) {
    (
        conv(channels, kernel, stride).with_bias(false).init(device),
        BatchNormConfig::new(channels[1]).init(device),
    )
}

#[derive(Module, Debug)]
struct Bottleneck {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    conv3: Conv2d,
    bn3: BatchNorm,
    downsample: Option<(Conv2d, BatchNorm)>,
}

impl Bottleneck {
    fn new(inputs: usize, width: usize, stride: usize, device: &Device) -> Self {
        let (conv1, bn1) = normalised([inputs, width], 1, 1, device);
        let (conv2, bn2) = normalised([width; 2], 3, stride, device);
        let (conv3, bn3) = normalised([width, 4 * width], 1, 1, device);
        let downsample =
            (inputs != 4 * width).then(|| normalised([inputs, 4 * width], 1, stride, device));
        Self { conv1, bn1, conv2, bn2, conv3, bn3, downsample }
    }

    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let x = relu(self.bn1.forward(self.conv1.forward(input.clone())));
        let x = relu(self.bn2.forward(self.conv2.forward(x)));
        let x = self.bn3.forward(self.conv3.forward(x));
        let identity = match &self.downsample {
            Some((conv, norm)) => norm.forward(conv.forward(input)),
            None => input,
        };
        relu(x + identity)
    }
}

#[derive(Module, Debug)]
struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm,
    pool: MaxPool2d,
    layer1: Vec<Bottleneck>,
    layer2: Vec<Bottleneck>,
    layer3: Vec<Bottleneck>,
    layer4: Vec<Bottleneck>,
    fc: Linear,
}

impl ResNet {
    fn new(device: &Device) -> Self {
        let layer = |inputs, width, blocks, stride| {
            let later = (1..blocks).map(|_| Bottleneck::new(4 * width, width, 1, device));
            [Bottleneck::new(inputs, width, stride, device)].into_iter().chain(later).collect()
        };
        let (conv1, bn1) = normalised([3, 64], 7, 2, device);
        let pool = MaxPool2dConfig::new([3; 2]).with_strides([2; 2]);
        Self {
            conv1,
            bn1,
            pool: pool.with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1)).init(),
            layer1: layer(64, 64, 3, 1),
            layer2: layer(256, 128, 4, 2),
            layer3: layer(512, 256, 6, 2),
            layer4: layer(1024, 512, 3, 2),
            fc: LinearConfig::new(2048, 1000).init(device),
        }
    }

    fn forward(&self, pictures: Tensor<4>) -> Tensor<2> {
        let x = self.pool.forward(relu(self.bn1.forward(self.conv1.forward(pictures))));
        let blocks = [&self.layer1, &self.layer2, &self.layer3, &self.layer4].into_iter().flatten();
        self.fc.forward(global_mean(blocks.fold(x, |x, block| block.forward(x))).flatten(1, 3))
    }
}

pub fn measure(numbers: &mut Numbers, device: &Device) -> Result<Measurement> {
    let model = numbers.initialise(ResNet::new(device))?;
    let picture = numbers.input([1, 3, 224, 224], device);
    Measurement::of(device, || model.forward(picture.clone()))
}
