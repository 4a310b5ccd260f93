//! A ResNet-50 with few channels, written with Burn's own layers.

use burn::{
    module::{Module, Param},
    nn::{
        BatchNorm, BatchNormConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        pool::{AdaptiveAvgPool2dConfig, MaxPool2dConfig},
    },
    tensor::{Device, Tensor, activation::relu},
};
use testkit::uniform;

use crate::{Counted, constant, turn, values, with_burn_s_kernels};

const CONVOLUTIONS: usize = 54;

fn padding(edge: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(edge, edge, edge, edge)
}

#[derive(Module, Debug)]
struct Layer {
    conv: Conv2d,
    norm: Option<BatchNorm>,
}

impl Layer {
    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        self.norm.iter().fold(self.conv.forward(input), |sums, norm| norm.forward(sums))
    }
}

#[derive(Module, Debug)]
struct Bottleneck {
    layers: [Layer; 3],
    shortcut: Option<Layer>,
}

impl Bottleneck {
    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let [reduce, spatial, expand] = &self.layers;
        let branch = expand.forward(relu(spatial.forward(relu(reduce.forward(input.clone())))));
        relu(branch + self.shortcut.iter().fold(input, |input, layer| layer.forward(input)))
    }
}

#[derive(Module, Debug)]
struct ResNet {
    stem: Layer,
    blocks: Vec<Bottleneck>,
    head: Layer,
}

impl ResNet {
    /// Every stage has the same width, which keeps the kernels to compile few.
    fn new(has_norms: bool, device: &Device) -> Self {
        let mut seed = 0;
        let mut layer = |[inputs, outputs]: [usize; 2], kernel: usize, stride: usize| {
            let mut conv = Conv2dConfig::new([inputs, outputs], [kernel; 2])
                .with_stride([stride; 2])
                .with_padding(padding(kernel / 2))
                .with_bias(false)
                .init(device);
            seed += 1;
            let scale = (2.0 / (inputs * kernel * kernel) as f64).sqrt();
            let weight = uniform(&[outputs, inputs, kernel, kernel], seed) * scale;
            conv.weight = Param::from_tensor(constant(&weight, device));
            conv.bias = (!has_norms)
                .then(|| Param::from_tensor(constant(&(uniform(&[outputs], seed) / 8.0), device)));
            Layer { conv, norm: has_norms.then(|| BatchNormConfig::new(outputs).init(device)) }
        };
        let stem = layer([3, 16], 7, 2);
        let mut blocks = Vec::new();
        for (count, stride) in [(3, 1), (4, 2), (6, 2), (3, 2)] {
            for index in 0..count {
                let stride = if index == 0 { stride } else { 1 };
                blocks.push(Bottleneck {
                    layers: [layer([16, 8], 1, 1), layer([8, 8], 3, stride), layer([8, 16], 1, 1)],
                    shortcut: (index == 0).then(|| layer([16, 16], 1, stride)),
                });
            }
        }
        Self { stem, blocks, head: Layer { norm: None, ..layer([16, 8], 1, 1) } }
    }

    fn forward(&self, device: &Device) -> Tensor<4> {
        let pictures = constant(&uniform(&[2, 3, 128, 128], 0), device);
        let pool = MaxPool2dConfig::new([3; 2]).with_strides([2; 2]).with_padding(padding(1));
        let features = pool.init().forward(relu(self.stem.forward(pictures)));
        let features = self.blocks.iter().fold(features, |input, block| block.forward(input));
        self.head.forward(AdaptiveAvgPool2dConfig::new([1; 2]).init().forward(features))
    }
}

fn infers(has_norms: bool) {
    let _turn = turn();
    let scores = |device: &Device| vec![values(&ResNet::new(has_norms, device).forward(device))];
    let counted = Counted::compared_to_flex(1e-4, scores).unwrap();
    counted.took(&["max_pool2d", "adaptive_avg_pool2d"]);
    assert_eq!(counted.taken("conv2d"), CONVOLUTIONS);
}

fn trains(has_norms: bool) {
    let counted = Counted::compared_to_flex(1e-4, |device| {
        let device = device.clone().autodiff();
        let model = ResNet::new(has_norms, &device);
        let squares = model.forward(&device).square().flatten::<1>(0, 3);
        // Burn's sum crashes Mesa 22, where only the model without norms runs.
        let loss = if has_norms { squares.sum() } else { squares };
        let gradient = model.head.conv.weight.grad(&loss.backward()).unwrap();
        vec![values(&loss), values(&gradient)]
    });
    let counted = counted.unwrap();
    counted.took(&["max_pool2d_with_indices", "max_pool2d_with_indices_backward"]);
    counted.took(&["adaptive_avg_pool2d", "adaptive_avg_pool2d_backward"]);
    assert_eq!(
        ["conv2d", "conv2d_weight_backward", "conv2d_x_backward"].map(|name| counted.taken(name)),
        [CONVOLUTIONS, CONVOLUTIONS, CONVOLUTIONS - 1]
    );
}

#[test]
fn inference_with_batch_norm_is_taken_over_whole() {
    infers(true);
}

#[test]
fn inference_with_folded_batch_norm_is_taken_over_whole() {
    infers(false);
}

#[test]
fn training_with_batch_norm_is_taken_over_whole() {
    let _turn = turn();
    with_burn_s_kernels("training with batch norm", || trains(true));
}

#[test]
fn training_without_batch_norm_is_taken_over_whole() {
    let _turn = turn();
    trains(false);
}
