//! The max pool operation.

mod backward;
mod backward_kernel;
mod forward;
mod forward_kernel;

use conv_core::{PerAxis, Plan, Policy, Result, WindowArgs, tensor::TensorHandle};
use cubecl::prelude::Client;

use self::{backward::Backward, forward::Forward};
use crate::IndexType;

/// The largest value of each window over `D` spatial axes.
///
/// Of equal values the first wins. A NaN beats every number, and of several the last wins.
/// Padding never wins, and a window that lies wholly in it gives -∞.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct MaxPool<const D: usize> {
    args: WindowArgs<D>,
    policy: Policy,
}

/// A max pool of `[N, C, W]`.
pub type MaxPool1d = MaxPool<1>;
/// A max pool of `[N, C, H, W]`.
pub type MaxPool2d = MaxPool<2>;
/// A max pool of `[N, C, D, H, W]`.
pub type MaxPool3d = MaxPool<3>;

impl<const D: usize> MaxPool<D> {
    /// Windows of this size with a stride of the same size, no padding and no dilation.
    pub fn new(kernel: impl Into<PerAxis<D>>) -> Self {
        let kernel = kernel.into();
        WindowArgs::new(kernel).stride(kernel).into()
    }

    conv_core::setters!(args: stride, padding, dilation, ceil_mode);
    conv_core::policy_setter!();

    /// The shape of the output and of the indices, or the error that this input would get.
    pub fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        self.args.output_shape(input)
    }

    /// Pools `[N, C, *size]` into a tensor of the same type and memory order.
    ///
    /// # Errors
    ///
    /// If an argument is 0, no window fits, or no kernel fits the device and the policy.
    pub fn forward(&self, client: &Client, input: &TensorHandle) -> Result<TensorHandle> {
        Ok(Forward::new(self, client, input, None, None)?.launch())
    }

    /// As [`Self::forward`], overwriting `output`, which may share no memory with the input.
    pub fn forward_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        output: &TensorHandle,
    ) -> Result<()> {
        Forward::new(self, client, input, Some(output), None)?.launch();
        Ok(())
    }

    /// The output of [`Self::forward`], and the indices that [`Self::backward_input`] needs.
    ///
    /// # Errors
    ///
    /// As [`Self::forward`], and if the index type is too small or the device lacks it.
    pub fn forward_with_indices(
        &self,
        client: &Client,
        input: &TensorHandle,
        index_type: IndexType,
    ) -> Result<(TensorHandle, TensorHandle)> {
        let shape = self.output_shape(input.shape())?;
        let indices = forward::allocate_indices(client, input, &shape, index_type)?;
        let output = Forward::new(self, client, input, None, Some(&indices))?.launch();
        Ok((output, indices))
    }

    /// As [`Self::forward_with_indices`], overwriting `output` and `indices`, whose type decides.
    pub fn forward_with_indices_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        output: &TensorHandle,
        indices: &TensorHandle,
    ) -> Result<()> {
        Forward::new(self, client, input, Some(output), Some(indices))?.launch();
        Ok(())
    }

    /// The gradient for an input whose spatial axes are `input_size`, in `grad_output`'s memory order.
    ///
    /// Indices are compared and never followed, so wrong ones cannot reach outside a tensor.
    ///
    /// # Errors
    ///
    /// If `grad_output` or `indices` is not what a forward pass over such an input gives.
    pub fn backward_input(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        indices: &TensorHandle,
        input_size: [usize; D],
    ) -> Result<TensorHandle> {
        Ok(Backward::allocating(self, client, grad_output, indices, input_size)?.launch())
    }

    /// As [`Self::backward_input`], overwriting every element of `grad_input`.
    pub fn backward_input_into(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        indices: &TensorHandle,
        grad_input: &TensorHandle,
    ) -> Result<()> {
        Backward::new(self, client, grad_output, indices, grad_input.shape(), Some(grad_input))?
            .launch();
        Ok(())
    }

    /// What [`Self::forward`] would launch. It allocates and runs nothing.
    pub fn plan(&self, client: &Client, input: &TensorHandle) -> Result<Plan> {
        Ok(Forward::new(self, client, input, None, None)?.plan())
    }

    /// What [`Self::backward_input`] would launch. It allocates and runs nothing.
    pub fn plan_backward_input(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        indices: &TensorHandle,
        input_size: [usize; D],
    ) -> Result<Plan> {
        Ok(Backward::allocating(self, client, grad_output, indices, input_size)?.plan())
    }
}

impl<const D: usize> From<WindowArgs<D>> for MaxPool<D> {
    fn from(args: WindowArgs<D>) -> Self {
        Self { args, policy: Policy::new() }
    }
}
