//! Padding that holds the input's own values, in all three directions.

use conv_gemm_args::{
    Conv, Conv1d, Conv2d, Error, GemmArgs, PadMode, Padding, Policy, Variant, tensor,
};
use proptest::prelude::{Strategy, prop};
use testkit::{
    Dtype, Failure, Placement, Window, blank,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    check_all, check_random, client, coverage, per_axis,
    reference::Fill,
    refusal, run_convolution, with_rank,
};

use super::{forcing, probe};

const MIXED: [Fill; 3] = [Fill::Replicate, Fill::Reflect, Fill::Circular];

fn mode(fill: &Fill) -> PadMode {
    match fill {
        Fill::Zeros => PadMode::Zeros,
        Fill::Reflect => PadMode::Reflect,
        Fill::Replicate => PadMode::Replicate,
        Fill::Circular => PadMode::Circular,
    }
}

fn check(case: &ConvCase, fills: [Fill; 3], how: ConvCheck, policy: Policy) -> Result<(), Failure> {
    ConvCheck { fills, ..how }.run(case, |tensors| {
        with_rank!(case.size.len(), D in [1, 2, 3] => {
            let conv = Conv::<D>::new().padding_mode(per_axis::<D, _, _>(&fills[..D], mode));
            run_convolution!(conv.policy(policy), D, case, tensors).map(drop)
        })
    })
}

fn in_all_directions(case: &ConvCase, fills: [Fill; 3]) -> Result<(), Failure> {
    let checks = Direction::GEMMS.map(|direction| ConvCheck::new(direction, Dtype::F32));
    checks.into_iter().try_for_each(|how| check(case, fills, how, Policy::new()))
}

fn serves(case: &ConvCase, fills: &[Fill; 3]) -> bool {
    case.windows.iter().zip(&case.size).zip(fills).all(|((window, &size), fill)| {
        let longest = window.padding.0.max(window.padding.1);
        longest < size || longest == size && *fill != Fill::Reflect || *fill == Fill::Replicate
    })
}

#[test]
fn drawn_layers_and_layouts_match_with_a_mode_for_each_axis() {
    let fills = prop::array::uniform3(prop::sample::select(&Fill::ALL[..]));
    let cases = (ConvCase::strategy(Plain), fills)
        .prop_filter("modes serve", |(case, fills)| serves(case, fills));
    check_random("padding modes", 4, cases, |(case, fills)| in_all_directions(case, *fills));
}

#[test]
fn every_short_padding_matches_up_to_the_longest_that_a_mode_serves() {
    let cases = MIXED.into_iter().flat_map(|fill| {
        let windows = Window::all(1, 2, 3, 1).map(|window| Window { kernel: 2, ..window });
        windows.flat_map(move |window| {
            [2, 3, 5].map(|size| (ConvCase::line(Plain, (2, 2), size, window), [fill; 3]))
        })
    });
    let served = cases.filter(|(case, fills)| serves(case, fills));
    check_all("short padding", served, |(case, fills)| in_all_directions(case, *fills));
}

#[test]
fn rows_that_make_runs_match_at_both_ends() {
    let case =
        ConvCase::layer(Plain, (2, 2), &[4, 53], Window::new(5, 1, 2), Placement::CHANNELS_FIRST);
    check_all("runs", MIXED, |&fill| in_all_directions(&case, [fill; 3]));
}

#[test]
fn a_replicated_border_of_any_length_folds_back() {
    let layer = |size: &[usize], padding, at| {
        ConvCase::layer(Plain, (2, 1), size, Window { padding, ..Window::new(1, 1, 0) }, at)
    };
    let cases = [
        layer(&[5], (70_001, 1100), Placement::CHANNELS_FIRST),
        layer(&[1, 40], (70, 130), Placement::CHANNELS_LAST),
        layer(&[2, 1, 3], (23, 17), Placement::CHANNELS_FIRST),
    ];
    let how = ConvCheck::new(Direction::Input, Dtype::F32);
    check_all("long borders", cases, |case| check(case, [Fill::Replicate; 3], how, Policy::new()));
}

/// Sums of these values need more bits than f16 has, so a second rounding would show.
#[test]
fn each_family_s_16_bit_input_gradient_is_rounded_once() {
    use Variant::*;
    for variant in [Scalar, Registers, Depthwise, FmaSmall, MmaSmall, Wgmma, Processor] {
        let obstacle =
            Dtype::F16.is_on(client()).then(|| probe(Direction::Input, variant, Dtype::F16).err());
        coverage::unless(
            obstacle.flatten(),
            "conv padding mode",
            variant.name(),
            Dtype::F16,
            || {
                let layer = |channels| ConvCase::line(Plain, channels, 6, Window::new(9, 1, 5));
                let grouped = ConvCase { groups: 16, ..layer((1, 1)) };
                let cases =
                    [layer((8, 128))].into_iter().chain((variant == Processor).then_some(grouped));
                let how = ConvCheck::new(Direction::Input, Dtype::F16);
                check_all(variant.name(), cases, |case| check(case, MIXED, how, forcing(variant)));
            },
        );
    }
}

#[test]
fn same_padding_and_a_packed_weight_keep_the_mode() -> Result<(), Error> {
    let signal = tensor::upload(client(), [1, 1, 3], &[1.0f32, 2.0, 4.0])?;
    let sum = tensor::upload(client(), [1, 1, 3], &[1.0f32; 3])?;
    let conv = Conv1d::new().padding(Padding::Same).padding_mode(PadMode::Reflect);
    let output =
        conv.forward(client(), &signal, &conv.pack_weight(client(), &signal, &sum)?, None)?;
    assert_eq!(tensor::download::<f32>(client(), &output)?, [5.0, 7.0, 8.0]);
    Ok(())
}

#[test]
fn only_padding_that_is_not_zeros_takes_a_launch() -> Result<(), Error> {
    let [x, w] = [[1, 8, 6, 6], [8, 8, 3, 3]].map(|shape| blank(&shape, Dtype::F32));
    let plan = |conv: Conv2d| conv.plan(client(), &x, &w, None);
    let (zeros, modes) = (Conv2d::new().padding([0, 1]), [PadMode::Reflect, PadMode::Zeros]);
    assert_eq!(plan(zeros.padding_mode(modes))?, plan(zeros)?);
    assert_eq!(plan(zeros.padding_mode(PadMode::Reflect))?.launches()[0].job(), "pad the input");
    assert!(plan(zeros)?.to_string().ends_with("checks for padding"));
    assert!(!plan(Conv2d::new())?.to_string().contains("padding"));
    Ok(())
}

#[test]
fn padding_that_a_mode_cannot_serve_names_its_axis() {
    let [x, w] = [[1, 1, 5, 3], [1, 1, 1, 1]].map(|shape| blank(&shape, Dtype::F32));
    for (mode, found, most) in [(PadMode::Reflect, 3, 2), (PadMode::Circular, 4, 3)] {
        let conv = Conv2d::new().padding((0, found)).padding_mode(mode);
        let error = refusal(&[1, 1, 5 + found, 3 + found], |y| {
            conv.forward_into(client(), &x, &w, None, y)
        });
        assert_eq!(error, Error::PaddingForMode { axis: 3, mode, most, found });
    }
    let conv = Conv2d::new().padding([0, 1]).padding_mode(PadMode::Replicate);
    let error =
        refusal(&[1, 1, 5, 5], |y| GemmArgs::forward(&conv, client(), &x, &w, None, y).map(drop));
    assert_eq!(
        error,
        Error::Incompatible { option: "a padding mode other than zeros", with: "GEMM arguments" }
    );
}
