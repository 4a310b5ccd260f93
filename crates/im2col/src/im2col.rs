//! The im2col operation.

use conv_core::{PerAxis, Plan, Policy, Result, WindowArgs, tensor::TensorHandle};
use cubecl::prelude::Client;

use crate::call::{Call, matrix_shape};

/// Copies each window over `D` spatial axes into a row of a matrix, with zeros for padding.
///
/// ```text
/// output[(n, p), (k, c)] = input[n, c, p·stride + k·dilation - before]
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Im2col<const D: usize> {
    args: WindowArgs<D>,
    policy: Policy,
}

/// im2col of `[N, C, W]`.
pub type Im2col1d = Im2col<1>;
/// im2col of `[N, C, H, W]`.
pub type Im2col2d = Im2col<2>;
/// im2col of `[N, C, D, H, W]`.
pub type Im2col3d = Im2col<3>;

impl<const D: usize> Im2col<D> {
    /// Windows of this size with stride 1, no padding and no dilation.
    pub fn new(kernel: impl Into<PerAxis<D>>) -> Self {
        WindowArgs::new(kernel).into()
    }

    conv_core::setters!(args: stride, padding, dilation);
    conv_core::policy_setter!();

    /// `[N·positions, taps·C]`, or the error that this input would get.
    pub fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        Ok(matrix_shape(&self.args.geometry(input)?)?.into())
    }

    /// Turns `[N, C, *size]` into a packed row-major matrix of the same type.
    ///
    /// # Errors
    ///
    /// If an argument is 0, no window fits, or the matrix is too large for the device.
    pub fn forward(&self, client: &Client, input: &TensorHandle) -> Result<TensorHandle> {
        Ok(self.call(client, input, None)?.launch())
    }

    /// As [`Self::forward`], overwriting a matrix with any strides. Gaps between its rows are left alone.
    pub fn forward_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        output: &TensorHandle,
    ) -> Result<()> {
        self.call(client, input, Some(output))?.launch();
        Ok(())
    }

    /// What [`Self::forward`] would launch. It allocates and runs nothing.
    pub fn plan(&self, client: &Client, input: &TensorHandle) -> Result<Plan> {
        Ok(self.call(client, input, None)?.plan())
    }

    fn call<'a>(
        &self,
        client: &'a Client,
        input: &'a TensorHandle,
        output: Option<&'a TensorHandle>,
    ) -> Result<Call<'a>> {
        Call::new(client, &self.policy, &self.args.geometry(input.shape())?, input, output)
    }
}

impl<const D: usize> From<WindowArgs<D>> for Im2col<D> {
    fn from(args: WindowArgs<D>) -> Self {
        Self { args, policy: Policy::new() }
    }
}
