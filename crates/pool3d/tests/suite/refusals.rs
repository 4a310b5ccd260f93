//! Bad arguments get a typed error, and leave the output alone.

use pool3d::{
    AdaptiveAvgPool1d, Argument, AvgPool1d, Error, IndexType, LpPool1d, MaxPool1d, MaxPool3d,
    MaxUnpool1d, Operand, Policy, Strategy, Variant, tensor::TensorHandle,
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

#[test]
fn a_window_that_one_byte_cannot_count() {
    let input = blank(&[1, 1, 256], Dtype::F32);
    let error = MaxPool1d::new(256).forward_with_indices(client(), &input, IndexType::Offset);
    assert_eq!(
        error.unwrap_err(),
        Error::IndexTypeTooSmall { found: IndexType::Offset.dtype(), positions: 256 }
    );
}

#[test]
fn bad_divisors_exponents_and_sizes() {
    let input = [1, 1, 4];
    assert_eq!(
        AvgPool1d::new(2).divisor(0).output_shape(&input),
        Err(Error::invalid("the divisor", 0, "at least 1"))
    );
    for p in [0.0, -1.0, f32::NEG_INFINITY, f32::NAN] {
        let error = Error::invalid("p", p, "a number above 0");
        assert_eq!(LpPool1d::new(p, 2).output_shape(&input), Err(error));
    }
    let empty = Err(Error::EmptyAxis { operand: Operand::Output, axis: 2 });
    assert_eq!(AdaptiveAvgPool1d::new(0).output_shape(&input), empty);
    assert_eq!(MaxUnpool1d::new(0).output_shape(&input), empty);
    assert_eq!(
        AdaptiveAvgPool1d::new(usize::MAX).output_shape(&[2, 1, 4]),
        Err(Error::Overflow { operand: Operand::Output, axis: 2 })
    );
}

#[test]
fn huge_arguments_are_refused_and_never_overflow() {
    let (input, huge) = (blank(&[1, 1, 4], Dtype::F32), usize::MAX / 2);
    let sliding = [
        AvgPool1d::new(huge).padding((huge, 0)),
        AvgPool1d::new(2).dilation(huge).padding((0, huge)).stride(1),
        AvgPool1d::new(1).stride(huge).padding((huge, 0)),
    ];
    for pool in sliding {
        assert!(matches!(pool.plan(client(), &input), Err(Error::DeviceLimit { .. })), "{pool:?}");
    }
    let adaptive = AdaptiveAvgPool1d::new(huge).plan(client(), &input);
    assert!(matches!(adaptive, Err(Error::DeviceLimit { .. })));
}

#[test]
fn bad_indices_to_unpool() {
    let input = blank(&[1, 1, 2], Dtype::F32);
    let error = |indices: TensorHandle| {
        refusal(&[1, 1, 4], |output| {
            MaxUnpool1d::new(4).forward_into(client(), &input, &indices, output)
        })
    };
    assert!(matches!(
        error(blank(&[1, 1, 2], Dtype::U8)),
        Error::UnsupportedType { operand: Operand::Indices, expected: "i32 or i64", .. }
    ));
    assert_eq!(
        error(blank(&[1, 2, 2], Dtype::I32)),
        Error::Extent { operand: Operand::Indices, axis: 1, expected: 1, found: 2 }
    );
}

#[test]
fn too_little_workspace() {
    let none = Policy::new().workspace_limit(0);
    let (input, pooled) = (blank(&[1, 1, 4], Dtype::F32), blank(&[1, 1, 2], Dtype::F32));
    let norms = refusal(&[1, 1, 4], |grad_input| {
        LpPool1d::new(2.0, 2).policy(none).backward_input_into(
            client(),
            &pooled,
            &input,
            grad_input,
        )
    });
    assert!(matches!(norms, Error::WorkspaceLimit { needed: 8, allowed: 0, .. }));
    let claims = refusal(&[1, 1, 4], |output| {
        let indices = blank(&[1, 1, 2], Dtype::I32);
        MaxUnpool1d::new(4).policy(none).forward_into(client(), &pooled, &indices, output)
    });
    assert!(matches!(claims, Error::WorkspaceLimit { needed: 4, allowed: 0, .. }));
}
