//! Bad arguments get a typed error, and leave the output alone.

use conv_gemm_args::{
    Activation, Argument, Conv1d, Error, Operand, Policy, Strategy, Variant, tensor,
};
use testkit::{Dtype, blank, client, refusal};

/// The error for an input of `[1, 4, 8]` and an output of `[1, 6, 6]`.
fn error(conv: Conv1d, weight: &[usize], bias: &[usize]) -> Error {
    let [input, weight, bias] = [&[1, 4, 8], weight, bias].map(|shape| blank(shape, Dtype::F32));
    refusal(&[1, 6, 6], |output| conv.forward_into(client(), &input, &weight, Some(&bias), output))
}

#[test]
fn bad_arguments() {
    let error = |conv| error(conv, &[6, 4, 3], &[6]);
    let conv = Conv1d::new();
    assert_eq!(
        error(conv.stride(0)),
        Error::ZeroArgument { argument: Argument::Stride, spatial_axis: 0 }
    );
    assert_eq!(
        error(conv.dilation(0)),
        Error::ZeroArgument { argument: Argument::Dilation, spatial_axis: 0 }
    );
    assert_eq!(error(conv.groups(0)), Error::invalid("groups", 0, "at least 1"));
    assert_eq!(
        error(conv.groups(3)),
        Error::Groups { operand: Operand::Input, axis: 1, channels: 4, groups: 3 }
    );
    assert_eq!(
        error(conv.groups(4)),
        Error::Groups { operand: Operand::Weight, axis: 0, channels: 6, groups: 4 }
    );
    assert_eq!(error(conv.dilation(4)), Error::WindowTooLarge { axis: 2, window: 9, padded: 8 });
    assert_eq!(
        error(conv.padding(usize::MAX)),
        Error::Overflow { operand: Operand::Input, axis: 2 }
    );
}

#[test]
fn shapes_that_disagree() {
    let error = |weight, bias| error(Conv1d::new(), weight, bias);
    assert_eq!(
        error(&[6, 4], &[6]),
        Error::Rank { operand: Operand::Weight, expected: 3, found: 2 }
    );
    assert_eq!(error(&[6, 4, 0], &[6]), Error::EmptyAxis { operand: Operand::Weight, axis: 2 });
    assert_eq!(
        error(&[6, 2, 3], &[6]),
        Error::Extent { operand: Operand::Weight, axis: 1, expected: 4, found: 2 }
    );
    assert_eq!(
        error(&[6, 4, 3], &[5]),
        Error::Extent { operand: Operand::Bias, axis: 0, expected: 6, found: 5 }
    );
    assert_eq!(
        error(&[6, 4, 2], &[6]),
        Error::Extent { operand: Operand::Output, axis: 2, expected: 7, found: 6 }
    );
}

#[test]
fn types_that_disagree() {
    let [float, integer] = [Dtype::F32, Dtype::I32].map(|dtype| blank(&[1, 1, 1], dtype));
    let error = |input, weight| {
        refusal(&[1, 1, 1], |output| {
            Conv1d::new().forward_into(client(), input, weight, None, output)
        })
    };
    assert_eq!(
        error(&float, &integer),
        Error::Type { operand: Operand::Weight, expected: float.dtype, found: integer.dtype }
    );
    let conv = Conv1d::new().activation(Activation::Gelu);
    let error = conv.forward(client(), &integer, &integer, None).unwrap_err();
    assert!(matches!(error, Error::UnsupportedType { operand: Operand::Input, .. }));
}

#[test]
fn gradients_that_fit_no_forward_pass() {
    let [x, w, dy] = [[1, 4, 8], [6, 4, 3], [1, 6, 6]].map(|shape| blank(&shape, Dtype::F32));
    let extent = |operand, axis, expected, found| Error::Extent { operand, axis, expected, found };
    let conv = Conv1d::new();
    let input =
        |shape: &[usize]| refusal(shape, |dx| conv.backward_input_into(client(), &dy, &w, dx));
    assert_eq!(input(&[1, 4, 9]), extent(Operand::GradOutput, 2, 7, 6));
    assert_eq!(input(&[1, 5, 8]), extent(Operand::GradInput, 1, 4, 5));
    assert_eq!(input(&[1, 4]), Error::Rank { operand: Operand::GradInput, expected: 3, found: 2 });

    let weight = |conv: Conv1d, shape: &[usize]| {
        refusal(shape, |dw| conv.backward_weight_into(client(), &x, &dy, dw))
    };
    assert_eq!(weight(conv, &[6, 4, 2]), extent(Operand::GradOutput, 2, 7, 6));
    assert_eq!(weight(conv, &[5, 4, 3]), extent(Operand::GradWeight, 0, 6, 5));
    assert_eq!(weight(conv.groups(0), &[6, 4, 3]), Error::invalid("groups", 0, "at least 1"));
    assert_eq!(
        weight(conv.groups(4), &[6, 1, 3]),
        Error::Groups { operand: Operand::GradOutput, axis: 1, channels: 6, groups: 4 }
    );
    assert_eq!(weight(conv.activation(Activation::Relu), &[6, 4, 3]), Error::FusedActivation);

    let bias = refusal(&[5], |db| conv.backward_bias_into(client(), &dy, db));
    assert_eq!(bias, extent(Operand::GradBias, 0, 6, 5));
}

#[test]
fn a_residual_of_another_shape_or_elsewhere_in_the_output() {
    let [x, w] = [[1, 1, 4], [1, 1, 1]].map(|shape| blank(&shape, Dtype::F32));
    let call = |residual: &_, output: &_| {
        Conv1d::new().forward_with_residual_into(client(), &x, &w, None, residual, output)
    };
    assert_eq!(
        refusal(&[1, 1, 4], |output| call(&w, output)),
        Error::Extent { operand: Operand::Residual, axis: 2, expected: 4, found: 1 }
    );
    let first = |output: &_| tensor::expand(&tensor::narrow(output, 2, ..1)?, [1, 1, 4]);
    assert_eq!(
        refusal(&[1, 1, 4], |output| call(&first(output)?, output)),
        Error::Aliased { operand: Operand::Output, other: Operand::Residual }
    );
}

#[test]
fn an_output_that_is_the_input() {
    let weight = blank(&[1, 1, 1], Dtype::F32);
    let error =
        refusal(&[1, 1, 4], |both| Conv1d::new().forward_into(client(), both, &weight, None, both));
    assert_eq!(error, Error::Aliased { operand: Operand::Output, other: Operand::Input });
}

#[test]
fn a_forced_kernel_never_falls_back() {
    let error = |policy: Policy, variant| {
        error(Conv1d::new().policy(policy.strategy(Strategy::Force(variant))), &[6, 4, 3], &[6])
    };
    assert!(matches!(
        error(Policy::new(), Variant::VectorWidth),
        Error::VariantUnavailable { variant: Variant::VectorWidth, .. }
    ));
    assert!(matches!(
        error(Policy::new().workspace_limit(0), Variant::Registers),
        Error::WorkspaceLimit { allowed: 0, .. }
    ));
}
