//! Every kernel against the f64 reference.

use pool3d::{
    IndexType, MaxPool, MaxPool1d, MaxPool3d, Policy, Result, Strategy, VARIANTS, Variant, tensor,
};
use proptest::prelude::{Strategy as _, any};
use testkit::{
    Dtype, Failure, Placement, Poisoned, Window,
    cases::{ImageCase, Layouts},
    check_all, check_random, client, coverage, eighths, per_axis, reference, with_rank,
};

fn pool<const D: usize>(case: &ImageCase, ceil_mode: bool, strategy: Strategy) -> MaxPool<D> {
    MaxPool::new(per_axis::<D, _, _>(&case.windows, |window| window.kernel))
        .stride(per_axis::<D, _, _>(&case.windows, |window| window.stride))
        .padding(per_axis::<D, _, _>(&case.windows, |window| window.padding))
        .dilation(per_axis::<D, _, _>(&case.windows, |window| window.dilation))
        .ceil_mode(ceil_mode)
        .policy(Policy::new().strategy(strategy))
}

/// Many ties, and some NaN and infinities.
fn awkward(value: f64) -> f64 {
    match value {
        1.0 => f64::NAN,
        2.0 => f64::INFINITY,
        ..-0.75 => f64::NEG_INFINITY,
        _ => value,
    }
}

/// Checks the forward pass, and with an index type also the indices and the backward pass.
fn check(
    case: &ImageCase,
    ceil_mode: bool,
    strategy: Strategy,
    dtype: Dtype,
    index_type: Option<Dtype>,
) -> Result<(), Failure> {
    let input = Poisoned::input(
        client(),
        &eighths(&case.shape, case.seed).mapv(awkward),
        dtype,
        case.input,
    );
    let (maxima, positions) = reference::max_pool(&input.values(), &case.windows, ceil_mode);
    let output = Poisoned::output(client(), maxima.shape(), dtype, case.output);
    with_rank!(case.windows.len(), D in [1, 2, 3] => {
        let pool = pool::<D>(case, ceil_mode, strategy);
        let Some(index_type) = index_type else {
            pool.forward_into(client(), &input.tensor, &output.tensor)?;
            return output.expect(&maxima, 0.0);
        };
        let indices = Poisoned::output(client(), maxima.shape(), index_type, case.output);
        pool.forward_with_indices_into(client(), &input.tensor, &output.tensor, &indices.tensor)?;
        output.expect(&maxima, 0.0)?;
        indices.expect(&positions, 0.0)?;

        let grad_output = Poisoned::input(client(), &eighths(maxima.shape(), !case.seed), dtype, case.input);
        let grad_input = Poisoned::output(client(), &case.shape, dtype, case.output);
        pool.backward_input_into(client(), &grad_output.tensor, &indices.tensor, &grad_input.tensor)?;
        grad_input.expect(&reference::max_pool_backward(&grad_output.values(), &positions, &case.shape[2..]), 0.0)
    })
}

fn check_drawn(
    name: &str,
    cases: u32,
    layouts: Layouts,
    strategy: Strategy,
    dtype: Dtype,
    index_type: Option<Dtype>,
) {
    let drawn = (ImageCase::strategy(layouts), any::<bool>()).boxed();
    check_random(name, cases, drawn, |(case, ceil_mode)| {
        check(case, *ceil_mode, strategy, dtype, index_type)
    });
}

fn each_variant(operator: &str, index_type: Option<Dtype>) {
    let lacks_indices = |_, _| {
        index_type
            .filter(|dtype| !dtype.is_on(client()))
            .map(|dtype| format!("the device lacks {dtype}"))
    };
    coverage::each_variant(operator, VARIANTS, lacks_indices, |name, variant, dtype| {
        let layouts = match variant {
            Variant::VectorChannels => Layouts::VectorChannels,
            Variant::VectorWidth => Layouts::VectorWidth,
            _ => Layouts::Any,
        };
        check_drawn(name, 6, layouts, Strategy::Force(variant), dtype, index_type);
    });
}

#[test]
fn every_variant_matches_without_indices() {
    each_variant("max_pool", None);
}

#[test]
fn every_variant_matches_both_ways_with_i32_indices() {
    each_variant("max_pool i32 + bwd", Some(Dtype::I32));
}

#[test]
fn every_variant_matches_both_ways_with_i64_indices() {
    each_variant("max_pool i64 + bwd", Some(Dtype::I64));
}

