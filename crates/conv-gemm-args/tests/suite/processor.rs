//! The processor's kernels along each of their paths, in the tiles of every width of vector.

use std::sync::Arc;

use conv_core::internal::Device;
use conv_gemm_args::{
    Conv1d, Conv2d, Variant,
    cubecl::launched::LaunchedKernels,
    tensor::{self, MemoryOrder},
};
use testkit::{
    Dtype, Placement, Window,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    check_all, check_random, client, coverage, in_own_process, is_processor,
};

use super::{check, check_fused, epilogue::ACTIVATIONS, forcing, probe};

const ORDERS: [Placement; 2] = [Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST];

/// The differential suites force the variant on every device. Its many paths would take a driver long to compile.
fn on_the_processor(feature: &str, test: impl FnOnce()) {
    let obstacle = (!is_processor(client())).then(|| "the `cpu` runtime tests it".into());
    coverage::unless(obstacle, "conv processor", feature, Dtype::F32, test);
}

/// Runs `test` with the plans of a processor that has `count` vector registers of this many bits.
pub fn with_registers(count: u32, bits: u32, test: impl FnOnce()) {
    let mut properties = client().properties().clone();
    (properties.hardware.vector_register_count, properties.hardware.load_width) =
        (Some(count), bits);
    let name = format!("{count} registers of {bits} bits");
    on_the_processor(&name, || {
        Device::new(Arc::new(properties)).stand_in(test);
    });
}

/// The obstacle for a test in which one unit runs more iterations than Mesa's software driver allows.
pub fn lacks_long_loops() -> Option<String> {
    let most = Device::of(client()).quirks.most_iterations;
    (most < usize::MAX).then(|| "the device ends long loops".into())
}

/// Checks each case, and requires its plan to name `path`.
#[track_caller]
fn take(path: &str, direction: Direction, cases: impl IntoIterator<Item = ConvCase>) {
    on_the_processor(path, || {
        check_all(path, cases, |case| {
            let plan =
                check(case, ConvCheck::new(direction, Dtype::F32), forcing(Variant::Processor))?;
            assert!(plan.to_string().contains(path), "{plan}");
            Ok(())
        });
    });
}

fn tiles_match(tile_of_128_columns: [usize; 2]) {
    let plan = probe(Direction::Forward, Variant::Processor, Dtype::F32).unwrap();
    assert_eq!(plan.tile().unwrap()[..2], tile_of_128_columns, "{plan}");
    for direction in Direction::GEMMS {
        let plan = probe(direction, Variant::Processor, Dtype::F32).unwrap();
        // Windows that overlap would be read in order, with so few channels.
        let apart = |case: ConvCase| match direction {
            Direction::Forward => ConvCase {
                size: vec![3 * case.size[0]],
                windows: vec![Window::new(3, 3, 1)],
                ..case
            },
            _ => case,
        };
        take(
            "tiles",
            direction,
            ConvCase::tile_edges(Plain, direction, plan.tile().unwrap()).map(apart),
        );
        check_random("drawn", 2, ConvCase::strategy(Plain), |case| {
            check(case, ConvCheck::new(direction, Dtype::F32), forcing(Variant::Processor))
                .map(drop)
        });
        // Lines that are longer than the widest vector, and groups that leave its last lanes empty.
        let layer = |at| ConvCase::layer(Plain, (19, 35), &[3, 21], Window::new(3, 1, 1), at);
        take("tiles", direction, ORDERS.map(layer));
        take(
            "groups at a time",
            direction,
            ORDERS.map(|at| ConvCase { groups: 19, channels: (1, 1), ..layer(at) }),
        );
    }
    let image = |at| ConvCase::layer(Plain, (1, 19), &[3, 150], Window::new(1, 1, 0), at);
    take("sum runs", Direction::Bias, ORDERS.map(image));
}

#[test]
fn the_tiles_of_sse_match() {
    with_registers(16, 128, || tiles_match([6, 8]));
}

#[test]
fn the_tiles_of_neon_match() {
    with_registers(32, 128, || tiles_match([6, 16]));
}

#[test]
fn the_tiles_of_avx2_match() {
    with_registers(16, 256, || tiles_match([6, 16]));
}

#[test]
fn the_tiles_of_avx512_match() {
    with_registers(32, 512, || tiles_match([6, 64]));
}

