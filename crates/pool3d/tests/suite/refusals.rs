//! Bad arguments get a typed error, and leave the output alone.

use pool3d::{
    Argument, Error, IndexType, MaxPool1d, MaxPool3d, Operand, Policy, Strategy, Variant,
    tensor::TensorHandle,
};
use testkit::{Dtype, blank, client, refusal};

#[test]
fn bad_windows() {
    let input = blank(&[1, 1, 4, 4, 3], Dtype::F32);
    let error = |pool: MaxPool3d| {
        refusal(&[1, 1, 2, 2, 1], |output| pool.forward_into(client(), &input, output))
    };
    assert_eq!(
        error(MaxPool3d::new([2, 0, 2])),
        Error::ZeroArgument { argument: Argument::Kernel, spatial_axis: 1 }
    );
    assert_eq!(error(MaxPool3d::new(4)), Error::WindowTooLarge { axis: 4, window: 4, padded: 3 });
    assert_eq!(
        error(MaxPool3d::new(2).ceil_mode(true)),
        Error::Extent { operand: Operand::Output, axis: 4, expected: 2, found: 1 }
    );

    let forced =
        MaxPool3d::new(2).policy(Policy::new().strategy(Strategy::Force(Variant::VectorChannels)));
    assert!(matches!(
        error(forced),
        Error::VariantUnavailable { variant: Variant::VectorChannels, .. }
    ));
}

#[test]
fn bad_indices_leave_the_output_alone() {
    let input = blank(&[1, 1, 4], Dtype::F32);
    let error = |indices: TensorHandle| {
        refusal(&[1, 1, 2], |output| {
            MaxPool1d::new(2).forward_with_indices_into(client(), &input, output, &indices)
        })
    };
    assert!(matches!(
        error(blank(&[1, 1, 2], Dtype::F32)),
        Error::UnsupportedType { operand: Operand::Indices, .. }
    ));
    assert_eq!(
        error(blank(&[1, 1, 3], Dtype::I32)),
        Error::Extent { operand: Operand::Indices, axis: 2, expected: 2, found: 3 }
    );
}

#[test]
fn a_volume_that_i32_cannot_count() {
    let one = blank(&[1], Dtype::F32);
    let input = TensorHandle::new(one.handle, [1, 1, 2048, 2048, 513], [0; 5], one.dtype);
    let error = MaxPool3d::new(1)
        .stride(512)
        .forward_with_indices(client(), &input, IndexType::I32)
        .unwrap_err();
    assert_eq!(
        error,
        Error::IndexTypeTooSmall { found: IndexType::I32.dtype(), positions: 2048 * 2048 * 513 }
    );
}

#[test]
fn a_gradient_of_the_wrong_shape() {
    let (grad_output, indices) = (blank(&[1, 1, 3], Dtype::F32), blank(&[1, 1, 2], Dtype::I32));
    let error = refusal(&[1, 1, 4], |grad_input| {
        MaxPool1d::new(2).backward_input_into(client(), &grad_output, &indices, grad_input)
    });
    assert_eq!(
        error,
        Error::Extent { operand: Operand::GradOutput, axis: 2, expected: 2, found: 3 }
    );
}
