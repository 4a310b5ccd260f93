//! col2im and fold.

use std::ops::Range;

use conv_core::{
    Operand, PerAxis, Policy, Result,
    internal::{
        Call,
        Target::{self, Given},
        expect_image, expect_shape,
    },
    tensor::TensorHandle,
};
use cubecl::prelude::Client;

use crate::{
    ColumnOrder, GemmOrder, ToColumns, UnfoldOrder,
    call::{BACKWARD, FORWARD, call},
    order::named,
    plan::Direction,
    problem::Problem,
};

/// Adds columns back into an image with `D` spatial axes. Overlaps add up, and gaps are 0.
///
/// Use it as [`Col2im`] or [`Fold`]. It is the adjoint of [`ToColumns`], and so its gradient.
/// 16-bit floats are summed in f32, and integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct FromColumns<O, const D: usize> {
    output_size: [usize; D],
    adjoint: ToColumns<O, D>,
}

named!(
    /// The adjoint of [`Im2col`](crate::Im2col): from `[N·positions, taps·C]` to `[N, C, *size]`.
    Col2im = FromColumns<GemmOrder>: Col2im1d, Col2im2d, Col2im3d
);
named!(
    /// The adjoint of [`Unfold`](crate::Unfold): from `[N, C·taps, positions]` to `[N, C, *size]`.
    Fold = FromColumns<UnfoldOrder>: Fold1d, Fold2d, Fold3d
);

impl<O: ColumnOrder, const D: usize> FromColumns<O, D> {
    /// For an image with these extents, and windows with stride 1, no padding and no dilation.
    pub fn new(output_size: impl Into<PerAxis<D>>, kernel: impl Into<PerAxis<D>>) -> Self {
        Self { output_size: output_size.into().into(), adjoint: ToColumns::new(kernel) }
    }

    conv_core::setters!(adjoint: stride, padding, dilation);
    conv_core::getters!(adjoint: get_kernel, get_stride, get_padding, get_dilation, get_policy);
    conv_core::getters!(get_output_size = output_size);

    /// Sets how the operation may be computed.
    pub fn policy(self, policy: Policy) -> Self {
        Self { adjoint: self.adjoint.policy(policy), ..self }
    }

    /// The shape of the image, or the error that these columns would get.
    pub fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        Ok(self.adjoint.problem_of_columns(FORWARD, input, self.output_size)?.image)
    }

    conv_core::call_methods! {
        forward_call(input: &TensorHandle);
        /// Sums columns into an image of the same type.
        ///
        /// A matrix has its channels fastest, so its image is channels-last. A fold follows its input's
        /// memory order.
        ///
        /// # Errors
        ///
        /// If an argument is 0, no window fits, or the columns are not those of whole images.
        forward, plan();
        /// As [`Self::forward`], overwriting every element of an image with any strides.
        forward_into, plan_into(output);
    }

    conv_core::call_methods! {
        backward_call(grad_output: &TensorHandle);
        /// The gradient for the columns, laid out as [`ToColumns::forward`] does.
        ///
        /// # Errors
        ///
        /// If `grad_output` is not an image with this operation's extents.
        backward_input, plan_backward_input();
        /// As [`Self::backward_input`], overwriting `grad_input`.
        backward_input_into, plan_backward_input_into(grad_input);
    }

    fn forward_call<'a>(
        &self,
        client: &'a Client,
        input: &'a TensorHandle,
        output: Target<'a>,
    ) -> Result<Call<'a>> {
        let problem = self.adjoint.problem_of_columns(FORWARD, input.shape(), self.output_size)?;
        call(client, problem, Direction::Sum, FORWARD, input, output)
    }

    fn backward_call<'a>(
        &self,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        grad_input: Target<'a>,
    ) -> Result<Call<'a>> {
        let problem = self.problem_of_image(Operand::GradOutput, grad_output.shape())?;
        call(client, problem, Direction::Spread, BACKWARD, grad_output, grad_input)
    }

    fn problem_of_image(&self, operand: Operand, image: &[usize]) -> Result<Problem> {
        expect_image(operand, image, D)?;
        expect_shape(operand, &[&image[..2], &self.output_size].concat(), image)?;
        self.adjoint.problem(operand, image)
    }
}

impl<const D: usize> Col2im<D> {
    /// Adds some rows of a matrix, which need never exist as a whole, to what `output` holds.
    ///
    /// Adding every row to zeros gives [`Self::forward`]'s image, except that each call rounds.
    ///
    /// # Errors
    ///
    /// If `rows` is not within the matrix of `output`, or `input` does not have that many.
    pub fn add_rows_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        rows: Range<usize>,
        output: &TensorHandle,
    ) -> Result<()> {
        self.add_rows(client, input, rows, output)?.launch()
    }

    fn add_rows<'a>(
        &self,
        client: &'a Client,
        input: &'a TensorHandle,
        rows: Range<usize>,
        output: &'a TensorHandle,
    ) -> Result<Call<'a>> {
        let problem = self.problem_of_image(Operand::Output, output.shape())?.with_rows(rows)?;
        call(client, problem, Direction::Add, FORWARD, input, Given(output))
    }
}

#[doc(hidden)]
impl<O: ColumnOrder, const D: usize> conv_core::internal::LinearMap for FromColumns<O, D> {
    conv_core::linear_map!();
}