#[test]
fn the_heuristic_matches_on_any_layout() {
    check_drawn(
        "max_pool default",
        24,
        Layouts::Any,
        Strategy::Heuristic,
        Dtype::F32,
        Some(Dtype::I32),
    );
}

fn check_listed(cases: impl Iterator<Item = ImageCase>, strategy: Strategy) {
    let cases = cases
        .flat_map(|case| [(case.clone(), false), (case, true)])
        .filter(|(case, ceil_mode)| case.fits(*ceil_mode));
    check_all("max_pool", cases, |(case, ceil_mode)| {
        check(case, *ceil_mode, strategy, Dtype::F32, Some(Dtype::I32))
    });
}

#[test]
fn every_small_geometry_matches() {
    let cases = Window::all(4, 4, 2, 3).flat_map(|window| {
        [1, 2, 7].map(|size| ImageCase::new(&[1, 4, size], &[window], Placement::CHANNELS_LAST))
    });
    check_listed(cases, Strategy::Force(Variant::VectorChannels));
}

#[test]
fn every_small_geometry_matches_along_the_width() {
    // Each of these is a kernel of its own, so the sweep is narrower. Steps of 2 keep the stores scalar.
    let output = Placement { step: 2, ..Placement::CHANNELS_FIRST };
    let cases = Window::all(3, 3, 1, 2).map(|window| ImageCase {
        output,
        ..ImageCase::new(&[1, 2, 12], &[window], Placement::CHANNELS_FIRST)
    });
    check_listed(cases, Strategy::Heuristic);
}

#[test]
fn the_unrolled_windows_match() {
    let (flat, two, three) = (Window::new(1, 1, 0), Window::new(2, 2, 0), Window::new(3, 1, 1));
    let windows = [[flat, two, two], [flat, three, three], [two; 3], [three; 3]];
    let cases = windows.into_iter().flat_map(|windows| {
        [Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST]
            .map(|placement| ImageCase::new(&[2, 8, 4, 5, 16], &windows, placement))
    });
    check_listed(cases, Strategy::Heuristic);
}

#[test]
fn coordinates_past_32_bits_match() {
    coverage::unless(
        coverage::lacks_wide_addresses(),
        "max_pool",
        "64-bit addresses",
        Dtype::F32,
        || {
            let window = Window::new(2, (1 << 32) + 1, 1 << 32);
            check_listed(
                [ImageCase::new(&[2, 4, 4], &[window], Placement::CHANNELS_LAST)].into_iter(),
                Strategy::Heuristic,
            );
        },
    );
}

#[test]
fn ties_go_to_the_first_and_nan_to_the_last() -> Result<()> {
    let (nan, lowest) = (f32::NAN, f32::NEG_INFINITY);
    let input = tensor::upload(
        client(),
        [1, 1, 9],
        &[1.0, 5.0, 5.0, nan, nan, 9.0, lowest, lowest, lowest],
    )?;
    let pool = MaxPool1d::new(3);
    let (output, indices) = pool.forward_with_indices(client(), &input, IndexType::I32)?;
    assert_eq!(format!("{:?}", tensor::download::<f32>(client(), &output)?), "[5.0, NaN, -inf]");
    assert_eq!(tensor::download::<i32>(client(), &indices)?, [1, 4, 6]);

    let grad_output = tensor::upload(client(), [1, 1, 3], &[1.0f32, 2.0, 3.0])?;
    let grad_input = pool.backward_input(client(), &grad_output, &indices, [10])?;
    assert_eq!(
        tensor::download::<f32>(client(), &grad_input)?,
        [0.0, 1.0, 0.0, 0.0, 2.0, 0.0, 3.0, 0.0, 0.0, 0.0]
    );
    Ok(())
}

#[test]
fn an_empty_batch_gives_empty_results() -> Result<()> {
    let (pool, input) = (MaxPool3d::new(2), tensor::upload::<f32>(client(), [0, 3, 4, 4, 4], &[])?);
    let (output, indices) = pool.forward_with_indices(client(), &input, IndexType::I32)?;
    assert_eq!(output.shape()[..], [0, 3, 2, 2, 2]);
    assert_eq!(pool.backward_input(client(), &output, &indices, [4; 3])?.shape(), input.shape());
    assert_eq!(pool.plan(client(), &input)?.launches(), []);
    Ok(())
}
