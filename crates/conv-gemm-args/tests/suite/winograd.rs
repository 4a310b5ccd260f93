//! Winograd's algorithm: each transform, its error, the tiles that it leaves to direct sums, and when it is chosen.

use conv_core::internal::Device;
use conv_gemm_args::{Activation, Conv, Conv1d, Conv2d, Policy, Variant, tensor};
use testkit::{
    Dtype, Placement, Poisoned, Values, Window, blank,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction, WINOGRAD_ERROR},
    check_all, client, compare, coverage, eighths, reference, uniform, with_rank, with_windows,
};

use super::{check, check_fused, forcing, probe, processor::with_registers};

const FIRST: Placement = Placement::CHANNELS_FIRST;
const LAST: Placement = Placement::CHANNELS_LAST;

fn on_the_processor(test: impl FnOnce()) {
    let obstacle = probe(Direction::Forward, Variant::Winograd, Dtype::F32).err();
    coverage::unless(obstacle, "conv winograd", "winograd", Dtype::F32, test);
}

/// The heuristic's choice depends on the cores and the vectors, so this gives it one core with AVX2.
fn on_one_core(test: impl FnOnce()) {
    let mut properties = client().properties().clone();
    let hardware = &mut properties.hardware;
    (hardware.num_cpu_cores, hardware.vector_register_count, hardware.load_width) =
        (Some(1), Some(16), 256);
    on_the_processor(|| Device::new(properties.into()).stand_in(test));
}

fn forced() -> Policy {
    forcing(Variant::Winograd)
}

/// A layer that keeps its image's size.
fn layer(channels: (usize, usize), size: &[usize], kernel: &[usize], at: Placement) -> ConvCase {
    let windows = kernel.iter().map(|&taps| Window::new(taps, 1, taps / 2)).collect();
    ConvCase { windows, ..ConvCase::layer(Plain, channels, size, Window::new(1, 1, 0), at) }
}

fn dilated(mut case: ConvCase, dilation: usize) -> ConvCase {
    for window in &mut case.windows {
        let padding = window.kernel / 2 * dilation;
        *window = Window { dilation, padding: (padding, padding), ..*window };
    }
    case
}

fn matches_in_every_direction(cases: &[ConvCase]) {
    for direction in Direction::GEMMS {
        check_all("winograd", cases.to_vec(), |case| {
            check(case, ConvCheck::new(direction, Dtype::F32), forced()).map(drop)
        });
    }
}

#[test]
fn signals_match_with_long_and_dilated_kernels() {
    let signal = |(taps, dilation, at)| dilated(layer((19, 35), &[301], &[taps], at), dilation);
    let kernels = [(3, 1, LAST), (3, 64, FIRST), (5, 2, LAST), (7, 3, FIRST), (11, 5, LAST)];
    on_the_processor(|| matches_in_every_direction(&kernels.map(signal)));
}

#[test]
fn images_and_volumes_match_with_any_axes_transformed() {
    let mut strided = layer((16, 16), &[7, 6, 9], &[3; 3], LAST);
    strided.windows[0].stride = 2;
    on_the_processor(|| {
        matches_in_every_direction(&[
            layer((19, 35), &[27, 30], &[3, 3], LAST),
            ConvCase { groups: 2, ..dilated(layer((24, 17), &[13, 21], &[3, 3], FIRST), 2) },
            layer((19, 35), &[9, 11], &[5, 5], LAST),
            layer((19, 35), &[7, 8, 11], &[3, 3, 3], LAST),
            layer((19, 35), &[3, 12, 15], &[1, 3, 3], LAST),
            layer((19, 35), &[13, 3, 5], &[3, 1, 1], FIRST),
        ]);
        for direction in [Direction::Forward, Direction::Weight] {
            check(&strided, ConvCheck::new(direction, Dtype::F32), forced()).unwrap();
        }
    });
}

#[test]
fn the_tiles_of_neon_avx2_and_avx512_match() {
    let case = layer((35, 130), &[11, 16], &[3, 3], LAST);
    on_the_processor(|| {
        for (count, bits) in [(32, 128), (16, 256), (32, 512)] {
            with_registers(count, bits, || matches_in_every_direction(std::slice::from_ref(&case)));
        }
    });
}

