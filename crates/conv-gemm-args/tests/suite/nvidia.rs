//! What only NVIDIA's instructions bring: every route on `mma.sync`, and `wgmma` fed by TMA.

use conv_gemm_args::{Conv1d, Conv3d, Error, Policy, Variant};
use testkit::{
    Dtype, Placement, Poisoned, Window,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    check_all, client, coverage, eighths,
};

use super::{check, forcing, probe, routes::takes};

fn where_it_runs(variant: Variant, dtype: Dtype, test: impl FnOnce()) {
    let obstacle =
        dtype.is_on(client()).then(|| probe(Direction::Forward, variant, dtype).err()).flatten();
    coverage::unless(obstacle, "conv nvidia", variant.name(), dtype, test);
}

/// Uneven padding, a stride and a dilation, each on its own axis.
fn awkward(channels: (usize, usize), placement: Placement) -> ConvCase {
    let windows = vec![
        Window { padding: (2, 0), ..Window::new(2, 1, 0) },
        Window { padding: (0, 1), ..Window::new(3, 2, 0) },
        Window { dilation: 2, ..Window::new(3, 1, 2) },
    ];
    ConvCase {
        windows,
        ..ConvCase::layer(Plain, channels, &[2, 7, 16], Window::new(1, 1, 0), placement)
    }
}

#[test]
fn every_variant_matches_on_an_awkward_layer_in_every_direction() {
    let variants = [
        Variant::MmaSmall,
        Variant::MmaNarrow,
        Variant::MmaLarge,
        Variant::MmaHalo,
        Variant::Wgmma,
    ];
    for variant in variants {
        where_it_runs(variant, Dtype::Bf16, || {
            let directions = Direction::GEMMS
                .into_iter()
                .filter(|&direction| direction != Direction::Weight || !variant.loads_halo());
            check_all(variant.name(), directions, |&direction| {
                let case = awkward((72, 136), Placement::CHANNELS_LAST);
                check(&case, ConvCheck::new(direction, Dtype::Bf16), forcing(variant)).map(drop)
            });
        });
    }
}

#[test]
fn wgmma_matches_in_each_of_its_tiles() {
    where_it_runs(Variant::Wgmma, Dtype::F16, || {
        for (columns, tile) in [(120, "256x128"), (168, "256x192"), (200, "128x256")] {
            let case = ConvCase::line(Plain, (72, columns), 300, Window::new(3, 1, 1));
            let how = ConvCheck::new(Direction::Forward, Dtype::F16);
            let plan = check(&case, how, forcing(Variant::Wgmma)).unwrap();
            assert!(plan.to_string().contains(tile), "{plan}");
        }
    });
}

#[test]
fn a_channels_first_output_and_residual_are_stored_in_runs_of_rows() {
    for (variant, dtype) in [
        (Variant::MmaSmall, Dtype::F32),
        (Variant::MmaHalo, Dtype::F16),
        (Variant::Wgmma, Dtype::F16),
    ] {
        where_it_runs(variant, dtype, || {
            let first = Placement::CHANNELS_FIRST;
            let case = ConvCase {
                output: first,
                residual: Some(first),
                ..awkward((16, 43), Placement::CHANNELS_LAST)
            };
            check(&case, ConvCheck::new(Direction::Forward, dtype), forcing(variant)).unwrap();
        });
    }
}

#[test]
fn mma_takes_every_route() {
    let variants = [Variant::MmaNarrow, Variant::MmaSmall];
    let layer =
        |channels, window| move |at| ConvCase::layer(Plain, channels, &[10, 16], window, at);
    takes("pointwise", Direction::Forward, variants, layer((40, 24), Window::new(1, 1, 0)));
    takes("taps folded", Direction::Forward, variants, layer((8, 24), Window::new(3, 2, 1)));
    takes("taps folded", Direction::Forward, variants, layer((3, 40), Window::new(7, 2, 3)));
    takes("phases merged", Direction::Input, variants, layer((16, 32), Window::new(2, 2, 0)));
    takes(
        "halo, phases merged",
        Direction::Input,
        [Variant::MmaHalo; 2],
        layer((2, 32), Window::new(4, 2, 1)),
    );
}

#[test]
fn phases_of_unequal_length_match_when_they_are_evened_out() {
    where_it_runs(Variant::MmaSmall, Dtype::F16, || {
        let cases = ConvCase::sweep(Plain).filter(|case| case.windows[0].dilation == 1);
        check_all("evened", cases, |case| {
            check(case, ConvCheck::new(Direction::Input, Dtype::F16), forcing(Variant::MmaSmall))
                .map(drop)
        });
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
        assert!(on_line(line, Placement::CHANNELS_FIRST).ends_with("stride of 1: 40"));
        assert!(on_line(line, Placement { offset: 4, ..last }).ends_with("16 bytes: 8"));
        assert!(on_line(line, Placement { gap: 4, ..last }).ends_with("16 bytes: 24"));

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
