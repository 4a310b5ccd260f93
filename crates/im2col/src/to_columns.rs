//! im2col and unfold.

use std::{marker::PhantomData, ops::Range};

use conv_core::{
    Operand, PerAxis, Policy, Result, WindowArgs,
    internal::{Call, NEW, Target},
    tensor::TensorHandle,
};
use cubecl::prelude::Client;

use crate::{
    ColumnOrder, GemmOrder, UnfoldOrder,
    call::{BACKWARD, FORWARD, Roles, call},
    order::named,
    plan::Direction,
    problem::Problem,
};

/// Copies each window over `D` spatial axes into columns, with zeros for padding.
///
/// Use it as [`Im2col`] or [`Unfold`]. Its gradient is [`FromColumns`](crate::FromColumns).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct ToColumns<O, const D: usize> {
    args: WindowArgs<D>,
    policy: Policy,
    order: PhantomData<O>,
}

named!(
    /// `output[(n, p), (k, c)] = input[n, c, p·stride + k·dilation - before]`
    Im2col = ToColumns<GemmOrder>: Im2col1d, Im2col2d, Im2col3d
);
named!(
    /// `output[n, (c, k), p] = input[n, c, p·stride + k·dilation - before]`
    Unfold = ToColumns<UnfoldOrder>: Unfold1d, Unfold2d, Unfold3d
);

impl<O: ColumnOrder, const D: usize> ToColumns<O, D> {
    /// Windows of this size with stride 1, no padding and no dilation.
    pub fn new(kernel: impl Into<PerAxis<D>>) -> Self {
        WindowArgs::new(kernel).into()
    }

    conv_core::setters!(args: stride, padding, dilation);
    conv_core::getters!(args: get_kernel, get_stride, get_padding, get_dilation);
    conv_core::policy_setter!();

    /// The shape of the columns, or the error that this input would get.
    pub fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        self.problem(Operand::Input, input)?.columns_shape()
    }

    conv_core::call_methods! {
        forward_call(input: &TensorHandle);
        /// Turns `[N, C, *size]` into columns of the same type.
        ///
        /// A matrix is packed row by row. Unfolded columns follow the input's memory order, so those of
        /// a channels-last image have axis 1 fastest.
        ///
        /// # Errors
        ///
        /// If an argument is 0, no window fits, or the columns are too large for the device.
        forward, plan();
        /// As [`Self::forward`], overwriting columns with any strides. Gaps between rows are left alone.
        forward_into, plan_into(output);
    }

    conv_core::call_methods! {
        backward_call(grad_output: &TensorHandle);
        /// The gradient for an input whose spatial axes are `input_size`, laid out as
        /// [`FromColumns::forward`](crate::FromColumns::forward) does.
        ///
        /// # Errors
        ///
        /// If `grad_output` is not what a forward pass over such an input gives.
        backward_input, plan_backward_input(input_size: [usize; D]);
        /// As [`Self::backward_input`], overwriting every element of `grad_input`.
        backward_input_into, plan_backward_input_into(grad_input);
    }

    pub(crate) fn problem(&self, operand: Operand, image: &[usize]) -> Result<Problem> {
        Problem::of_image(O::ORDER, &self.args, self.policy, (operand, image))
    }

    pub(crate) fn problem_of_columns(
        &self,
        (source, result): Roles,
        columns: &[usize],
        size: [usize; D],
    ) -> Result<Problem> {
        Problem::of_columns(O::ORDER, &self.args, self.policy, (source, columns), (result, size))
    }

    fn forward_call<'a>(
        &self,
        client: &'a Client,
        input: &'a TensorHandle,
        output: Target<'a>,
    ) -> Result<Call<'a>> {
        let problem = self.problem(Operand::Input, input.shape())?;
        call(client, problem, Direction::Spread, FORWARD, input, output)
    }

    fn backward_call<'a>(
        &self,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        grad_input: Target<'a, [usize; D]>,
    ) -> Result<Call<'a>> {
        let (problem, grad_input) = match grad_input {
            Target::New(size) => {
                (self.problem_of_columns(BACKWARD, grad_output.shape(), size)?, NEW)
            }
            Target::Given(image) => {
                (self.problem(Operand::GradInput, image.shape())?, Target::Given(image))
            }
        };
        call(client, problem, Direction::Sum, BACKWARD, grad_output, grad_input)
    }
}

impl<const D: usize> Im2col<D> {
    conv_core::call_methods! {
        spread_rows(input: &TensorHandle, rows: Range<usize>);
        /// Some rows of [`Self::forward`]'s matrix, which need never exist as a whole.
        ///
        /// # Errors
        ///
        /// As [`Self::forward`], and if `rows` is not within the matrix.
        forward_rows, plan_rows();
        /// As [`Self::forward_rows`], overwriting a matrix with that many rows and any strides.
        forward_rows_into, plan_rows_into(output);
    }

    fn spread_rows<'a>(
        &self,
        client: &'a Client,
        input: &'a TensorHandle,
        rows: Range<usize>,
        output: Target<'a>,
    ) -> Result<Call<'a>> {
        let problem = self.problem(Operand::Input, input.shape())?.with_rows(rows)?;
        call(client, problem, Direction::Spread, FORWARD, input, output)
    }
}

impl<O: ColumnOrder, const D: usize> From<WindowArgs<D>> for ToColumns<O, D> {
    fn from(args: WindowArgs<D>) -> Self {
        Self { args, policy: Policy::new(), order: PhantomData }
    }
}

#[doc(hidden)]
impl<O: ColumnOrder, const D: usize> conv_core::internal::LinearMap for ToColumns<O, D> {
    conv_core::linear_map!(input_size);
}
