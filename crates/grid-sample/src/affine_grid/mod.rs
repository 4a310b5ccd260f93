//! The affine grid operation.

mod kernels;

use conv_core::{
    Operand, PerAxis, Policy, Result, Variant,
    internal::{
        Call, Layout, Operands, Schedule, Target, expect_float, expect_image, expect_rank,
        expect_shape, not_offered,
    },
    tensor::{MemoryOrder, TensorHandle},
};
use cubecl::prelude::Client;

use crate::points::{coordinates_as_channels, spatial_rank};

/// The grid of an affine map: `grid[n, p] = theta[n] · (x, y, …, 1)`, at `p`'s normalised coordinates.
///
/// On an axis of size 1 that coordinate is 0. To sample by the grid and keep nothing else of it,
/// use [`AffineSample`](crate::AffineSample).
///
/// ```
/// use grid_sample::{AffineGrid2d, cubecl, tensor};
///
/// let client = cubecl::Device::default().client();
/// let shift = tensor::upload(&client, [1, 2, 3], &[1.0f32, 0.0, 0.25, 0.0, 1.0, 0.0])?;
///
/// let grid = AffineGrid2d::new([1, 2]).forward(&client, &shift)?;
/// assert_eq!(tensor::download::<f32>(&client, &grid)?, [-0.25, 0.0, 0.75, 0.0]);
/// # Ok::<(), grid_sample::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct AffineGrid<const D: usize> {
    size: [usize; D],
    align_corners: bool,
    policy: Policy,
}

/// A grid of `[N, H, W, 2]`.
pub type AffineGrid2d = AffineGrid<2>;
/// A grid of `[N, D, H, W, 3]`.
pub type AffineGrid3d = AffineGrid<3>;

impl<const D: usize> AffineGrid<D> {
    /// For an output with these spatial axes, whose outer edges lie at -1 and 1.
    pub fn new(output_size: impl Into<PerAxis<D>>) -> Self {
        Self { size: output_size.into().into(), align_corners: false, policy: Policy::new() }
    }

    /// Puts -1 and 1 on the corner pixels' centres, not their outer edges.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }

    conv_core::getters!(get_output_size = size, get_align_corners = align_corners);
    conv_core::policy_setter!();

    /// `[N, *output_size, D]`, or the error that this `theta` would get.
    pub fn output_shape(&self, theta: &[usize]) -> Result<Vec<usize>> {
        expect_rank(Operand::Theta, 3, theta)?;
        expect_shape(Operand::Theta, &[theta[0], D, D + 1], theta)?;
        self.grid_shape(theta[0])
    }

    conv_core::call_methods! {
        forward_call(theta: &TensorHandle);
        /// The packed grid of a `theta` of `[N, D, D + 1]`, in its type.
        ///
        /// # Errors
        ///
        /// If `theta` has another shape, or if the grid has an empty axis or does not fit the device.
        forward, plan();
        /// As [`Self::forward`], overwriting `output`, which may share no memory with `theta`.
        forward_into, plan_into(output);
    }

    conv_core::call_methods! {
        backward_call(grad_output: &TensorHandle);
        /// The gradient for `theta`, with the same bits on every run.
        ///
        /// # Errors
        ///
        /// If `grad_output` is not shaped as a grid of this size, or the policy allows no workspace.
        backward_theta, plan_backward_theta();
        /// As [`Self::backward_theta`], overwriting `grad_theta`.
        backward_theta_into, plan_backward_theta_into(grad_theta);
    }

    fn grid_shape(&self, batch: usize) -> Result<Vec<usize>> {
        let shape = [&[batch], &self.size[..], &[D]].concat();
        expect_image(Operand::Output, &shape, spatial_rank::<D>()).map(|()| shape)
    }

    fn forward_call<'a>(
        &self,
        client: &'a Client,
        theta: &'a TensorHandle,
        output: Target<'a>,
    ) -> Result<Call<'a>> {
        let shape = self.output_shape(theta.shape())?;
        self.call(
            client,
            (Operand::Theta, theta),
            (Operand::Output, output, &shape),
            |schedule, theta, grid| {
                kernels::forward(
                    schedule,
                    self.align_corners,
                    theta,
                    coordinates_as_channels(grid, D),
                )
            },
        )
    }

    fn backward_call<'a>(
        &self,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        grad_theta: Target<'a>,
    ) -> Result<Call<'a>> {
        expect_rank(Operand::GradOutput, D + 2, grad_output.shape())?;
        let batch = grad_output.shape()[0];
        expect_shape(Operand::GradOutput, &self.grid_shape(batch)?, grad_output.shape())?;
        let written = (Operand::GradTheta, grad_theta, &[batch, D, D + 1][..]);
        self.call(client, (Operand::GradOutput, grad_output), written, |schedule, grid, theta| {
            kernels::backward(schedule, self.align_corners, coordinates_as_channels(grid, D), theta)
        })
    }

    /// Checks the tensor that a call reads and the one that it writes, and hands both to `plan`.
    fn call<'a>(
        &self,
        client: &'a Client,
        (operand, tensor): (Operand, &'a TensorHandle),
        (result, target, shape): (Operand, Target<'a>, &[usize]),
        plan: impl Fn(&mut Schedule, Layout, Layout) -> Result<()>,
    ) -> Result<Call<'a>> {
        expect_float(operand, tensor.dtype)?;
        let mut operands = Operands::new(client);
        let read = operands.input(operand, tensor)?;
        let written =
            operands.output(result, target, shape, tensor.dtype, MemoryOrder::default())?;
        operands.schedule(self.policy, |schedule| {
            schedule.choose(&[Variant::Scalar], |schedule| match schedule.variant {
                Variant::Scalar => plan(schedule, read, written),
                variant => not_offered(variant),
            })
        })
    }
}
