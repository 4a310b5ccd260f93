//! A 3D U-Net with batch norm and three levels, trained with Adam.

use anyhow::Result;
use burn::{
    module::Module,
    nn::{
        BatchNorm, BatchNormConfig, PaddingConfig3d,
        conv::{Conv3d, Conv3dConfig, ConvTranspose3d, ConvTranspose3dConfig},
        loss::{MseLoss, Reduction},
    },
    tensor::{Device, Tensor, activation::relu},
};

use crate::{measure::Measurement, numbers::Numbers};

#[derive(Module, Debug)]
struct Pair {
    layers: Vec<(Conv3d, BatchNorm)>,
}

impl Pair {
    fn new(inputs: usize, width: usize, stride: usize, device: &Device) -> Self {
        let layer = |inputs, stride| {
            let conv = Conv3dConfig::new([inputs, width], [3; 3])
                .with_stride([stride; 3])
                .with_padding(PaddingConfig3d::Explicit(1, 1, 1))
                .with_bias(false);
            (conv.init(device), BatchNormConfig::new(width).init(device))
        };
        Self { layers: vec![layer(inputs, stride), layer(width, 1)] }
    }

    fn forward(&self, input: Tensor<5>) -> Tensor<5> {
        self.layers.iter().fold(input, |x, (conv, norm)| relu(norm.forward(conv.forward(x))))
    }
}

#[derive(Module, Debug)]
struct UNet {
    encoders: Vec<Pair>,
    decoders: Vec<(ConvTranspose3d, Pair)>,
    head: Conv3d,
}

impl UNet {
    fn new(device: &Device) -> Self {
        let encoder = |(inputs, width, stride)| Pair::new(inputs, width, stride, device);
        let decoder = |width| {
            let upsample =
                ConvTranspose3dConfig::new([2 * width, width], [2; 3]).with_stride([2; 3]);
            (upsample.init(device), Pair::new(2 * width, width, 1, device))
        };
        Self {
            encoders: [(1, 16, 1), (16, 32, 2), (32, 64, 2)].map(encoder).into(),
            decoders: [32, 16].map(decoder).into(),
            head: Conv3dConfig::new([16, 2], [1; 3]).init(device),
        }
    }

    fn forward(&self, mut x: Tensor<5>) -> Tensor<5> {
        let mut skips = Vec::new();
        for encoder in &self.encoders {
            x = encoder.forward(x);
            skips.push(x.clone());
        }
        for ((upsample, decoder), skip) in self.decoders.iter().zip(skips.into_iter().rev().skip(1))
        {
            x = decoder.forward(Tensor::cat(vec![skip, upsample.forward(x)], 1));
        }
        self.head.forward(x)
    }
}

pub fn measure(numbers: &mut Numbers, device: &Device) -> Result<Measurement> {
    let model = numbers.initialise(UNet::new(device))?;
    let [volumes, wanted] = [1, 2].map(|channels| numbers.input([2, channels, 32, 32, 32], device));
    Measurement::of_training(device, model, |model| {
        MseLoss::new().forward(model.forward(volumes.clone()), wanted.clone(), Reduction::Mean)
    })
}
