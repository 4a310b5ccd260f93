//! The convolution operation.

use conv_core::{ConvArgs, Plan, Policy, Result, gemm::Call, tensor::TensorHandle};
use cubecl::prelude::Client;

/// A convolution over `D` spatial axes. Per axis, with zeros in the padding:
///
/// ```text
/// output[n, o, p] = bias[o] + Σ input[n, i, p·stride + k·dilation - before] · weight[o, i, k]
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Conv<const D: usize> {
    args: ConvArgs<D>,
    policy: Policy,
}

/// A convolution of `[N, C, W]`.
pub type Conv1d = Conv<1>;
/// A convolution of `[N, C, H, W]`.
pub type Conv2d = Conv<2>;
/// A convolution of `[N, C, D, H, W]`.
pub type Conv3d = Conv<3>;

impl<const D: usize> Conv<D> {
    /// Stride 1, no padding, no dilation and one group.
    pub fn new() -> Self {
        Self::default()
    }

    conv_core::setters!(args: stride, padding, dilation, groups);
    conv_core::policy_setter!();

    /// The output's shape, or the error that these shapes would get.
    pub fn output_shape(&self, input: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
        self.args.output_shape(input, weight)
    }

    /// Convolves `[N, in, *size]` with `[out, in/groups, *kernel]` and adds a bias of `[out]`.
    ///
    /// The output has the input's type and memory order.
    ///
    /// # Errors
    ///
    /// If the arguments or the operands disagree, or if no kernel fits the device and the policy.
    pub fn forward(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: &TensorHandle,
        bias: Option<&TensorHandle>,
    ) -> Result<TensorHandle> {
        Ok(self.call(client, input, weight, bias, None)?.launch())
    }

    /// As [`Self::forward`], overwriting `output`, which may share no memory with another operand.
    pub fn forward_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: &TensorHandle,
        bias: Option<&TensorHandle>,
        output: &TensorHandle,
    ) -> Result<()> {
        self.call(client, input, weight, bias, Some(output))?.launch();
        Ok(())
    }

    /// What [`Self::forward`] would launch. It allocates and runs nothing.
    pub fn plan(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: &TensorHandle,
        bias: Option<&TensorHandle>,
    ) -> Result<Plan> {
        Ok(self.call(client, input, weight, bias, None)?.plan())
    }

    fn call<'a>(
        &self,
        client: &'a Client,
        input: &'a TensorHandle,
        weight: &'a TensorHandle,
        bias: Option<&'a TensorHandle>,
        output: Option<&'a TensorHandle>,
    ) -> Result<Call<'a>> {
        let geometry = self.args.geometry(input.shape(), weight.shape())?;
        Call::forward(client, &self.policy, &geometry, input, weight, bias, output)
    }
}

impl<const D: usize> From<ConvArgs<D>> for Conv<D> {
    fn from(args: ConvArgs<D>) -> Self {
        Self { args, policy: Policy::new() }
    }
}
