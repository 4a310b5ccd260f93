//! The affine grid operation.

mod kernels;

use conv_core::{
    Operand, PerAxis, Plan, Policy, Result, Variant,
    internal::{
        Operands, choose, expect_float, expect_image, expect_rank, expect_shape, not_offered,
        workspace_allowance,
    },
    tensor::{MemoryOrder, TensorHandle},
};
use cubecl::prelude::Client;

use crate::{
    points::spatial_rank,
    schedule::{Call, Schedule},
    view::View,
};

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

    conv_core::policy_setter!();

    /// `[N, *output_size, D]`, or the error that this `theta` would get.
    pub fn output_shape(&self, theta: &[usize]) -> Result<Vec<usize>> {
        expect_rank(Operand::Theta, 3, theta)?;
        expect_shape(Operand::Theta, &[theta[0], D, D + 1], theta)?;
        self.grid_shape(theta[0])
    }

    /// The packed grid of a `theta` of `[N, D, D + 1]`, in its type.
    ///
    /// # Errors
    ///
    /// If `theta` has another shape, or if the grid has an empty axis or does not fit the device.
    pub fn forward(&self, client: &Client, theta: &TensorHandle) -> Result<TensorHandle> {
        let [grid] = self.forward_call(client, theta, None)?.launch();
        Ok(grid)
    }

    /// As [`Self::forward`], overwriting `output`, which may share no memory with `theta`.
    pub fn forward_into(
        &self,
        client: &Client,
        theta: &TensorHandle,
        output: &TensorHandle,
    ) -> Result<()> {
        self.forward_call(client, theta, Some(output))?.launch::<0>();
        Ok(())
    }

    /// The gradient for `theta`, with the same bits on every run.
    ///
    /// # Errors
    ///
    /// If `grad_output` is not shaped as a grid of this size, or the policy allows no workspace.
    pub fn backward_theta(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
    ) -> Result<TensorHandle> {
        let [grad_theta] = self.backward_call(client, grad_output, None)?.launch();
        Ok(grad_theta)
    }

    /// As [`Self::backward_theta`], overwriting `grad_theta`.
    pub fn backward_theta_into(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        grad_theta: &TensorHandle,
    ) -> Result<()> {
        self.backward_call(client, grad_output, Some(grad_theta))?.launch::<0>();
        Ok(())
    }

    /// What [`Self::forward`] would launch. It allocates and runs nothing.
    pub fn plan(&self, client: &Client, theta: &TensorHandle) -> Result<Plan> {
        Ok(self.forward_call(client, theta, None)?.plan())
    }

    /// What [`Self::backward_theta`] would launch.
    pub fn plan_backward_theta(&self, client: &Client, grad_output: &TensorHandle) -> Result<Plan> {
        Ok(self.backward_call(client, grad_output, None)?.plan())
    }

    fn grid_shape(&self, batch: usize) -> Result<Vec<usize>> {
        let shape = [&[batch], &self.size[..], &[D]].concat();
        expect_image(Operand::Output, &shape, spatial_rank::<D>()).map(|()| shape)
    }

    fn forward_call<'a>(
        &self,
        client: &'a Client,
        theta: &TensorHandle,
        output: Option<&TensorHandle>,
    ) -> Result<Call<'a>> {
        let shape = self.output_shape(theta.shape())?;
        let (mut schedule, theta, grid) =
            self.checked(client, (Operand::Theta, theta), (Operand::Output, output), &shape)?;
        let grid = grid.coordinates_as_channels(D);
        kernels::forward(&mut schedule, self.align_corners, theta, grid.clone())?;
        Ok(Call { schedule, results: vec![grid] })
    }

    fn backward_call<'a>(
        &self,
        client: &'a Client,
        grad_output: &TensorHandle,
        grad_theta: Option<&TensorHandle>,
    ) -> Result<Call<'a>> {
        expect_rank(Operand::GradOutput, D + 2, grad_output.shape())?;
        let batch = grad_output.shape()[0];
        expect_shape(Operand::GradOutput, &self.grid_shape(batch)?, grad_output.shape())?;
        let (read, written) =
            ((Operand::GradOutput, grad_output), (Operand::GradTheta, grad_theta));
        let (mut schedule, grad_grid, grad_theta) =
            self.checked(client, read, written, &[batch, D, D + 1])?;
        let grad_grid = grad_grid.coordinates_as_channels(D);
        kernels::backward(&mut schedule, self.align_corners, grad_grid, &grad_theta)?;
        Ok(Call { schedule, results: vec![grad_theta] })
    }

    /// An empty schedule, the tensor that a call reads, and the one of `shape` that it writes.
    fn checked<'a>(
        &self,
        client: &'a Client,
        (operand, tensor): (Operand, &TensorHandle),
        (result, given): (Operand, Option<&TensorHandle>),
        shape: &[usize],
    ) -> Result<(Schedule<'a>, View, View)> {
        expect_float(operand, tensor.dtype)?;
        let mut operands = Operands::new(client);
        let read = View::of(tensor, operands.input(operand, tensor)?);
        let written =
            operands.output(result, given, shape, tensor.dtype, MemoryOrder::default())?;
        let schedule = choose(&self.policy, &[Variant::Scalar], |variant| match variant {
            Variant::Scalar => {
                let allowance = workspace_allowance(&self.policy, read.layout.bytes());
                Ok(Schedule::new(client, variant, allowance))
            }
            _ => not_offered(variant),
        })?;
        Ok((schedule, read, View::output(client, written)))
    }
}
