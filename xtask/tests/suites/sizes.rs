//! Launches and sums beyond what one axis of a grid, or one loop of a software driver, can hold.
//!
//! Each operator's own suite has the coordinates past 2³².

use conv_core::{
    Error, Plan, Policy, Result, Strategy, Variant,
    tensor::{self, Element, TensorHandle},
};
use conv_gemm_args::{Conv1d, Conv2d};
use conv_transpose::ConvTranspose1d;
use grid_sample::{AffineGrid2d, FlowSample2d, GridSample2d};
use im2col::{Fold1d, Im2col2d};
use pool3d::{AdaptiveAvgPool1d, AdaptiveMaxPool1d, AvgPool1d, IndexType, MaxPool2d};
use testkit::client;

/// More steps than Mesa gives a unit's loops.
const LONG: usize = 300_000;

/// `values`, seen through these strides.
fn viewed<T: Element>(values: &[T], shape: &[usize], strides: &[usize]) -> Result<TensorHandle> {
    let buffer = tensor::upload(client(), [values.len()], values)?;
    Ok(TensorHandle::new(buffer.handle, shape, strides, T::TYPE))
}

fn filled(value: f32, shape: &[usize]) -> Result<TensorHandle> {
    viewed(&[value], shape, &vec![0; shape.len()])
}

fn values(tensor: Result<TensorHandle>) -> Result<Vec<f32>> {
    tensor::download(client(), &tensor?)
}

#[test]
fn more_than_65_535_cubes_cover_their_output() -> Result<()> {
    let units = client().properties().hardware.max_units_per_cube.min(256) as usize;
    let side = (65_536 * units).isqrt() + 3;
    let ramp = Vec::from_iter((0..2 * side).map(|index| index as f32));
    let image = viewed(&ramp, &[1, 1, side, side], &[0, 0, 1, 1])?;
    let check = |plan: Result<Plan>, output: Result<TensorHandle>| -> Result<()> {
        let plan = plan?;
        // A processor's sampler gives each unit many points.
        let lines = plan.to_string().contains("lines of points");
        assert!(lines || plan.launches().iter().any(|launch| launch.cubes() > 65_535), "{plan}");
        let output = values(output)?;
        let wrong = (0..side * side).find(|&at| output[at] != (at / side + at % side) as f32);
        assert_eq!(wrong, None, "{plan}");
        Ok(())
    };

    let scalar = Policy::new().strategy(Strategy::Force(Variant::Scalar));
    let (pool, columns) = (MaxPool2d::new(1).policy(scalar), Im2col2d::new(1).policy(scalar));
    check(pool.plan(client(), &image), pool.forward(client(), &image))?;
    check(columns.plan(client(), &image), columns.forward(client(), &image))?;
    let (sample, flow) = (FlowSample2d::new(), filled(0.0, &[1, side, side, 2])?);
    check(sample.plan(client(), &image, &flow), sample.forward(client(), &image, &flow))?;
    let tiled = Conv2d::new().policy(Policy::new().strategy(Strategy::Force(Variant::Registers)));
    let one = filled(1.0, &[1; 4])?;
    check(tiled.plan(client(), &image, &one, None), tiled.forward(client(), &image, &one, None))
}

#[test]
fn long_sums_are_split_and_reach_their_end() -> Result<()> {
    let (line, total) = (filled(1.0, &[1, 2, LONG])?, LONG as f32);
    assert_eq!(values(Conv1d::new().backward_weight(client(), &line, &line, [1]))?, [total; 4]);
    assert_eq!(
        values(Conv1d::new().groups(2).backward_weight(client(), &line, &line, [1]))?,
        [total; 2]
    );
    assert_eq!(values(ConvTranspose1d::new().backward_bias(client(), &line))?, [total; 2]);
    assert_eq!(values(AvgPool1d::new(LONG).divisor(1).forward(client(), &line))?, [total; 2]);

    let ramp = Vec::from_iter((0..LONG).map(|index| index as f32));
    let ramp = tensor::upload(client(), [1, 1, LONG], &ramp)?;
    let (_, last) =
        AdaptiveMaxPool1d::new(1).forward_with_indices(client(), &ramp, IndexType::I32)?;
    assert_eq!(tensor::download::<i32>(client(), &last)?, [LONG as i32 - 1]);

    let (grid, gradient) = (filled(0.0, &[1, 500, 600, 2])?, filled(1.0, &[1, 1, 500, 600])?);
    for deterministic in [false, true] {
        let sample = GridSample2d::new().policy(Policy::new().deterministic(deterministic));
        assert_eq!(values(sample.backward_input(client(), &gradient, &grid, [1, 1]))?, [total]);
    }
    let theta = values(
        AffineGrid2d::new([500, 600]).backward_theta(client(), &filled(1.0, &[1, 500, 600, 2])?),
    )?;
    assert_eq!([theta[2], theta[5]], [total; 2]);
    Ok(())
}

