//! Each kind of layer takes its route, and matches the reference in both memory orders.

use conv_gemm_args::{Policy, Variant};
use testkit::{
    Dtype, Placement, Window,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    check_all, client, coverage, is_processor,
};

use super::{check, forcing, probe};

/// Checks a layer channels-first on the first variant and channels-last on the second, and
/// requires their plans to name `route`.
#[track_caller]
pub fn takes(
    route: &str,
    direction: Direction,
    variants: [Variant; 2],
    layer: impl Fn(Placement) -> ConvCase,
) {
    for (variant, placement) in
        variants.into_iter().zip([Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST])
    {
        let dtype = if variant.name().contains("mma") { Dtype::F16 } else { Dtype::F32 };
        let obstacle = dtype
            .is_on(testkit::client())
            .then(|| probe(direction, variant, dtype).err())
            .flatten();
        coverage::unless(obstacle, "conv routes", variant.name(), dtype, || {
            let case = layer(placement);
            let plan = check(&case, ConvCheck::new(direction, dtype), forcing(variant));
            let plan = plan.unwrap_or_else(|failure| panic!("{variant}: {failure}\n{case:?}"));
            assert!(plan.to_string().contains(route), "{plan}");
        });
    }
}

const STAGED: [Variant; 2] = [Variant::FmaNarrow, Variant::CmmaNarrow];

#[test]
fn a_1x1_layer_has_no_taps_to_count() {
    takes("pointwise", Direction::Forward, STAGED, |at| {
        ConvCase::layer(Plain, (40, 24), &[5, 7], Window::new(1, 2, 1), at)
    });
}

#[test]
fn few_input_channels_fold_their_taps() {
    takes("taps folded", Direction::Forward, STAGED, |at| {
        ConvCase::layer(Plain, (3, 24), &[4, 5, 7], Window::new(3, 2, 1), at)
    });
    takes("taps folded", Direction::Forward, STAGED, |at| {
        ConvCase::layer(Plain, (4, 8), &[9, 9], Window::new(5, 1, 2), at)
    });
}

#[test]
fn a_kernel_that_is_its_stride_is_one_gemm() {
    takes("pointwise, phases merged", Direction::Input, STAGED, |at| {
        ConvCase::layer(Plain, (8, 32), &[4, 6, 7], Window::new(2, 2, 0), at)
    });
}

#[test]
fn few_output_channels_merge_their_phases() {
    let variants = [Variant::FmaNarrow, Variant::Registers];
    takes("phases merged", Direction::Input, variants, |at| {
        ConvCase::layer(Plain, (3, 16), &[10, 9], Window::new(4, 2, 1), at)
    });
}

#[test]
fn a_long_stride_reads_the_width_in_blocks() {
    let layers: [(&[usize], _); 4] = [
        (&[33, 44], Window::new(16, 8, 0)),
        (&[9, 24], Window::new(8, 4, 4)),
        (&[29, 45], Window::new(14, 14, 0)),
        (&[208], Window::new(10, 5, 0)),
    ];
    for direction in [Direction::Forward, Direction::Weight] {
        for variants in [STAGED, [Variant::Registers, Variant::MmaSmall]] {
            for (size, window) in layers {
                takes("width in blocks", direction, variants, |at| ConvCase {
                    input: Placement::CHANNELS_FIRST,
                    ..ConvCase::layer(Plain, (3, 21), size, window, at)
                });
            }
        }
    }
}

#[test]
fn blocks_are_not_taken_where_they_would_lose_values() {
    let layer = |size: &[usize], padding| {
        ConvCase::layer(Plain, (3, 8), size, Window::new(4, 4, padding), Placement::CHANNELS_FIRST)
    };
    let dilated = vec![Window { dilation: 2, ..Window::new(4, 4, 0) }];
    let cases = [
        layer(&[22], 4),
        layer(&[8, 8, 8], 0),
        ConvCase { groups: 2, ..layer(&[24], 0) },
        ConvCase { windows: dilated, ..layer(&[24], 0) },
    ];
    for direction in [Direction::Forward, Direction::Weight] {
        check_all("no blocks", cases.clone(), |case| {
            let check_f32 = ConvCheck::new(direction, Dtype::F32);
            let plan = check(case, check_f32, forcing(Variant::Registers))?;
            assert!(!plan.to_string().contains("blocks"), "{plan}");
            Ok(())
        });
    }
}

