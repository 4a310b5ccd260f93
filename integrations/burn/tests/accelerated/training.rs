//! An unchanged model of Burn's, trained.

use burn::{
    module::Module,
    nn::{
        PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        interpolate::{Interpolate2d, Interpolate2dConfig, InterpolateMode},
    },
    optim::{GradientsParams, SgdConfig},
    tensor::{Device, Tensor, activation::relu},
};

use crate::{drawn, turn};

#[derive(Module, Debug)]
struct Head {
    hidden: Conv2d,
    scores: Conv2d,
    upsample: Interpolate2d,
}

impl Head {
    fn forward(&self, features: Tensor<4>) -> Tensor<4> {
        self.upsample.forward(self.scores.forward(relu(self.hidden.forward(features))))
    }
}

#[test]
fn a_model_that_upsamples_bilinearly_trains() {
    let _turn = turn();
    let device = Device::default().autodiff();
    device.seed(1);
    let upsample = Interpolate2dConfig::new()
        .with_scale_factor(Some([2.0; 2]))
        .with_mode(InterpolateMode::Linear)
        .init();
    let mut head = Head {
        hidden: Conv2dConfig::new([3, 16], [3; 2])
            .with_padding(PaddingConfig2d::Same)
            .init(&device),
        scores: Conv2dConfig::new([16, 3], [1; 2]).init(&device),
        upsample,
    };
    let features = drawn([2, 3, 6, 6], &device) * 4.0;
    let (wanted, mut optimizer) =
        (head.upsample.forward(features.clone()), SgdConfig::new().init());
    let mut losses = Vec::new();
    for _ in 0..60 {
        let loss = (head.forward(features.clone()) - wanted.clone()).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &head);
        head = optimizer.step(0.3, head, gradients);
        losses.push(loss.into_scalar::<f32>());
    }
    assert!(losses[59] < losses[0] / 10.0, "{losses:?}");
}
