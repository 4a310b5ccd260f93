//! The bias, the residual and the activation, fused into each kind of kernel.

use conv_gemm_args::{Activation, Conv1d, Error, Result, Variant, tensor};
use testkit::{
    Dtype, Placement, Window,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    client, coverage,
};

use super::{check_fused, forcing, probe};

type Reference = fn(f64) -> f64;

pub const ACTIVATIONS: [(Activation, Reference); 10] = [
    (Activation::Relu, |x| x.max(0.0)),
    (Activation::LeakyRelu, |x| if x < 0.0 { 0.01 * x } else { x }),
    (Activation::Gelu, |x| x * libm::erfc(-x / 2f64.sqrt()) / 2.0),
    (Activation::Silu, |x| x / (1.0 + (-x).exp())),
    (Activation::Tanh, f64::tanh),
    (Activation::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    (Activation::Elu, |x| if x < 0.0 { x.exp_m1() } else { x }),
    (Activation::HardSwish, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0),
    (Activation::Relu6, |x| x.clamp(0.0, 6.0)),
    (Activation::Clamp, |x| x.clamp(-1.0, 1.0)),
];

#[test]
fn each_activation_follows_the_bias_and_the_residual() {
    let others = [
        (Variant::CmmaNarrow, Dtype::F16, Placement::CHANNELS_LAST),
        (Variant::FmaNarrow, Dtype::F32, Placement::CHANNELS_FIRST),
        (Variant::Depthwise, Dtype::F32, Placement::CHANNELS_LAST),
        (Variant::Registers, Dtype::F32, Placement::CHANNELS_LAST),
    ];
    for ((activation, reference), other) in ACTIVATIONS.into_iter().zip(others.into_iter().cycle())
    {
        for (variant, dtype, residual) in [(Variant::Scalar, Dtype::F32, Placement::STRIDED), other]
        {
            let obstacle = dtype
                .is_on(client())
                .then(|| probe(Direction::Forward, variant, dtype).err())
                .flatten();
            coverage::unless(obstacle, "conv epilogue", variant.name(), dtype, || {
                let channels = if variant == Variant::Depthwise { (1, 1) } else { (2, 8) };
                let layer = ConvCase::line(Plain, channels, 21, Window::new(3, 1, 1));
                let case = ConvCase { groups: 4, residual: Some(residual), ..layer };
                // The sums are exact; f32's erf and exponential are not.
                let how = ConvCheck {
                    activation: reference,
                    absolute: 1e-5,
                    ..ConvCheck::new(Direction::Forward, dtype)
                };
                check_fused(&case, how, forcing(variant), activation).unwrap();
            });
        }
    }
}

#[test]
fn nan_and_large_values_pass_through_and_the_parameters_can_be_set() -> Result<()> {
    let input = tensor::upload(client(), [1, 1, 3], &[f32::NAN, -1e4, 1e4])?;
    let weight = tensor::upload(client(), [1, 1, 1], &[1.0f32])?;
    let belows = [0.0, -2500.0, 0.0, 0.0, -1.0, 0.0, -2.0, 0.0, 0.0, -3.0];
    let aboves = [1e4, 1e4, 1e4, 1e4, 1.0, 1.0, 1e4, 1e4, 6.0, 1e4];
    let conv = Conv1d::new();
    for ((activation, _), ends) in ACTIVATIONS.into_iter().zip(belows.into_iter().zip(aboves)) {
        let conv = match activation {
            Activation::LeakyRelu => conv.negative_slope(0.25),
            Activation::Elu => conv.alpha(2.0),
            Activation::Clamp => conv.clamp_bounds(-3.0..=f64::INFINITY),
            _ => conv,
        };
        let conv = conv.activation(activation);
        let output =
            tensor::download::<f32>(client(), &conv.forward(client(), &input, &weight, None)?)?;
        assert!(output[0].is_nan() && (output[1], output[2]) == ends, "{activation:?}: {output:?}");
    }
    for bounds in [1.0..=0.0, f64::NAN..=0.0] {
        let conv = conv.activation(Activation::Clamp).clamp_bounds(bounds);
        assert!(matches!(
            conv.forward(client(), &input, &weight, None),
            Err(Error::InvalidOption { option: "clamp_bounds", .. })
        ));
    }
    Ok(())
}
