//! The convolutions' references against each other, and against PyTorch.

use testkit::{
    Dtype, Values,
    cases::{ConvCase, ConvKind, ImageCase, Layouts},
    check_random, compare, eighths, reference,
};

use crate::{answers, dot};

fn weight(case: &ImageCase, outs: usize, group_ins: usize) -> Values {
    let kernel = case.windows.iter().map(|window| window.kernel);
    eighths(&[outs, group_ins].into_iter().chain(kernel).collect::<Vec<_>>(), 1)
}

#[test]
fn transposed_convolution_is_the_adjoint_of_convolution() {
    check_random("adjoint", 200, ImageCase::strategy(Layouts::Any), |case| {
        let groups = 2 - case.shape[1] % 2;
        let (x, w) =
            (eighths(&case.shape, case.seed), weight(case, 2 * groups, case.shape[1] / groups));
        let y = reference::conv(&x, &w, None, &case.windows, groups);
        let gradient = eighths(y.shape(), 2);
        let unused_tail = |(window, size): (&testkit::Window, &usize)| {
            (size + window.padding.0 + window.padding.1 - 1 - (window.kernel - 1) * window.dilation)
                % window.stride
        };
        let tails: Vec<usize> =
            case.windows.iter().zip(&case.shape[2..]).map(unused_tail).collect();
        let back = reference::conv_transpose(&gradient, &w, None, &case.windows, &tails, groups);
        assert_eq!(dot(&y, &gradient), dot(&x, &back));
        Ok(())
    });
}

#[test]
fn convolution_is_im2col_times_the_weight() {
    check_random("im2col", 200, ImageCase::strategy(Layouts::Any), |case| {
        let (x, w) = (eighths(&case.shape, case.seed), weight(case, 1, case.shape[1]));
        let y = reference::conv(&x, &w, None, &case.windows, 1);
        let channels_last: Vec<usize> = (2..w.ndim()).chain([0, 1]).collect();
        let w = w.permuted_axes(channels_last);
        let matrix = reference::im2col(&x, &case.windows);
        let products =
            matrix.outer_iter().map(|row| row.iter().zip(&w).map(|(x, w)| x * w).sum()).collect();
        compare(&y, &Values::from_shape_vec(y.shape(), products)?, Dtype::I64, 0.0)
    });
}

#[test]
fn the_gradients_are_adjoint_to_the_forward_pass() {
    for kind in [ConvKind::Plain, ConvKind::Transposed] {
        check_random("gradients", 60, ConvCase::strategy(kind), |case| {
            let (x, w) = (eighths(&case.input_shape(), 1), eighths(&case.weight_shape(), 2));
            let (gradient, windows, groups) =
                (eighths(&case.output_shape(), 3), &case.windows, case.groups);
            let (y, (dx, dw)) = match kind {
                ConvKind::Plain => (
                    reference::conv(&x, &w, None, windows, groups),
                    reference::conv_backward(&x, &w, &gradient, windows, groups),
                ),
                ConvKind::Transposed => (
                    reference::conv_transpose(&x, &w, None, windows, &case.output_padding, groups),
                    reference::conv_transpose_backward(&x, &w, &gradient, windows, groups),
                ),
            };
            assert_eq!([dot(&x, &dx), dot(&w, &dw)], [dot(&y, &gradient); 2]);
            Ok(())
        });
    }
}

#[test]
fn both_agree_with_pytorch() {
    for case in answers::cases(include_str!("../answers/conv.json"), 2) {
        let [x, w, b] = ["input", "weight", "bias"].map(|role| case.tensor(role));
        let (windows, groups) = (case.windows(), case.option("groups"));
        let output = if case.op == "conv" {
            reference::conv(&x, &w, Some(&b), &windows, groups)
        } else {
            let output_padding: Vec<usize> = case.option("output_padding");
            reference::conv_transpose(&x, &w, Some(&b), &windows, &output_padding, groups)
        };
        case.expect("output", &output);

        let gradient = case.tensor("grad_output");
        let backward = if case.op == "conv" {
            reference::conv_backward
        } else {
            reference::conv_transpose_backward
        };
        let (dx, dw) = backward(&x, &w, &gradient, &windows, groups);
        case.expect("grad_input", &dx);
        case.expect("grad_weight", &dw);
        case.expect("grad_bias", &reference::bias_backward(&gradient));
    }
}
