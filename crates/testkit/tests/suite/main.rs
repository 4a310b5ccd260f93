//! Checks of the references and of the tools that judge the kernels.

mod answers;
mod conv;
mod deform;
mod judging;
mod resize;
mod sample;
mod windows;

fn dot(left: &testkit::Values, right: &testkit::Values) -> f64 {
    assert_eq!(left.shape(), right.shape());
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}
