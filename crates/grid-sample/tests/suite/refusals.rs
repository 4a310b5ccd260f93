//! Bad arguments get a typed error, and leave the output alone.

use grid_sample::{
    AffineGrid2d, AffineSample2d, Error, FlowSample2d, GridSample2d, Operand, Policy, Strategy,
    Variant,
};
use testkit::{Dtype, blank, client, refusal};

/// The error for an input of `[2, 3, 4, 4]` and an output of `[2, 3, 5, 6]`.
fn error(grid: &[usize], dtype: Dtype) -> Error {
    let (input, grid) = (blank(&[2, 3, 4, 4], Dtype::F32), blank(grid, dtype));
    refusal(&[2, 3, 5, 6], |output| {
        GridSample2d::new().forward_into(client(), &input, &grid, output)
    })
}

#[test]
fn a_grid_of_the_wrong_shape() {
    let error = |grid| error(grid, Dtype::F32);
    assert_eq!(
        error(&[2, 5, 6, 3]),
        Error::Extent { operand: Operand::Grid, axis: 3, expected: 2, found: 3 }
    );
    assert_eq!(
        error(&[1, 5, 6, 2]),
        Error::Extent { operand: Operand::Grid, axis: 0, expected: 2, found: 1 }
    );
    assert_eq!(error(&[2, 30, 2]), Error::Rank { operand: Operand::Grid, expected: 4, found: 3 });
    assert_eq!(error(&[2, 0, 6, 2]), Error::EmptyAxis { operand: Operand::Grid, axis: 1 });
    assert_eq!(
        error(&[2, 6, 5, 2]),
        Error::Extent { operand: Operand::Output, axis: 2, expected: 6, found: 5 }
    );
}

#[test]
fn a_grid_of_the_wrong_type() {
    let expected = Error::Type {
        operand: Operand::Grid,
        expected: Dtype::F32.elem(),
        found: Dtype::I32.elem(),
    };
    assert_eq!(error(&[2, 5, 6, 2], Dtype::I32), expected);
}

fn extent(operand: Operand, axis: usize, expected: usize, found: usize) -> Error {
    Error::Extent { operand, axis, expected, found }
}

#[test]
fn a_flow_or_a_matrix_of_the_wrong_shape() {
    let input = [2, 3, 4, 4];
    assert_eq!(
        FlowSample2d::new().output_shape(&input, &[2, 2, 5, 6]),
        Err(extent(Operand::Flow, 3, 2, 6))
    );
    let affine = |size, theta: &[usize]| AffineSample2d::new([5, size]).output_shape(&input, theta);
    assert_eq!(affine(6, &[2, 3, 3]), Err(extent(Operand::Theta, 1, 2, 3)));
    assert_eq!(affine(6, &[1, 2, 3]), Err(extent(Operand::Theta, 0, 2, 1)));
    assert_eq!(affine(0, &[2, 2, 3]), Err(Error::EmptyAxis { operand: Operand::Output, axis: 3 }));
    assert_eq!(
        affine(usize::MAX, &[2, 2, 3]),
        Err(Error::Overflow { operand: Operand::Output, axis: 3 })
    );

    let grid = AffineGrid2d::new([5, 6]);
    assert_eq!(
        grid.output_shape(&[]),
        Err(Error::Rank { operand: Operand::Theta, expected: 3, found: 0 })
    );
    assert_eq!(grid.output_shape(&[1, 2, 2]), Err(extent(Operand::Theta, 2, 3, 2)));
    let grad_grid = blank(&[1, 6, 5, 2], Dtype::F32);
    assert_eq!(
        refusal(&[1, 2, 3], |grad_theta| grid.backward_theta_into(
            client(),
            &grad_grid,
            grad_theta
        )),
        extent(Operand::GradOutput, 1, 5, 6)
    );
}

#[test]
fn a_backward_pass_with_one_bad_operand_writes_neither_gradient() {
    let [input, grid, grad_output, grad_grid, other] =
        [[2, 3, 4, 4], [2, 5, 6, 2], [2, 3, 5, 6], [2, 5, 6, 2], [2, 3, 5, 7]]
            .map(|shape| blank(&shape, Dtype::F32));
    let error = |policy, grad_output, grad_grid| {
        refusal(&[2, 3, 4, 4], |grad_input| {
            let operation = GridSample2d::new().policy(policy);
            operation.backward_into(client(), grad_output, &input, &grid, grad_input, grad_grid)
        })
    };
    let policy = Policy::new();
    assert_eq!(error(policy, &other, &grad_grid), extent(Operand::GradOutput, 3, 6, 7));
    assert_eq!(error(policy, &grad_output, &other), extent(Operand::GradGrid, 1, 5, 3));
    assert_eq!(
        error(policy, &grad_output, &grid),
        Error::Aliased { operand: Operand::GradGrid, other: Operand::Grid }
    );
    for variant in [Variant::VectorChannels, Variant::FmaSmall] {
        let forced = error(policy.strategy(Strategy::Force(variant)), &grad_output, &grad_grid);
        assert!(matches!(forced, Error::VariantUnavailable { .. }), "{forced}");
    }
}
