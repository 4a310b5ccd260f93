//! An unchanged model of Burn's, and the packed copies of its weights.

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
use testkit::{Dtype, Window, compare, reference};

use crate::{drawn, settled, turn, values};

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

#[test]
fn a_weight_is_packed_once_is_never_stale_and_is_freed_with_its_copy() {
    let _turn = turn();
    let (device, start) = (Device::default().autodiff(), settled());
    let config = Conv2dConfig::new([3, 4], [3; 2]).with_bias(false);
    let input = drawn([1, 3, 5, 5], &device);
    let expect_current = |layer: &Conv2d, packings: usize| {
        let expected = reference::conv(
            &values(&input),
            &values(&layer.weight.val()),
            None,
            &[Window::new(3, 1, 0); 2],
            1,
        );
        for _ in 0..3 {
            let output = layer.valid().forward(input.clone().inner());
            compare(&expected, &values(&output), Dtype::F32, 1e-5).unwrap();
        }
        assert_eq!(settled().packings(), start.packings() + packings);
    };

    let layer = config.init(&device);
    expect_current(&layer, 1);
    let with_one_copy = settled().packed_bytes();
    assert!(with_one_copy > start.packed_bytes());

    let gradients =
        GradientsParams::from_grads(layer.forward(input.clone()).sum().backward(), &layer);
    let layer = SgdConfig::new().init().step(0.5, layer, gradients);
    expect_current(&layer, 2);
    let layer = layer.try_load_record(config.init(&device).into_record()).unwrap();
    expect_current(&layer, 3);
    assert_eq!(settled().packed_bytes(), with_one_copy);

    drop(layer);
    assert_eq!(settled().packed_bytes(), start.packed_bytes());
}
