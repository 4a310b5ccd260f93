//! A training step of a 2D U-Net with two poolings.

use anyhow::Result;
use burn::{
    module::{Module, ModuleVisitor, Param},
    nn::{
        PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig, ConvTranspose2d, ConvTranspose2dConfig},
        pool::{MaxPool2d, MaxPool2dConfig},
    },
    optim::{GradientsParams, SgdConfig},
    tensor::{Device, Tensor, activation::relu},
};

use crate::measure::{Measurement, Numbers};

#[derive(Module, Debug)]
struct Pair {
    layers: Vec<Conv2d>,
}

impl Pair {
    fn new(inputs: usize, width: usize, device: &Device) -> Self {
        let layer = |inputs| {
            Conv2dConfig::new([inputs, width], [3; 2])
                .with_padding(PaddingConfig2d::Same)
                .init(device)
        };
        Self { layers: vec![layer(inputs), layer(width)] }
    }

    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        self.layers.iter().fold(input, |input, layer| relu(layer.forward(input)))
    }
}

#[derive(Module, Debug)]
struct UNet {
    levels: Vec<(Pair, ConvTranspose2d, Pair)>,
    pool: MaxPool2d,
    bottom: Pair,
    head: Conv2d,
}

impl UNet {
    fn new(device: &Device) -> Self {
        let level = |(inputs, width)| {
            let upsample =
                ConvTranspose2dConfig::new([2 * width, width], [2; 2]).with_stride([2; 2]);
            (
                Pair::new(inputs, width, device),
                upsample.init(device),
                Pair::new(2 * width, width, device),
            )
        };
        Self {
            levels: [(3, 16), (16, 32)].map(level).into(),
            pool: MaxPool2dConfig::new([2; 2]).init(),
            bottom: Pair::new(32, 64, device),
            head: Conv2dConfig::new([16, 2], [1; 2]).init(device),
        }
    }

    fn forward(&self, mut features: Tensor<4>) -> Tensor<4> {
        let mut skips = Vec::new();
        for (encode, ..) in &self.levels {
            let fine = encode.forward(features);
            features = self.pool.forward(fine.clone());
            skips.push(fine);
        }
        features = self.bottom.forward(features);
        for ((_, upsample, decode), skip) in self.levels.iter().zip(skips).rev() {
            features = decode.forward(Tensor::cat(vec![skip, upsample.forward(features)], 1));
        }
        self.head.forward(features)
    }
}

/// Lists the gradients in the order of the model's fields.
struct Listing<'a>(&'a GradientsParams, Vec<Tensor<1>>);

impl ModuleVisitor for Listing<'_> {
    fn visit_float<const R: usize>(&mut self, parameter: &Param<Tensor<R>>) {
        let gradient = self.0.get::<R>(parameter.id).expect("every layer reaches the loss");
        self.1.push(gradient.flatten(0, R - 1));
    }
}

pub fn measure(device: &Device) -> Result<Measurement> {
    let (device, mut numbers) = (device.clone().autodiff(), Numbers::seeded());
    let mut model = numbers.initialise(UNet::new(&device));
    let [pictures, wanted] =
        [3, 2].map(|channels| numbers.uniform([2, channels, 64, 64], 1.0, &device));
    let (mut optimizer, mut is_first) = (SgdConfig::new().init(), true);
    device.sync()?;
    Measurement::of(|| {
        let output = model.forward(pictures.clone());
        let loss = (output.clone() - wanted.clone()).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        let mut listing = Listing(&gradients, vec![loss]);
        if std::mem::take(&mut is_first) {
            listing.1.push(output.flatten(0, 3));
            model.visit(&mut listing);
        }
        let results = listing.1;
        model = optimizer.step(1e-3, model.clone(), gradients);
        device.sync()?;
        results.iter().map(|tensor| Ok(tensor.try_to_vec_as()?)).collect()
    })
}