#[test]
fn many_channels_that_lie_apart_are_copied_first() {
    let layer =
        ConvCase::layer(Plain, (70, 12), &[5, 9], Window::new(3, 2, 1), Placement::CHANNELS_FIRST);
    let cases = [ConvCase { groups: 2, ..layer.clone() }, layer];
    take("copy the source channels-last", Direction::Forward, cases.clone());
    take("copy the source in blocks", Direction::Weight, cases);
}

#[test]
fn a_1x1_layer_is_a_plain_gemm_where_its_images_are_matrices() {
    let layer = |(channels, size): ((usize, usize), &[usize])| {
        ConvCase::layer(Plain, channels, size, Window::new(1, 1, 0), Placement::CHANNELS_LAST)
    };
    // Blocks of rows and then panels outermost, several K blocks, an odd K, and less than a vector of columns.
    let layers: [(_, &[usize]); 4] =
        [((24, 40), &[13, 11]), ((300, 150), &[67]), ((7, 70), &[3, 5, 5]), ((6, 3), &[1])];
    for direction in [Direction::Forward, Direction::Input] {
        take("multiply matrices", direction, layers.map(layer));
    }
    let (one_image, pitched) = (
        ConvCase { batch: 1, ..layer(((20, 19), &[9, 15])) },
        Placement { offset: 1, gap: 3, ..Placement::CHANNELS_LAST },
    );
    let by_channel = Placement { broadcast: Some(1), ..pitched };
    let cases = [
        ConvCase { input: pitched, output: pitched, residual: Some(pitched), ..one_image.clone() },
        ConvCase {
            residual: Some(by_channel),
            bias: Some(Placement::STRIDED),
            ..one_image.clone()
        },
        ConvCase { input: ORDERS[0], output: ORDERS[0], residual: Some(ORDERS[0]), ..one_image },
    ];
    take("multiply matrices", Direction::Forward, cases);
}

#[test]
fn a_1x1_layer_finishes_its_tiles_under_each_activation() {
    // Whole tiles and a rest, in a panel whose vectors overlap.
    let layer = ConvCase::layer(Plain, (12, 41), &[59], Window::new(1, 1, 0), ORDERS[1]);
    let case = ConvCase { residual: Some(ORDERS[1]), ..layer };
    on_the_processor("multiply matrices", || {
        for (activation, reference) in ACTIVATIONS {
            let exact = ConvCheck::new(Direction::Forward, Dtype::F32);
            let how = ConvCheck { activation: reference, absolute: 1e-5, ..exact };
            let plan = check_fused(&case, how, forcing(Variant::Processor), activation).unwrap();
            assert!(plan.to_string().contains("multiply matrices"), "{plan}");
        }
    });
}

#[test]
fn a_network_that_has_run_compiles_nothing_for_other_sizes() {
    let filled = |shape: &[usize]| {
        let values = vec![0.5f32; shape.iter().product()];
        tensor::upload_as(client(), shape, &values, MemoryOrder::ChannelsLast).unwrap()
    };
    let check = || {
        let mut image = filled(&[1, 3, 64, 64]);
        let layers =
            [(3, 32, 3, 1), (32, 32, 3, 32), (32, 24, 1, 1), (24, 96, 1, 1), (96, 96, 3, 96)];
        let launched = LaunchedKernels::new();
        let layers = layers.map(|(inputs, outputs, kernel, groups)| {
            let conv = Conv2d::new().stride(1 + kernel / 2).padding(kernel / 2).groups(groups);
            let weight = filled(&[outputs, inputs / groups, kernel, kernel]);
            let packed = conv.pack_weight(client(), &image, &weight).unwrap();
            image = conv.forward(client(), &image, &packed, None).unwrap();
            (conv, packed)
        });
        let compiled = launched.finish();
        for (batch, side) in [(1, 17), (3, 33), (1, 225)] {
            let (input, launched) = (filled(&[batch, 3, side, side]), LaunchedKernels::new());
            let run =
                |image, (conv, packed): &(Conv2d, _)| conv.forward(client(), &image, packed, None);
            layers.iter().try_fold(input, run).unwrap();
            let kernels = launched.finish();
            assert!(
                !kernels.is_empty() && kernels.is_subset(&compiled),
                "{batch} of {side}x{side}"
            );
        }
    };
    // With more cores, a larger image takes more threads, and each count of those has its own kernel.
    let mut properties = client().properties().clone();
    properties.hardware.num_cpu_cores = Some(2);
    on_the_processor("other sizes", || {
        // The launches of all of a process's threads are collected.
        in_own_process(|_| (), || Device::new(Arc::new(properties)).stand_in(check));
    });
}

