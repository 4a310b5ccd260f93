//! ResNet-20, as for CIFAR-10, trained with cross entropy and Adam.

use anyhow::Result;
use burn::{
    module::Module,
    nn::{Linear, LinearConfig, loss::CrossEntropyLossConfig},
    tensor::{Device, Int, Tensor, activation::relu},
};

use crate::{
    layers::{Normalised, conv, global_mean},
    measure::Measurement,
    numbers::Numbers,
};

const EPSILON: f64 = 1e-5;

#[derive(Module, Debug)]
struct Block {
    first: Normalised,
    second: Normalised,
    shortcut: Option<Normalised>,
}

impl Block {
    /// One that widens also halves the picture.
    fn new([inputs, outputs]: [usize; 2], device: &Device) -> Self {
        let (stride, normalised) =
            (outputs / inputs, |conv| Normalised::new(conv, EPSILON, device));
        Self {
            first: normalised(conv([inputs, outputs], 3, stride)),
            second: normalised(conv([outputs; 2], 3, 1)),
            shortcut: (stride > 1).then(|| normalised(conv([inputs, outputs], 1, stride))),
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
    blocks: Vec<Block>,
    head: Linear,
}

impl ResNet {
    fn new(device: &Device) -> Self {
        let widths = [16, 16, 16, 16, 32, 32, 32, 64, 64, 64];
        Self {
            stem: Normalised::new(conv([3, 16], 3, 1), EPSILON, device),
            blocks: widths.array_windows().map(|&channels| Block::new(channels, device)).collect(),
            head: LinearConfig::new(64, 10).init(device),
        }
    }

    fn forward(&self, pictures: Tensor<4>) -> Tensor<2> {
        let x =
            self.blocks.iter().fold(relu(self.stem.forward(pictures)), |x, block| block.forward(x));
        self.head.forward(global_mean(x).flatten(1, 3))
    }
}

pub fn measure(numbers: &mut Numbers, device: &Device) -> Result<Measurement> {
    let model = numbers.initialise(ResNet::new(device))?;
    let pictures = numbers.input([16, 3, 32, 32], device);
    let labels = Tensor::<1, Int>::arange(0..16, device).remainder_scalar(10);
    let loss = CrossEntropyLossConfig::new().init(device);
    Measurement::of_training(device, model, |model| {
        loss.forward(model.forward(pictures.clone()), labels.clone())
    })
}