#[test]
fn the_epilogue_follows_the_last_transform() {
    on_the_processor(|| {
        for (at, in_place) in [(FIRST, false), (LAST, true)] {
            let case = ConvCase {
                residual: (!in_place).then_some(at),
                ..layer((16, 19), &[9, 21], &[3, 3], at)
            };
            let how = ConvCheck {
                in_place,
                activation: |sum| sum.max(0.0),
                ..ConvCheck::new(Direction::Forward, Dtype::F32)
            };
            check_fused(&case, how, forced(), Activation::Relu).unwrap();
        }
    });
}

#[test]
fn long_sums_of_values_that_use_every_bit_keep_to_the_bound() {
    let positive: fn(&[usize], u64) -> Values = |shape, seed| {
        uniform(shape, seed).mapv(|value| if seed == 1 { value.max(0.0) } else { value })
    };
    let layers: [(usize, &[usize], &[usize]); 3] =
        [(512, &[100], &[11]), (512, &[12, 12], &[3, 3]), (256, &[8, 8, 8], &[3, 3, 3])];
    on_the_processor(|| {
        for (channels, size, kernel) in layers {
            for direction in [Direction::Forward, Direction::Weight] {
                let how = ConvCheck { values: positive, ..ConvCheck::new(direction, Dtype::F32) };
                let case = ConvCase { batch: 1, ..layer((channels, 16), size, kernel, LAST) };
                check(&case, how, forced()).unwrap();
            }
        }
    });
}

fn placed(values: &Values) -> tensor::TensorHandle {
    Poisoned::input(client(), values, Dtype::F32, LAST).tensor
}

/// Holds each result that reads no odd value to the bound that the operands would have `without` those.
/// The others have the usual bound, of which the odd values are part.
#[track_caller]
fn expect_unspoiled(found: &tensor::TensorHandle, expected: &Values, without: &Values) {
    let values = tensor::download::<f32>(client(), found).unwrap().into_iter().map(f64::from);
    let found = Values::from_shape_vec(expected.shape(), values.collect()).unwrap();
    let largest = |sums: &Values| {
        sums.iter().filter(|sum| sum.is_finite()).fold(0.0, |most, sum| sum.abs().max(most))
    };
    let (allowed, growth) =
        (WINOGRAD_ERROR * largest(without), (largest(expected) / largest(without)).max(1.0));
    let scales = (expected - without).mapv(|change| if change == 0.0 { 1.0 } else { growth });
    let shrunk = |values: &Values| values / &scales;
    compare(&shrunk(expected), &shrunk(&found), Dtype::F32, allowed).unwrap();
}

#[test]
fn an_odd_input_spoils_no_result_that_does_not_read_it() {
    let layers: [(&[usize], &[usize]); 3] =
        [(&[60], &[7]), (&[12, 12], &[3, 3]), (&[8, 8, 8], &[3, 3, 3])];
    let oddities = [f64::NAN, f64::INFINITY, 16_777_216.0, 1000.0];
    on_the_processor(|| {
        for (size, kernel) in layers {
            let case = layer((16, 16), size, kernel, LAST);
            let (x, dy) =
                (eighths(&case.input_shape(), 1), eighths(&case.output_shape(), 2) + 1.0 / 16.0);
            // A weight of zero would leave the sums that read a spike small, and still round them.
            let (w, windows) = (eighths(&case.weight_shape(), 3) + 1.0 / 16.0, &case.windows);
            let usual = (
                reference::conv(&x, &w, None, windows, 1),
                reference::conv_backward(&x, &w, &dy, windows, 1).1,
            );
            // Some taps of the weight never read a corner.
            for (oddity, place) in
                oddities.into_iter().flat_map(|oddity| [(oddity, 0), (oddity, 5)])
            {
                let mut x = x.clone();
                x[&[&[0, 5], &vec![place; size.len()][..]].concat()[..]] = oddity;
                with_rank!(size.len(), D in [1, 2, 3] => {
                    let conv = with_windows!(Conv::<D>::new(), D, case).policy(forced());
                    let output = conv.forward(client(), &placed(&x), &placed(&w), None).unwrap();
                    expect_unspoiled(&output, &reference::conv(&x, &w, None, windows, 1), &usual.0);
                    let taps = conv.backward_weight(client(), &placed(&x), &placed(&dy), kernel.try_into().unwrap());
                    expect_unspoiled(&taps.unwrap(), &reference::conv_backward(&x, &w, &dy, windows, 1).1, &usual.1);
                });
            }
        }
    });
}