#[test]
fn a_narrow_layer_loads_its_halo_once() {
    let takes_in = |size: &[usize]| {
        for direction in [Direction::Forward, Direction::Input] {
            takes("halo", direction, [Variant::FmaHalo, Variant::CmmaHalo], |at| {
                ConvCase::layer(Plain, (20, 36), size, Window::new(3, 1, 1), at)
            });
        }
    };
    // Channels-first, a load takes one, two and four positions of these widths.
    for width in [19, 22, 20] {
        takes_in(&[11, width]);
    }
    let cramped = testkit::client().properties().hardware.max_shared_memory_size < 32 << 10;
    let obstacle = cramped.then(|| "it needs 32 KiB of shared memory".into());
    coverage::unless(obstacle, "conv routes", "3D halo", Dtype::F32, || takes_in(&[3, 6, 19]));
}

#[test]
fn channel_counts_with_a_narrow_tile_of_their_own() {
    for direction in Direction::GEMMS {
        for channels in [(16, 17), (24, 21)] {
            takes("tiles", direction, [Variant::FmaNarrow; 2], |at| {
                ConvCase::layer(Plain, channels, &[13, 23], Window::new(3, 1, 1), at)
            });
        }
    }
}

#[test]
fn depthwise_layers_with_and_without_a_multiplier() {
    for direction in Direction::GEMMS {
        let route = if direction == Direction::Weight { "taps of" } else { "outputs of" };
        for (multiplier, window) in
            [(1, Window::new(7, 1, 3)), (2, Window::new(3, 2, 1)), (1, Window::new(11, 2, 4))]
        {
            takes(route, direction, [Variant::Depthwise; 2], |at| ConvCase {
                groups: 8,
                ..ConvCase::layer(Plain, (1, multiplier), &[50, 59], window, at)
            });
        }
    }
}

#[test]
fn a_long_weight_gradient_is_split_and_added_in_levels() {
    let layer = |at| ConvCase::layer(Plain, (2, 3), &[130, 130], Window::new(2, 1, 0), at);
    let variants = [Variant::FmaNarrow, Variant::Registers];
    takes("partial sums", Direction::Weight, variants, layer);
    for placement in [Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST] {
        let plan =
            check(&layer(placement), ConvCheck::new(Direction::Bias, Dtype::F32), Policy::new());
        // A processor makes so few splits that one level adds them all.
        let levels = if is_processor(client()) { 1 } else { 2 };
        assert!(plan.unwrap().launches().len() > levels);
    }
}

#[test]
fn a_layer_with_few_tiles_splits_its_channels_and_still_finishes_its_sums() {
    takes("partial sums", Direction::Forward, STAGED, |at| ConvCase {
        residual: Some(at),
        ..ConvCase::layer(Plain, (200, 24), &[3, 4], Window::new(3, 1, 1), at)
    });
}

#[test]
fn a_folded_layer_with_few_tiles_splits_its_taps() {
    for route in ["taps folded", "partial sums"] {
        takes(route, Direction::Forward, STAGED, |at| {
            ConvCase::layer(Plain, (5, 21), &[30, 35], Window::new(15, 7, 2), at)
        });
    }
}

#[test]
fn strips_also_serve_many_channels_with_few_outputs() {
    for (direction, channels) in [(Direction::Forward, (19, 3)), (Direction::Input, (1, 32))] {
        takes("outputs of 1 group a unit", direction, [Variant::Depthwise; 2], |at| {
            ConvCase::layer(Plain, channels, &[3, 9, 11], Window::new(3, 1, 1), at)
        });
    }
}