#[test]
fn blocks_of_positions_join_up() {
    let layer = |(channels, size): ((usize, usize), &[usize])| {
        ConvCase::layer(Plain, channels, size, Window::new(3, 1, 1), Placement::CHANNELS_LAST)
    };
    // The first is too wide to be read in order. With the second's channels, a padded gather goes tap by tap.
    let layers: [(_, &[usize]); 2] = [((29, 30), &[19, 33]), ((257, 30), &[4, 7])];
    for direction in Direction::GEMMS {
        take("tiles", direction, layers.map(layer));
    }
}

#[test]
fn a_thread_packs_its_own_weights_where_one_block_has_all_rows() {
    let layer = |channels, window| ConvCase {
        groups: 2 * Device::of(client()).parallelism,
        batch: 1,
        ..ConvCase::layer(Plain, channels, &[3, 4], window, Placement::CHANNELS_LAST)
    };
    // All taps in one product, and then phases.
    let layers = [layer((19, 35), Window::new(3, 1, 1)), layer((17, 16), Window::new(3, 2, 1))];
    for direction in [Direction::Forward, Direction::Input] {
        take("packing each tap", direction, layers.clone());
    }
    on_the_processor("tap by tap", || {
        take("packing each tap", Direction::Forward, [layer((257, 16), Window::new(2, 2, 1))]);
    });
}

#[test]
fn a_kernel_with_more_taps_than_one_product_holds_matches() {
    on_the_processor("289 taps", || {
        let window = Window::new(17, 3, 8);
        let layer = ConvCase::layer(Plain, (3, 5), &[19, 33], window, Placement::CHANNELS_LAST);
        for direction in Direction::GEMMS {
            take("tiles", direction, [layer.clone()]);
        }
    });
}

#[test]
fn the_phases_of_a_channels_first_width_are_stored_together() {
    let windows =
        [Window::new(2, 2, 0), Window::new(3, 2, 1), Window::new(16, 8, 4), Window::new(7, 3, 0)];
    let layer =
        |window| ConvCase::layer(Plain, (5, 6), &[17, 45], window, Placement::CHANNELS_FIRST);
    take("tiles", Direction::Input, windows.map(layer));
}

#[test]
fn channels_last_depthwise_layers_are_read_where_they_lie() {
    let layer = |(groups, size, window): (usize, &[usize], Window)| ConvCase {
        groups,
        ..ConvCase::layer(Plain, (1, 1), size, window, Placement::CHANNELS_LAST)
    };
    // A last vector that overlaps, lines of several segments, phases, and several chunks of groups.
    let layers: [(usize, &[usize], Window); 5] = [
        (19, &[9, 13], Window::new(3, 1, 1)),
        (16, &[301], Window::new(5, 1, 4)),
        (35, &[11, 20], Window::new(3, 2, 1)),
        (17, &[4, 5, 7], Window::new(2, 3, 0)),
        (350, &[3, 4], Window::new(7, 1, 3)),
    ];
    take("with no copy", Direction::Forward, layers.map(layer));
    take("with no copy", Direction::Input, layers.map(layer));
    // The last window is too large to be bound by memory.
    let [small @ .., large] = layers.map(layer);
    let many_groups = layer((350, &[3, 4], Window::new(3, 1, 1)));
    take("with no copy", Direction::Weight, small.into_iter().chain([many_groups]));
    take("groups at a time", Direction::Weight, [large]);
}

#[test]
fn stems_and_narrow_groups_are_read_where_they_lie() {
    let layer =
        |(groups, channels, size, window): (usize, (usize, usize), &[usize], Window)| ConvCase {
            groups,
            ..ConvCase::layer(Plain, channels, size, window, Placement::CHANNELS_LAST)
        };
    // Long and short strips, vectors that are partly full or overlap, more channels than a vector
    // has, several panels, several chunks of groups, and lines of several segments.
    let layers: [(_, _, &[usize], _); 7] = [
        (3, (16, 16), &[5, 14], Window::new(3, 1, 1)),
        (5, (4, 4), &[4, 29], Window::new(3, 1, 1)),
        (2, (19, 21), &[14, 37], Window::new(3, 2, 1)),
        (1, (3, 70), &[7, 45], Window::new(3, 2, 1)),
        (61, (2, 5), &[3, 9], Window::new(3, 1, 2)),
        (2, (6, 9), &[301], Window::new(7, 1, 3)),
        (2, (3, 8), &[3, 4, 11], Window::new(3, 1, 1)),
    ];
    let unstrided =
        || layers.into_iter().filter(|layer| layer.3 != Window::new(3, 2, 1)).map(layer);
    for (count, bits) in [(32, 512), (16, 256), (32, 128)] {
        with_registers(count, bits, || {
            take("of 1 group at a time", Direction::Forward, layers.map(layer));
            take("of 1 group at a time", Direction::Input, unstrided());
        });
    }
}