#[test]
fn an_odd_gradient_spoils_no_tap_whose_input_is_zero() {
    let case = layer((16, 16), &[12, 12], &[3, 3], LAST);
    let (x, w) = (
        eighths(&case.input_shape(), 1).mapv(|value| value.max(0.0)),
        eighths(&case.weight_shape(), 2),
    );
    let taps = |dy: &Values| reference::conv_backward(&x, &w, dy, &case.windows, 1).1;
    let mut dy = eighths(&case.output_shape(), 3);
    let usual = taps(&dy);
    dy[[0, 5, 5, 5]] = 16_777_216.0;
    on_the_processor(|| {
        let conv = Conv2d::new().padding(1).policy(forced());
        let found = conv.backward_weight(client(), &placed(&x), &placed(&dy), [3, 3]);
        expect_unspoiled(&found.unwrap(), &taps(&dy), &usual);
    });
}

#[test]
fn an_infinite_weight_gives_infinities_in_its_own_channel() {
    let (x, mut w) = (eighths(&[1, 16, 40], 1) + 1.0 / 16.0, eighths(&[16, 16, 3], 2));
    let conv = |w: &Values| reference::conv(&x, w, None, &[Window::new(3, 1, 0)], 1);
    let usual = conv(&w);
    w[[3, 4, 1]] = f64::INFINITY;
    on_the_processor(|| {
        let output =
            Conv1d::new().policy(forced()).forward(client(), &placed(&x), &placed(&w), None);
        expect_unspoiled(&output.unwrap(), &conv(&w), &usual);
    });
}

#[test]
fn a_causal_stream_is_not_spoiled_by_louder_frames_that_come_later() {
    let (quiet, w) =
        (uniform(&[1, 32, 96], 1).mapv(|value| f64::from(value as f32)), eighths(&[32, 32, 7], 2));
    let window = Window { padding: (6, 0), ..Window::new(7, 1, 0) };
    let expected = reference::conv(&quiet, &w, None, &[window], 1);
    on_the_processor(|| {
        for (gain, start) in [(8.0, 41), (100.0, 42), (1e6, 43), (f64::NAN, 44)] {
            let mut signal = quiet.clone();
            signal
                .indexed_iter_mut()
                .filter(|(at, _)| at[2] >= start)
                .for_each(|(_, value)| *value *= gain);
            let (signal, conv) =
                (placed(&signal), Conv1d::new().padding([(6, 0)]).policy(forced()));
            let mut stream = conv.stream(client(), &signal, &placed(&w), None).unwrap();
            let early =
                tensor::narrow(&stream.push(&signal).unwrap().unwrap(), 2, ..start).unwrap();
            let before = Values::from_shape_fn(&[1, 32, start][..], |at| expected[at]);
            expect_unspoiled(&early, &before, &before);
        }
    });
}

#[test]
fn it_is_chosen_only_where_its_transforms_pay() {
    let variants = |image: [usize; 4], channels: usize, dtype| {
        let (image, weight) = (blank(&image, dtype), blank(&[channels, image[1], 3, 3], dtype));
        let conv = Conv2d::new().padding(1);
        let packed = conv.pack_weight(client(), &image, &weight).unwrap();
        [conv.plan(client(), &image, &weight, None).unwrap().variant(), packed.variant()]
    };
    on_one_core(|| {
        assert_eq!(variants([2, 64, 56, 56], 64, Dtype::F32), [Variant::Winograd; 2]);
        // So few positions repay the weight's transform only if it is done once.
        assert_eq!(
            variants([1, 256, 8, 8], 256, Dtype::F32),
            [Variant::Processor, Variant::Winograd]
        );
        assert_eq!(variants([2, 3, 56, 56], 64, Dtype::F32), [Variant::Processor; 2]);
        assert_eq!(variants([2, 64, 56, 56], 64, Dtype::F64), [Variant::Processor; 2]);
    });
}

#[test]
fn a_packed_weight_serves_a_single_pixel_and_a_call_with_no_workspace() {
    let (typical, conv) = (blank(&[2, 64, 56, 56], Dtype::F32), Conv2d::new().padding(1));
    on_one_core(|| {
        for (side, limit) in [(1, usize::MAX), (24, 0)] {
            let case = layer((64, 64), &[side; 2], &[3, 3], LAST);
            // The plain panels are exact on these values.
            let outcome = ConvCheck::new(Direction::Forward, Dtype::F32).run(&case, |tensors| {
                let packed = conv.pack_weight(client(), &typical, tensors.weight)?;
                assert_eq!(packed.variant(), Variant::Winograd);
                let conv = conv.policy(Policy::new().workspace_limit(limit));
                conv.forward_into(client(), tensors.input, &packed, tensors.bias, tensors.output)
            });
            outcome.unwrap();
        }
    });
}
