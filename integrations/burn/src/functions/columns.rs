//! Windows as columns, and back.

use burn::tensor::Tensor;
use conv_core::{Operand, Result};
use im2col::{Col2im, Fold, Im2col, Unfold};

use super::request::Request;
use crate::operator::Linear;

function! {
    /// The windows of `[N, C, *size]` as `[N, C·taps, positions]`.
    fn unfold, try_unfold(input: Tensor<R>, operation: Unfold<D>) -> Tensor<3> |name| {
        Request::new(name, Operand::Input, input).run(Linear(operation))
    }
}

function! {
    /// Sums the columns of [`unfold`] into `[N, C, *size]`.
    fn fold, try_fold(input: Tensor<3>, operation: Fold<D>) -> Tensor<R> |name| {
        Request::new(name, Operand::Input, input).run(Linear(operation))
    }
}

function! {
    /// The windows of `[N, C, *size]` as a matrix of `[N·positions, taps·C]`.
    fn im2col, try_im2col(input: Tensor<R>, operation: Im2col<D>) -> Tensor<2> |name| {
        Request::new(name, Operand::Input, input).run(Linear(operation))
    }
}

function! {
    /// Sums the matrix of [`im2col()`] into `[N, C, *size]`.
    fn col2im, try_col2im(input: Tensor<2>, operation: Col2im<D>) -> Tensor<R> |name| {
        Request::new(name, Operand::Input, input).run(Linear(operation))
    }
}
