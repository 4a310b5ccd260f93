//! The grid sampling operation.

use conv_core::{
    Operand, Plan, Policy, Result, SampleArgs,
    internal::{element_count, expect_extent, expect_image},
    tensor::TensorHandle,
};
use cubecl::prelude::Client;

use crate::call::Call;

/// Linear interpolation of an input with `D` spatial axes at the points of a grid.
///
/// A point is `D` coordinates, x first, with the input between -1 and 1. A NaN coordinate samples
/// nothing and gives 0. So does an infinite one, except under border padding, where it is the edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct GridSample<const D: usize> {
    args: SampleArgs,
    policy: Policy,
}

/// Bilinear sampling of `[N, C, H, W]`.
pub type GridSample2d = GridSample<2>;
/// Trilinear sampling of `[N, C, D, H, W]`.
pub type GridSample3d = GridSample<3>;

impl<const D: usize> GridSample<D> {
    /// Zeros outside the input, whose outer edges lie at -1 and 1.
    pub fn new() -> Self {
        SampleArgs::new().into()
    }

    conv_core::setters!(args: padding_mode, align_corners);
    conv_core::policy_setter!();

    /// `[N, C, *points]`, or the error that these shapes would get.
    pub fn output_shape(&self, input: &[usize], grid: &[usize]) -> Result<Vec<usize>> {
        expect_image(Operand::Input, input, D)?;
        expect_image(Operand::Grid, grid, D)?;
        expect_extent(Operand::Grid, 0, input[0], grid[0])?;
        expect_extent(Operand::Grid, D + 1, D, grid[D + 1])?;
        let shape = [&input[..2], &grid[1..=D]].concat();
        element_count(Operand::Output, &shape).map(|_| shape)
    }

    /// Samples `[N, C, *size]` at a grid of `[N, *points, D]`, which is f32 or of the input's type.
    ///
    /// The output has the input's type and memory order.
    ///
    /// # Errors
    ///
    /// If the operands disagree, or if no kernel fits the device and the policy.
    pub fn forward(
        &self,
        client: &Client,
        input: &TensorHandle,
        grid: &TensorHandle,
    ) -> Result<TensorHandle> {
        Ok(self.call(client, input, grid, None)?.launch())
    }

    /// As [`Self::forward`], overwriting `output`, which may share no memory with another operand.
    pub fn forward_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        grid: &TensorHandle,
        output: &TensorHandle,
    ) -> Result<()> {
        self.call(client, input, grid, Some(output))?.launch();
        Ok(())
    }

    /// What [`Self::forward`] would launch. It allocates and runs nothing.
    pub fn plan(&self, client: &Client, input: &TensorHandle, grid: &TensorHandle) -> Result<Plan> {
        Ok(self.call(client, input, grid, None)?.plan())
    }

    fn call<'a>(
        &self,
        client: &'a Client,
        input: &'a TensorHandle,
        grid: &'a TensorHandle,
        output: Option<&'a TensorHandle>,
    ) -> Result<Call<'a>> {
        let shape = self.output_shape(input.shape(), grid.shape())?;
        Call::new(client, self.args, &self.policy, &shape, input, grid, output)
    }
}

impl<const D: usize> Default for GridSample<D> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const D: usize> From<SampleArgs> for GridSample<D> {
    fn from(args: SampleArgs) -> Self {
        const { assert!(D == 2 || D == 3, "grid sampling has two or three spatial axes") };
        Self { args, policy: Policy::new() }
    }
}
