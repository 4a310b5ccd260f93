//! Output sizes against counting, and at the ends of `usize`.

use conv_core::{ConvArgs, ConvTransposeArgs, Error, Operand, Padding, WindowArgs};
use proptest::prelude::*;
use testkit::{Window, check_random};

fn sizes() -> impl Iterator<Item = (Window, usize)> {
    Window::all(5, 5, 4, 3).flat_map(|window| (1..=9).map(move |size| (window, size)))
}

/// The last extent, with 0 for a refusal.
fn length(shape: conv_core::Result<Vec<usize>>) -> usize {
    shape.map_or(0, |shape| shape[2])
}

#[test]
fn window_counts_match_sliding() {
    for (window, size) in sizes() {
        for ceil_mode in [false, true] {
            let args = WindowArgs::<1>::new(window.kernel)
                .stride(window.stride)
                .padding(window.padding)
                .dilation(window.dilation);
            assert_eq!(
                length(args.ceil_mode(ceil_mode).output_shape(&[1, 1, size])),
                window.count(size, ceil_mode),
                "{window:?} {size}"
            );
        }
    }
}

#[test]
fn a_transposed_length_convolves_back_to_its_input() {
    for (window, size) in sizes() {
        for extra in 0..window.stride {
            let args = ConvTransposeArgs::<1>::new()
                .stride(window.stride)
                .padding(window.padding)
                .dilation(window.dilation);
            let spread = length(
                args.output_padding(extra).output_shape(&[1, 1, size], &[1, 1, window.kernel]),
            );
            assert_eq!(spread, window.spread(size, extra), "{window:?} {size}");
            assert!(spread == 0 || window.count(spread, false) == size, "{window:?} {size}");
        }
    }
}

#[test]
fn same_padding_divides_or_multiplies_by_the_stride() {
    for (window, size) in sizes() {
        let (input, weight) = ([1, 1, size], [1, 1, window.kernel]);
        let conv = ConvArgs::<1>::new()
            .stride(window.stride)
            .dilation(window.dilation)
            .padding(Padding::Same);
        assert_eq!(length(conv.output_shape(&input, &weight)), size.div_ceil(window.stride));
        let transposed = ConvTransposeArgs::<1>::new()
            .stride(window.stride)
            .dilation(window.dilation)
            .padding(Padding::Same);
        assert_eq!(length(transposed.output_shape(&input, &weight)), size * window.stride);
    }
}

#[test]
fn extreme_arguments_give_the_exact_size_or_an_error() {
    let extreme = prop::sample::select(vec![
        0,
        1,
        2,
        3,
        1 << 31,
        1 << 32,
        usize::MAX / 2,
        usize::MAX - 1,
        usize::MAX,
    ]);
    check_random("extremes", 20_000, prop::array::uniform7(extreme), |&values| {
        let [size, kernel, stride, before, after, dilation, extra] = values;
        let [n, k, s, b, a, d, e] = values.map(|value| value as u128);
        let (input, weight) = ([1, 1, size], [1, 1, kernel]);
        let conv = ConvArgs::<1>::new().stride(stride).padding((before, after)).dilation(dilation);
        if let Ok(shape) = conv.output_shape(&input, &weight) {
            assert_eq!(shape[2] as u128, (n + b + a - d * (k - 1) - 1) / s + 1);
        }
        let transposed = ConvTransposeArgs::<1>::new()
            .stride(stride)
            .padding((before, after))
            .dilation(dilation);
        if let Ok(shape) = transposed.output_padding(extra).output_shape(&input, &weight) {
            assert_eq!(shape[2] as u128, (n - 1) * s + d * (k - 1) + 1 + e - b - a);
        }
        let window =
            WindowArgs::<1>::new(kernel).stride(stride).padding((before, after)).dilation(dilation);
        if let Ok(shape) = window.ceil_mode(true).output_shape(&input) {
            let count = (n + b + a + s - 1 - d * (k - 1) - 1) / s + 1;
            assert_eq!(shape[2] as u128, count - u128::from((count - 1) * s >= n + b));
        }
        Ok(())
    });
}

#[test]
fn an_empty_batch_does_not_hide_an_overflow() {
    let error = WindowArgs::<2>::new(1).output_shape(&[0, 2, usize::MAX / 2, 4]).unwrap_err();
    assert_eq!(error, Error::Overflow { operand: Operand::Input, axis: 3 });
}

#[test]
fn a_message_names_the_operand_the_axis_and_both_sizes() {
    let error = ConvArgs::<2>::new().output_shape(&[1, 4, 8, 8], &[2, 3, 3, 3]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "weight axis 1 is 3 long, but input axis 1, the channels, gives each group 4"
    );
}
