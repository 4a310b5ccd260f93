//! `wgmma` along each of its paths, on a card so small that cubes take several tiles.

use std::{collections::BTreeSet, sync::Arc};

use conv_core::internal::Device;
use conv_gemm_args::{Conv1d, Conv3d, Error, Plan, Policy, Variant};
use testkit::{
    Dtype, Placement, Poisoned, Values, Window,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    check_all, client, eighths,
};

use super::{awkward, check, forcing, where_it_runs};

const FIRST: Placement = Placement::CHANNELS_FIRST;
const LAST: Placement = Placement::CHANNELS_LAST;

/// Runs `test` in 16 bits and in TF32, with the plans of a card that has this many multiprocessors.
fn on_card(multiprocessors: u32, test: impl Fn(Dtype)) {
    let mut properties = client().properties().clone();
    properties.hardware.num_streaming_multiprocessors = Some(multiprocessors);
    let card = Device::new(Arc::new(properties));
    for dtype in [Dtype::Bf16, Dtype::F32] {
        where_it_runs(Variant::Wgmma, dtype, || card.stand_in(|| test(dtype)));
    }
}

/// Checks a case, and returns its plan.
#[track_caller]
fn run(case: &ConvCase, direction: Direction, dtype: Dtype) -> Plan {
    let plan = check(case, ConvCheck::new(direction, dtype), forcing(Variant::Wgmma));
    plan.unwrap_or_else(|failure| panic!("{direction:?} in {dtype:?}: {failure}\n{case:?}"))
}

#[track_caller]
fn takes(path: &str, case: &ConvCase, direction: Direction, dtype: Dtype) {
    let plan = run(case, direction, dtype).to_string();
    assert!(plan.contains(path), "{plan}");
}

#[test]
fn wgmma_matches_in_every_direction_and_type() {
    on_card(1, |dtype| {
        for direction in Direction::GEMMS {
            takes("tiles", &ConvCase { batch: 3, ..awkward((72, 136), LAST) }, direction, dtype);
        }
    });
}

#[test]
fn a_channels_first_source_is_copied_for_tma() {
    on_card(2, |dtype| {
        for direction in Direction::GEMMS {
            takes("copy the source channels-last", &awkward((70, 135), FIRST), direction, dtype);
        }
    });
}

#[test]
fn an_aligned_channels_last_weight_is_read_where_it_lies() {
    on_card(2, |dtype| {
        let case = ConvCase::layer(Plain, (72, 136), &[17, 19], Window::new(3, 1, 1), LAST);
        takes("where it lies", &case, Direction::Forward, dtype);
        // `wgmma` cannot transpose TF32.
        let path = if dtype == Dtype::F32 { "pack the weight" } else { "where it lies" };
        takes(path, &case, Direction::Input, dtype);
    });
}

#[test]
fn a_ragged_last_wave_is_split_along_k() {
    on_card(4, |dtype| {
        for at in [LAST, FIRST] {
            let layer = |channels, length| ConvCase {
                batch: 1,
                ..ConvCase::layer(Plain, channels, &[length], Window::new(5, 1, 2), at)
            };
            let gather = ConvCase { residual: Some(at), ..layer((264, 250), 600) };
            takes("the last 1 split", &gather, Direction::Forward, dtype);
            for outputs in [30, 43] {
                takes("split", &layer((40, outputs), 1700), Direction::Weight, dtype);
            }
        }
    });
}

#[test]
fn phases_of_every_length_share_cubes_and_splits() {
    // One phase has no tap, and so fewer steps than there are splits.
    let window = Window::new(2, 3, 0);
    for multiprocessors in [2, 12] {
        on_card(multiprocessors, |dtype| {
            let case = ConvCase::line(Plain, (24, 1100), 200, window);
            takes(
                if multiprocessors > 2 { "split" } else { "tiles" },
                &case,
                Direction::Input,
                dtype,
            );
        });
    }
}

#[test]
fn the_merged_phases_of_a_channels_first_result_lie_along_its_lines() {
    on_card(2, |dtype| {
        for (size, window) in
            [(&[403][..], Window::new(10, 5, 3)), (&[7, 153], Window::new(6, 3, 1))]
        {
            let case = ConvCase::layer(Plain, (21, 72), size, window, FIRST);
            takes("phases merged", &case, Direction::Input, dtype);
        }
    });
}

#[test]
fn wgmma_matches_in_each_of_its_tiles() {
    on_card(1, |dtype| {
        let tile = |direction, (length, channels)| {
            let case = ConvCase::line(Plain, channels, length, Window::new(1, 1, 0));
            let [rows, columns, _] = run(&case, direction, dtype).tile().unwrap();
            if direction == Direction::Weight { (columns, rows) } else { (rows, columns) }
        };
        let sides =
            [(250, 190), (120, 250), (250, 120), (120, 190), (120, 120), (250, 60), (250, 30)];
        let gathers = sides.map(|(rows, columns)| tile(Direction::Forward, (rows, (72, columns))));
        assert_eq!(BTreeSet::from(gathers).len(), sides.len(), "{gathers:?}");
        // A reduction lacks the largest tile, and the narrowest where its output is transposed.
        let reductions = sides.map(|channels| tile(Direction::Weight, (150, channels)));
        assert_eq!(
            BTreeSet::from(reductions).len(),
            sides.len() - 1 - usize::from(dtype != Dtype::F32),
            "{reductions:?}"
        );
        let columns = if dtype == Dtype::F32 { 48 } else { 64 };
        assert_eq!(tile(Direction::Weight, (150, (250, 45))), (256, columns));
    });
}

