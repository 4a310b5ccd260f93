//! Bad arguments get a typed error, and leave the output alone.

use im2col::{
    Col2im1d, Error, Fold1d, Im2col1d, Operand, Policy, Strategy, Variant, tensor::TensorHandle,
};
use testkit::{Dtype, blank, client, refusal};

#[test]
fn a_matrix_of_the_wrong_shape() {
    let input = blank(&[2, 3, 5], Dtype::F32);
    let error =
        |shape| refusal(shape, |output| Im2col1d::new(2).forward_into(client(), &input, output));
    assert_eq!(
        error(&[8, 5]),
        Error::Extent { operand: Operand::Output, axis: 1, expected: 6, found: 5 }
    );
    assert_eq!(error(&[2, 4, 6]), Error::Rank { operand: Operand::Output, expected: 2, found: 3 });
}

#[test]
fn a_row_pitch_shorter_than_a_row() {
    let input = blank(&[2, 3, 5], Dtype::F32);
    let error = refusal(&[8, 6], |output| {
        let overlapping = TensorHandle::new(output.handle.clone(), [8, 6], [5, 1], output.dtype);
        Im2col1d::new(2).forward_into(client(), &input, &overlapping)
    });
    assert_eq!(
        error,
        Error::SelfOverlap { operand: Operand::Output, axis: 0, expected: 6, found: 5 }
    );
}

#[test]
fn a_matrix_whose_size_overflows() {
    let half = 1 << (usize::BITS / 2);
    let error = Im2col1d::new(half).padding(half).output_shape(&[1, 1, 1]).unwrap_err();
    assert_eq!(error, Error::Overflow { operand: Operand::Output, axis: 1 });
}

#[test]
fn a_kernel_of_another_operation() {
    let forced =
        Im2col1d::new(1).policy(Policy::new().strategy(Strategy::Force(Variant::Unrolled)));
    let error = refusal(&[8, 1], |output| {
        forced.forward_into(client(), &blank(&[1, 1, 8], Dtype::F32), output)
    });
    assert!(matches!(error, Error::VariantUnavailable { variant: Variant::Unrolled, .. }));
}

#[test]
fn columns_that_are_not_those_of_whole_images() {
    let (operand, col2im, fold) = (Operand::Input, Col2im1d::new(5, 2), Fold1d::new(5, 2));
    let ragged = |axis, factor, found| Err(Error::NotAMultiple { operand, axis, factor, found });
    assert_eq!(col2im.output_shape(&[7, 6]), ragged(0, 4, 7));
    assert_eq!(col2im.output_shape(&[8, 5]), ragged(1, 2, 5));
    assert_eq!(fold.output_shape(&[1, 0, 4]), Err(Error::EmptyAxis { operand, axis: 1 }));
    assert_eq!(fold.output_shape(&[8, 6]), Err(Error::Rank { operand, expected: 3, found: 2 }));
    assert_eq!(
        fold.output_shape(&[1, 6, 3]),
        Err(Error::Extent { operand, axis: 2, expected: 4, found: 3 })
    );
}

#[test]
fn a_gradient_of_another_size() {
    let gradient = blank(&[1, 1, 4], Dtype::F32);
    let error = refusal(&[1, 2, 3], |grad_input| {
        Fold1d::new(5, 2).backward_input_into(client(), &gradient, grad_input)
    });
    assert_eq!(
        error,
        Error::Extent { operand: Operand::GradOutput, axis: 2, expected: 5, found: 4 }
    );
}

#[test]
fn rows_outside_the_matrix() {
    let (image, matrix) = (blank(&[2, 3, 5], Dtype::F32), blank(&[2, 6], Dtype::F32));
    for (start, end) in [(7, 9), (4, 2)] {
        let error = refusal(&[2, 6], |output| {
            Im2col1d::new(2).forward_rows_into(client(), &image, start..end, output)
        });
        assert_eq!(error, Error::AxisRange { axis: 0, start, end, extent: 8 });
    }
    let error = refusal(&[2, 3, 5], |output| {
        Col2im1d::new(5, 2).add_rows_into(client(), &matrix, 1..4, output)
    });
    assert_eq!(error, Error::Extent { operand: Operand::Input, axis: 0, expected: 3, found: 2 });
}
