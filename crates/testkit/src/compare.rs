//! Judging a result against its reference.

use ndarray::Dimension;

use crate::{Dtype, Values};

/// Why a check failed.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Requires each value to be within one rounding to `dtype`, plus `absolute`, of the reference.
///
/// NaN and the infinities must match exactly.
pub fn compare(
    expected: &Values,
    found: &Values,
    dtype: Dtype,
    absolute: f64,
) -> Result<(), Failure> {
    if expected.shape() != found.shape() {
        return Err(
            format!("the shape is {:?}; expected {:?}", found.shape(), expected.shape()).into()
        );
    }
    for ((index, &expected), &found) in expected.indexed_iter().zip(found) {
        let same = expected == found || expected.is_nan() && found.is_nan();
        let close = expected.is_finite()
            && (expected - found).abs() <= absolute + dtype.rounding() * expected.abs();
        if !same && !close {
            return Err(
                format!("element {:?} is {found}; expected {expected}", index.slice()).into()
            );
        }
    }
    Ok(())
}
