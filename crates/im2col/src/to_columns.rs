//! im2col and unfold.

use std::{marker::PhantomData, ops::Range};

use conv_core::{
    Operand, PerAxis, Plan, Policy, Result, WindowArgs,
    internal::{
        Call, NEW,
        Target::{self, Given},
    },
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

    /// Turns `[N, C, *size]` into columns of the same type.
    ///
    /// A matrix is packed row by row. Unfolded columns follow the input's memory order, so those of
    /// a channels-last image have axis 1 fastest.
    ///
    /// # Errors
    ///
    /// If an argument is 0, no window fits, or the columns are too large for the device.
    pub fn forward(&self, client: &Client, input: &TensorHandle) -> Result<TensorHandle> {
        self.spread(client, FORWARD, input, NEW).and_then(Call::result)
    }

    /// As [`Self::forward`], overwriting columns with any strides. Gaps between rows are left alone.
    pub fn forward_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        output: &TensorHandle,
    ) -> Result<()> {
        self.spread(client, FORWARD, input, Given(output)).and_then(Call::launch)
    }

    /// What [`Self::forward_into`] would launch.
    pub fn plan_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        output: &TensorHandle,
    ) -> Result<Plan> {
        self.spread(client, FORWARD, input, Given(output)).map(Call::plan)
    }

    /// The gradient for an input whose spatial axes are `input_size`, laid out as
    /// [`FromColumns::forward`](crate::FromColumns::forward) does.
    ///
    /// # Errors
    ///
    /// If `grad_output` is not what a forward pass over such an input gives.
    pub fn backward_input(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        input_size: [usize; D],
    ) -> Result<TensorHandle> {
        self.sum(client, BACKWARD, grad_output, input_size, NEW).and_then(Call::result)
    }

    /// As [`Self::backward_input`], overwriting every element of `grad_input`.
    pub fn backward_input_into(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        grad_input: &TensorHandle,
    ) -> Result<()> {
        let problem = self.problem(Operand::GradInput, grad_input.shape())?;
        call(client, problem, Direction::Sum, BACKWARD, grad_output, Given(grad_input))
            .and_then(Call::launch)
    }

    /// What [`Self::backward_input_into`] would launch.
    pub fn plan_backward_input_into(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        grad_input: &TensorHandle,
    ) -> Result<Plan> {
        let problem = self.problem(Operand::GradInput, grad_input.shape())?;
        call(client, problem, Direction::Sum, BACKWARD, grad_output, Given(grad_input))
            .map(Call::plan)
    }

    /// What [`Self::forward`] would launch. It allocates and runs nothing.
    pub fn plan(&self, client: &Client, input: &TensorHandle) -> Result<Plan> {
        self.spread(client, FORWARD, input, NEW).map(Call::plan)
    }

    /// What [`Self::backward_input`] would launch. It allocates and runs nothing.
    pub fn plan_backward_input(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        input_size: [usize; D],
    ) -> Result<Plan> {
        self.sum(client, BACKWARD, grad_output, input_size, NEW).map(Call::plan)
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

    fn spread<'a>(
        &self,
        client: &'a Client,
        roles: Roles,
        image: &'a TensorHandle,
        columns: Target<'a>,
    ) -> Result<Call<'a>> {
        let problem = self.problem(roles.0, image.shape())?;
        call(client, problem, Direction::Spread, roles, image, columns)
    }

    pub(crate) fn sum<'a>(
        &self,
        client: &'a Client,
        roles: Roles,
        columns: &'a TensorHandle,
        size: [usize; D],
        image: Target<'a>,
    ) -> Result<Call<'a>> {
        let problem = self.problem_of_columns(roles, columns.shape(), size)?;
        call(client, problem, Direction::Sum, roles, columns, image)
    }
}

impl<const D: usize> Im2col<D> {
    /// Some rows of [`Self::forward`]'s matrix, which need never exist as a whole.
    ///
    /// # Errors
    ///
    /// As [`Self::forward`], and if `rows` is not within the matrix.
    pub fn forward_rows(
        &self,
        client: &Client,
        input: &TensorHandle,
        rows: Range<usize>,
    ) -> Result<TensorHandle> {
        self.spread_rows(client, input, rows, NEW).and_then(Call::result)
    }

    /// What [`Self::forward_rows`] would launch.
    pub fn plan_rows(
        &self,
        client: &Client,
        input: &TensorHandle,
        rows: Range<usize>,
    ) -> Result<Plan> {
        self.spread_rows(client, input, rows, NEW).map(Call::plan)
    }

    /// As [`Self::forward_rows`], overwriting a matrix with that many rows and any strides.
    pub fn forward_rows_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        rows: Range<usize>,
        output: &TensorHandle,
    ) -> Result<()> {
        self.spread_rows(client, input, rows, Given(output)).and_then(Call::launch)
    }

    /// What [`Self::forward_rows_into`] would launch.
    pub fn plan_rows_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        rows: Range<usize>,
        output: &TensorHandle,
    ) -> Result<Plan> {
        self.spread_rows(client, input, rows, Given(output)).map(Call::plan)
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
