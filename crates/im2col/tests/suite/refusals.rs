//! Bad arguments get a typed error, and leave the output alone.

use im2col::{Error, Im2col1d, Operand, Policy, Strategy, Variant, tensor::TensorHandle};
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
        Im2col1d::new(1).policy(Policy::new().strategy(Strategy::Force(Variant::VectorWidth)));
    let error = refusal(&[8, 1], |output| {
        forced.forward_into(client(), &blank(&[1, 1, 8], Dtype::F32), output)
    });
    assert!(matches!(error, Error::VariantUnavailable { variant: Variant::VectorWidth, .. }));
}