#[test]
fn a_sum_that_one_unit_owns_reaches_its_end_or_names_the_limit() -> Result<()> {
    let (deep, long) = (filled(1.0, &[1, LONG, 1])?, filled(1.0, &[1, 1, LONG])?);
    let (pixel, point) = (filled(1.0, &[1, LONG, 1, 1])?, filled(0.5, &[1, 1, 1, 2])?);
    let columns = filled(1.0, &[1, LONG, LONG])?;
    let total = LONG as f32;
    for (name, sum, expected) in [
        ("channels", Conv1d::new().forward(client(), &deep, &deep, None), total),
        ("taps", Conv1d::new().forward(client(), &long, &long, None), total),
        ("windows", AdaptiveAvgPool1d::new(LONG).backward_input(client(), &long, [1]), total),
        ("columns", Fold1d::new(1, LONG).padding(LONG - 1).forward(client(), &columns), total),
        (
            "sampled channels",
            FlowSample2d::new().backward_flow(client(), &pixel, &pixel, &point),
            -total / 2.0,
        ),
    ] {
        match values(sum) {
            Ok(found) => assert_eq!(found[0], expected, "{name}"),
            Err(Error::DeviceLimit {
                resource: "loop iterations in a unit",
                allowed: 65_535,
                ..
            }) => {
                assert!(client().properties().identity.physical.is_none(), "{name}");
            }
            Err(error) => panic!("{name}: {error}"),
        }
    }
    Ok(())
}

#[test]
fn a_span_past_32_bits_is_addressed_in_64_or_names_the_limit() -> Result<()> {
    let row = viewed(&[1.0f32, 2.0], &[1, 2, (1 << 32) + 2], &[0, 1, 0])?;
    let pooled = values(AvgPool1d::new(2).stride(1 << 31).forward(client(), &row));
    match testkit::coverage::lacks_wide_addresses() {
        None => assert_eq!(pooled?, [1.0, 1.0, 1.0, 2.0, 2.0, 2.0]),
        Some(_) => assert!(
            matches!(pooled, Err(Error::DeviceLimit { resource: "addresses", .. })),
            "{pooled:?}"
        ),
    }
    Ok(())
}

#[test]
fn a_long_depthwise_kernel_visits_only_the_taps_that_meet_the_source() -> Result<()> {
    let policy = Policy::new().strategy(Strategy::Force(Variant::Depthwise));
    let gradients = [1.0f32, 2.0, 4.0, 8.0];
    // Mesa would end a walk over all of the first kernel's taps.
    for (taps, stride, dilation) in [(LONG, 1, 1), (100, 3, 2), (70, 2, 1)] {
        let weights = Vec::from_iter((0..taps).map(|tap| (tap % 13) as f32));
        let length = 3 * stride + (taps - 1) * dilation + 1;
        let mut expected = vec![0.0; length];
        for (window, gradient) in gradients.iter().enumerate() {
            for (tap, weight) in weights.iter().enumerate() {
                expected[window * stride + tap * dilation] += gradient * weight;
            }
        }
        let conv = Conv1d::new().stride(stride).dilation(dilation).policy(policy);
        let gradient = tensor::upload(client(), [1, 1, 4], &gradients)?;
        let weight = tensor::upload(client(), [1, 1, taps], &weights)?;
        assert!(values(conv.backward_input(client(), &gradient, &weight, [length]))? == expected);

        // The same sums forward, with the kernel reversed and nearly all of it over padding.
        if stride == 1 {
            let reversed =
                tensor::upload(client(), [1, 1, taps], &Vec::from_iter(weights.into_iter().rev()))?;
            assert!(
                values(conv.padding(taps - 1).forward(client(), &gradient, &reversed, None))?
                    == expected
            );
        }
    }
    Ok(())
}

#[test]
fn a_transfer_in_pieces_keeps_every_byte_in_its_place() -> Result<()> {
    let bytes = Vec::from_iter((0..9_000_003).map(|at: usize| (at % 251) as u8));
    let whole = tensor::upload(client(), [bytes.len()], &bytes)?;
    let part = tensor::narrow(&whole, 0, 1001..8_999_000)?;
    assert!(tensor::download::<u8>(client(), &whole)? == bytes);
    assert!(tensor::download::<u8>(client(), &part)? == bytes[1001..8_999_000]);
    Ok(())
}