#[test]
fn a_stem_reads_a_picture_with_or_without_gaps() {
    let pitched = Placement { offset: 1, gap: 3, ..Placement::CHANNELS_LAST };
    let stems = [(2, ORDERS[1]), (4, ORDERS[1]), (3, pitched)].map(|(channels, input)| ConvCase {
        input,
        ..ConvCase::layer(Plain, (channels, 24), &[6, 51], Window::new(3, 2, 1), ORDERS[1])
    });
    take("of 1 group at a time", Direction::Forward, stems);
}

#[test]
fn few_columns_are_dot_products() {
    let lanes = Device::of(client()).register_lanes(Dtype::F32.elem());
    for (at, columns) in
        ORDERS.into_iter().flat_map(|at| (1..=4.min(lanes / 2)).map(move |n| (at, n)))
    {
        let layer = |channels, window| ConvCase::layer(Plain, channels, &[9, 21], window, at);
        let grouped = ConvCase { groups: 2, ..layer((16, columns), Window::new(1, 1, 0)) };
        take(
            "dot products",
            Direction::Forward,
            [layer((40, columns), Window::new(3, 1, 1)), grouped],
        );
        take("dot products", Direction::Input, [layer((columns, 64), Window::new(7, 2, 3))]);
    }
}

#[test]
fn a_short_wgrad_takes_several_panels_at_once() {
    let layer = |(channels, window)| {
        ConvCase::layer(Plain, channels, &[11, 13], window, Placement::CHANNELS_LAST)
    };
    let layers = [((7, 150), Window::new(1, 1, 0)), ((3, 330), Window::new(3, 2, 1))];
    take("tiles", Direction::Weight, layers.map(layer));
}

#[test]
fn prefetching_stays_inside_its_operands() {
    on_the_processor("prefetching", || {
        let layer = ConvCase::layer(
            Plain,
            (12, 40),
            &[45, 37],
            Window::new(3, 1, 1),
            Placement::CHANNELS_LAST,
        );
        for direction in Direction::GEMMS {
            take("prefetching", direction, [layer.clone()]);
        }
    });
}

#[test]
fn a_thread_flushes_subnormal_values_in_a_convolution_and_nowhere_else() {
    let flushes = is_processor(client()) && cfg!(all(feature = "cpu", target_arch = "x86_64"));
    let obstacle = (!flushes).then(|| "only an x86 processor's threads flush them".into());
    coverage::unless(obstacle, "conv processor", "subnormal values", Dtype::F32, || {
        let filled = |shape: [usize; 3], value| {
            tensor::upload(client(), shape, &vec![value; shape.iter().product()]).unwrap()
        };
        let (tiny, weight) =
            (filled([1, 8, 4096], f32::MIN_POSITIVE / 4.0), filled([8, 8, 1], 1.0));
        // The scalar kernel runs on the same threads, and leaves their mode as it finds it.
        for (variant, sum) in
            [(Variant::Processor, 0.0), (Variant::Scalar, 2.0 * f32::MIN_POSITIVE)]
        {
            let output =
                Conv1d::new().policy(forcing(variant)).forward(client(), &tiny, &weight, None);
            assert_eq!(
                tensor::download::<f32>(client(), &output.unwrap()).unwrap(),
                [sum; 8 * 4096]
            );
        }
    });
}

#[test]
fn depthwise_layers_span_several_halos() {
    for direction in Direction::GEMMS {
        for (channels, window) in [
            ((1, 1), Window::new(7, 1, 3)),
            ((1, 2), Window::new(3, 2, 1)),
            ((2, 2), Window::new(3, 1, 0)),
        ] {
            let layer = |at| ConvCase {
                groups: 6,
                ..ConvCase::layer(Plain, channels, &[50, 59], window, at)
            };
            take("groups at a time", direction, ORDERS.map(layer));
        }
    }
}
