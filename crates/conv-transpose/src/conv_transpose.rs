//! The transposed convolution operation.

use conv_core::{ConvTransposeArgs, Plan, Policy, Result, gemm::Call, tensor::TensorHandle};
use cubecl::prelude::Client;

/// A transposed convolution over `D` spatial axes. Every output starts as its bias, and per axis:
///
/// ```text
/// output[n, o, p·stride + k·dilation - before] += input[n, i, p] · weight[i, o, k]
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct ConvTranspose<const D: usize> {
    args: ConvTransposeArgs<D>,
    policy: Policy,
}

/// A transposed convolution of `[N, C, W]`.
pub type ConvTranspose1d = ConvTranspose<1>;
/// A transposed convolution of `[N, C, H, W]`.
pub type ConvTranspose2d = ConvTranspose<2>;
/// A transposed convolution of `[N, C, D, H, W]`.
pub type ConvTranspose3d = ConvTranspose<3>;

impl<const D: usize> ConvTranspose<D> {
    /// Stride 1, no padding of either kind, no dilation and one group.
    pub fn new() -> Self {
        Self::default()
    }

    conv_core::setters!(args: stride, padding, output_padding, dilation, groups);
    conv_core::policy_setter!();

    /// The output's shape, or the error that these shapes would get.
    pub fn output_shape(&self, input: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
        self.args.output_shape(input, weight)
    }

    /// Spreads `[N, in, *size]` by a weight of `[in, out/groups, *kernel]` and adds a bias of `[out]`.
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

impl<const D: usize> From<ConvTransposeArgs<D>> for ConvTranspose<D> {
    fn from(args: ConvTransposeArgs<D>) -> Self {
        Self { args, policy: Policy::new() }
    }
}
