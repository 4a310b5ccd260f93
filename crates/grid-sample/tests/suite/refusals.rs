//! Bad arguments get a typed error, and leave the output alone.

use grid_sample::{Error, GridSample2d, Operand};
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
