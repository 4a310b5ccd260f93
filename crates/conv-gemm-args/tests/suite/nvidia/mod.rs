//! What only NVIDIA's instructions bring: every route on `mma.sync`, and `wgmma` fed by TMA.

mod hopper;

use conv_gemm_args::Variant;
use testkit::{
    Dtype, Placement, Window,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    check_all, client, coverage,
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
    let variants = [Variant::MmaSmall, Variant::MmaNarrow, Variant::MmaLarge, Variant::MmaHalo];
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
fn a_channels_first_output_and_residual_are_stored_in_runs_of_rows() {
    for (variant, dtype) in [
        (Variant::MmaSmall, Dtype::F32),
        (Variant::MmaHalo, Dtype::F16),
        (Variant::Wgmma, Dtype::F16),
        (Variant::Wgmma, Dtype::F32),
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
fn mma_copies_a_channels_first_image_that_it_reads_often() {
    where_it_runs(Variant::MmaLarge, Dtype::Bf16, || {
        check_all("copied", Direction::GEMMS, |&direction| {
            let case = awkward((72, 136), Placement::CHANNELS_FIRST);
            let plan =
                check(&case, ConvCheck::new(direction, Dtype::Bf16), forcing(Variant::MmaLarge))?;
            assert!(plan.to_string().contains("copy the source channels-last"), "{plan}");
            Ok(())
        });
    });
}

#[test]
fn a_halo_is_loaded_ahead_in_either_type_and_order() {
    for dtype in [Dtype::Bf16, Dtype::F32] {
        where_it_runs(Variant::MmaHalo, dtype, || {
            let layers = [Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST].map(|at| ConvCase {
                windows: vec![
                    Window { padding: (0, 2), ..Window::new(3, 1, 0) },
                    Window { padding: (1, 3), ..Window::new(5, 1, 0) },
                ],
                ..ConvCase::layer(Plain, (72, 40), &[9, 36], Window::new(1, 1, 0), at)
            });
            for direction in [Direction::Forward, Direction::Input] {
                check_all("ahead", layers.clone(), |case| {
                    let plan =
                        check(case, ConvCheck::new(direction, dtype), forcing(Variant::MmaHalo))?;
                    assert!(plan.to_string().contains("loaded ahead"), "{plan}");
                    Ok(())
                });
            }
        });
    }
}

#[test]
fn tf32_has_a_tile_of_48_columns() {
    for variant in [Variant::MmaNarrow, Variant::MmaHalo] {
        where_it_runs(variant, Dtype::F32, || {
            let orders = [Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST];
            let cases = orders.into_iter().zip([(40, 48), (43, 35)]);
            for direction in [Direction::Forward, Direction::Input] {
                check_all("48 columns", cases.clone(), |&(at, channels)| {
                    let case = ConvCase::layer(Plain, channels, &[9, 36], Window::new(3, 1, 1), at);
                    let plan =
                        check(&case, ConvCheck::new(direction, Dtype::F32), forcing(variant))?;
                    assert_eq!(plan.tile().unwrap()[1], 48, "{plan}");
                    Ok(())
                });
            }
        });
    }
}
