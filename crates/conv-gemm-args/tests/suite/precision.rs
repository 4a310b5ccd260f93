//! Small results and long sums keep their digits.

use conv_core::{
    half::bf16,
    internal::{Device, special},
};
use conv_gemm_args::{Activation, Conv1d, Result, Variant, tensor};
use cubecl::prelude::*;
use testkit::{
    Dtype, Placement, Values, Window, blank,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    check_all, client, coverage,
};

use super::{check, epilogue::ACTIVATIONS, forcing, processor::lacks_long_loops};

/// Steps of an eighth of an octave from 2⁻¹¹⁰ to the largest f32, and of 1/64 up to 100, with both signs.
fn whole_range() -> Vec<f32> {
    let octaves = (-880..1024).map(|step| (f64::from(step) / 8.0).exp2() as f32);
    let even = (0..6400).map(|step| step as f32 / 64.0);
    octaves.chain(even).flat_map(|x| [x, -x]).collect()
}

/// Requires a relative error of at most 1e-6, and more only as far as an exponential of
/// `exponent(x)` magnifies the rounding of its argument. The least results may be flushed.
#[track_caller]
fn expect_precise(name: &str, found: &[f32], exact: fn(f64) -> f64, exponent: fn(f64) -> f64) {
    for (x, &found) in whole_range().into_iter().map(f64::from).zip(found) {
        let (expected, found) = (exact(x), f64::from(found));
        let allowed = (1e-6 + 2.5e-7 * exponent(x.min(0.0)).abs()) * expected.abs();
        let is_right = if expected.is_finite() {
            (found - expected).abs() <= allowed + 1e-35 * f64::from(expected.abs() < 1e-35)
        } else {
            found == expected || found.is_nan() && expected.is_nan()
        };
        assert!(is_right, "{name} of {x:e} is {found:e}; expected {expected:e}");
    }
}

#[test]
fn every_activation_has_a_small_relative_error_over_the_whole_range() -> Result<()> {
    let values = whole_range();
    let input = tensor::upload(client(), [1, 1, values.len()], &values)?;
    let weight = tensor::upload(client(), [1, 1, 1], &[1.0f32])?;
    for (activation, exact) in ACTIVATIONS {
        let output =
            Conv1d::new().activation(activation).forward(client(), &input, &weight, None)?;
        let exponent: fn(f64) -> f64 = match activation {
            Activation::Gelu => |x| x * x / 2.0,
            Activation::Silu | Activation::Sigmoid => |x| x,
            _ => |_| 0.0,
        };
        let found = tensor::download(client(), &output)?;
        expect_precise(&format!("{activation:?}"), &found, exact, exponent);
    }
    Ok(())
}

#[cube(launch)]
fn erf_and_ln_1p(input: &[Vector<f32, Const<1>>], output: &mut [Vector<f32, Const<1>>]) {
    let index = ABSOLUTE_POS;
    output[index] = special::erf::<Const<1>>(input[index]);
    output[input.len() + index] = special::ln_1p::<Const<1>>(input[index]);
}

#[test]
fn so_have_the_error_function_and_the_logarithm_of_one_more() -> Result<()> {
    let values = whole_range();
    let count = values.len();
    let (input, output) =
        (tensor::upload(client(), [count], &values)?, blank(&[2 * count], Dtype::F32));
    // SAFETY: each tensor has that many elements.
    let [from, to] = [(&input, count), (&output, 2 * count)].map(|(tensor, length)| unsafe {
        BufferArg::from_raw_parts(tensor.handle.clone(), length)
    });
    erf_and_ln_1p::launch(
        client(),
        CubeCount::Static(count as u32, 1, 1),
        CubeDim::new_1d(1),
        from,
        to,
    );
    let found = tensor::download::<f32>(client(), &output)?;
    expect_precise("erf", &found[..count], libm::erf, |_| 0.0);
    expect_precise("ln_1p", &found[count..], f64::ln_1p, |_| 0.0);
    Ok(())
}

#[test]
fn every_bf16_value_is_read_exactly_and_its_multiples_round_to_nearest_even() {
    let values = Vec::from_iter(
        (0..=u16::MAX).map(bf16::from_bits).filter(|x| x.is_normal() || !x.is_finite()),
    );
    coverage::unless(None, "conv", "rounding", Dtype::Bf16, || {
        let input = tensor::upload(client(), [1, 1, values.len()], &values).unwrap();
        let factors = [1.0, 1.5, 1.0078125];
        let weight = tensor::upload(client(), [3, 1, 1], &factors.map(bf16::from_f32)).unwrap();
        let output = Conv1d::new().forward(client(), &input, &weight, None).unwrap();
        let exact =
            factors.iter().flat_map(|factor| values.iter().map(move |x| x.to_f32() * factor));
        for (found, exact) in
            tensor::download::<bf16>(client(), &output).unwrap().into_iter().zip(exact)
        {
            let expected = bf16::from_f32(exact);
            assert!(
                found == expected || found.is_nan() && expected.is_nan(),
                "{exact:e} became {found:e}"
            );
        }
    });
}

/// Equal terms round the same way at every step, so one accumulator would be off by about 1e-4.
fn sums_in_blocks(variant: Variant, obstacle: Option<String>) {
    let layer = |channels, kernel: usize, padding| {
        let window = Window::new(kernel, 1, padding);
        let case =
            ConvCase::layer(Plain, (channels, 8), &[kernel; 2], window, Placement::CHANNELS_LAST);
        ConvCase { batch: 1, bias: None, ..case }
    };
    // Many channels with and without a border, a prime number of them, and many taps.
    let layers = [layer(1280, 3, 0), layer(1280, 3, 1), layer(11_519, 1, 0), layer(48, 15, 0)];
    coverage::unless(obstacle, "conv long sums", variant.name(), Dtype::F32, || {
        check_all(variant.name(), layers, |case| {
            let sum = 0.49 * (case.channels.0 * case.windows[0].kernel.pow(2)) as f64;
            let how = ConvCheck {
                values: |shape, _| Values::from_elem(shape, 0.7),
                absolute: 5e-6 * sum,
                ..ConvCheck::new(Direction::Forward, Dtype::F32)
            };
            check(case, how, forcing(variant)).map(drop)
        });
    });
}

#[test]
fn a_long_sum_does_not_drift_on_the_processor() {
    sums_in_blocks(Variant::Processor, lacks_long_loops());
}

#[test]
fn nor_on_a_software_driver() {
    let obstacle = Device::of(client()).is_gpu().then(|| "a GPU sums in one block".into());
    sums_in_blocks(Variant::Registers, obstacle);
}