#[test]
fn a_reduction_reads_a_channels_first_output_along_its_rows() {
    on_card(2, |dtype| {
        for (size, in_place) in [([8, 16], true), ([6, 14], dtype == Dtype::F32), ([7, 7], false)] {
            for (groups, channels) in [(1, (70, 30)), (2, (40, 24))] {
                let case = ConvCase {
                    groups,
                    ..ConvCase::layer(Plain, channels, &size, Window::new(3, 1, 1), FIRST)
                };
                let plan = run(&case, Direction::Weight, dtype).to_string();
                assert_eq!(!plan.contains("copy the output"), in_place, "{plan}");
            }
        }
    });
}

#[test]
fn the_taps_of_a_line_share_their_loads_in_tf32() {
    on_card(2, |dtype| {
        let dilated = Window { dilation: 2, padding: (5, 3), ..Window::new(5, 1, 0) };
        for (channels, width) in [((30, 28), Window::new(3, 1, 1)), ((40, 28), dilated)] {
            let case = ConvCase {
                windows: vec![Window::new(3, 1, 1), Window::new(3, 2, 0), width],
                ..ConvCase::layer(Plain, channels, &[2, 5, 64], width, FIRST)
            };
            let plan = run(&case, Direction::Weight, dtype).to_string();
            assert_eq!(plan.contains("taps share"), dtype == Dtype::F32, "{plan}");
        }
    });
}

#[test]
fn an_images_last_step_does_not_multiply_the_next_image_by_zero() {
    fn positive_with_an_infinite_input(shape: &[usize], seed: u64) -> Values {
        let mut values = eighths(shape, seed).mapv(|value| value.abs() + 0.125);
        if shape == [2, 40, 84] {
            values[[1, 0, 0]] = f64::INFINITY;
        }
        values
    }
    on_card(2, |dtype| {
        let case = ConvCase::layer(Plain, (40, 24), &[84], Window::new(1, 1, 0), FIRST);
        let how = ConvCheck {
            values: positive_with_an_infinite_input,
            ..ConvCheck::new(Direction::Weight, dtype)
        };
        check(&case, how, forcing(Variant::Wgmma)).unwrap();
    });
}

#[test]
fn wgmma_matches_on_every_small_geometry_and_with_groups() {
    where_it_runs(Variant::Wgmma, Dtype::F16, || {
        for direction in Direction::GEMMS {
            // A simulated multiply is slow, and a prime step still meets every value of each argument.
            let sweep = ConvCase::sweep(Plain)
                .step_by(23)
                .map(|case| ConvCase { channels: (8, 8), ..case });
            let grouped = ConvCase {
                groups: 2,
                ..ConvCase::line(Plain, (64, 128), 700, Window::new(4, 2, 1))
            };
            check_all("wgmma", sweep.chain([grouped]), |case| {
                check(case, ConvCheck::new(direction, Dtype::F16), forcing(Variant::Wgmma))
                    .map(drop)
            });
        }
    });
}

#[test]
fn beyond_a_tensor_map_force_names_the_limit_and_the_heuristic_moves_on() {
    where_it_runs(Variant::Wgmma, Dtype::F16, || {
        let operand = |shape: &[usize], placement| {
            Poisoned::input(client(), &eighths(shape, 0), Dtype::F16, placement).tensor
        };
        let limit = |plan| match plan {
            Err(Error::TensorMapLimit { limit, found }) => format!("{limit}: {found}"),
            other => panic!("{other:?}"),
        };
        let (last, policy) = (Placement::CHANNELS_LAST, forcing(Variant::Wgmma));
        let (line, weight) = (Conv1d::new().policy(policy), operand(&[8, 8, 3], last));
        let on_line = |conv: Conv1d, placement| {
            limit(conv.plan(client(), &operand(&[1, 8, 40], placement), &weight, None))
        };
        assert!(on_line(line.stride(9), last).ends_with("at most 8: 9"));
        for copied in [FIRST, Placement { offset: 4, ..last }, Placement { gap: 4, ..last }] {
            let plan = line.plan(client(), &operand(&[1, 8, 40], copied), &weight, None).unwrap();
            assert!(plan.to_string().contains("copy the source"), "{plan}");
        }

        let (volume, weight) =
            (operand(&[1, 64, 32, 32, 32], last), operand(&[128, 64, 1, 1, 3], last));
        let on_volume =
            |conv: Conv3d, policy| conv.policy(policy).plan(client(), &volume, &weight, None);
        assert!(limit(on_volume(Conv3d::new().padding([0, 0, 17]), policy)).ends_with("3D: -17"));
        assert!(
            limit(on_volume(Conv3d::new().padding([0, 0, 16]).dilation(16), policy))
                .ends_with("3D: 32")
        );
        let chosen = |padding| {
            on_volume(Conv3d::new().padding([(0, 0), (0, 0), padding]), Policy::new())
                .unwrap()
                .variant()
        };
        assert_eq!((chosen((1, 1)), chosen((17, 0))), (Variant::Wgmma, Variant::MmaLarge));
    });
}
