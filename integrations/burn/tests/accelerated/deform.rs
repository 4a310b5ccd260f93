//! Burn's own deformable layer, trained.

use burn::{
    module::{Module, Param},
    nn::{
        PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig, DeformConv2d, DeformConv2dConfig},
    },
    optim::{GradientsParams, SgdConfig},
    tensor::{Device, Tensor, activation},
};
use testkit::uniform;

use crate::{Counted, constant, turn, values};

const TAPS: usize = 2 * 9;

/// A modulated layer, with the convolution that predicts its offsets and its mask.
#[derive(Module, Debug)]
struct Modulated {
    predictor: Conv2d,
    deformable: DeformConv2d,
}

impl Modulated {
    fn new(spread: f64, device: &Device) -> Self {
        let predictor = Conv2dConfig::new([4, 3 * TAPS], [1; 2]).with_bias(false);
        let deformable =
            DeformConv2dConfig::new([4, 6], [3; 2]).with_padding(PaddingConfig2d::Same);
        let mut predictor = predictor.init(device);
        let mut deformable = deformable.with_weight_groups(2).with_offset_groups(2).init(device);
        let drawn = |shape: &[usize], scale| uniform(shape, 0) * scale;
        predictor.weight =
            Param::from_tensor(constant(&drawn(&[3 * TAPS, 4, 1, 1], spread), device));
        deformable.weight = Param::from_tensor(constant(&drawn(&[6, 2, 3, 3], 0.5), device));
        deformable.bias = Some(Param::from_tensor(constant(&drawn(&[6], 0.5), device)));
        Self { predictor, deformable }
    }

    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let predicted = self.predictor.forward(input.clone());
        let mask = activation::sigmoid(predicted.clone().narrow(1, 2 * TAPS, TAPS));
        activation::relu(self.deformable.forward(
            input,
            predicted.narrow(1, 0, 2 * TAPS),
            Some(mask),
        ))
    }
}

#[test]
fn a_deformable_layer_trains_with_flex_s_gradients_and_then_infers() {
    let _turn = turn();
    let counted = Counted::compared_to_flex(1e-4, |device| {
        let training = device.clone().autodiff();
        let (mut model, mut optimizer) = (Modulated::new(1.0, &training), SgdConfig::new().init());
        let input = constant::<4>(&uniform(&[2, 4, 5, 6], 1), &training).require_grad();
        let mut results = Vec::new();
        for _ in 0..3 {
            let gradients = model.forward(input.clone()).square().backward();
            let Modulated { predictor, deformable } = &model;
            let images = [input.clone(), predictor.weight.val(), deformable.weight.val()];
            results.extend(images.map(|operand| values(&operand.grad(&gradients).unwrap())));
            results.push(values(&deformable.bias.as_ref().unwrap().grad(&gradients).unwrap()));
            let gradients = GradientsParams::from_grads(gradients, &model);
            model = optimizer.step(1e-3, model, gradients);
        }
        results.push(values(&model.valid().forward(input.inner())));
        results
    });
    let counted = counted.unwrap();
    let names = ["deform_conv2d", "deform_conv2d_backward"];
    assert_eq!(names.map(|name| counted.took(&[]).taken(name)), [4, 3]);
}
