//! The deformable convolution operation.

use conv_core::{
    ConvArgs, PackedWeight, Plan, Policy, Result, Weight,
    gemm::{Convolution, Nonlinearity},
    internal::{EitherArgs, NEW, Target::Given},
    tensor::TensorHandle,
};
use cubecl::prelude::Client;

use super::{backward, checks, forward};

/// A convolution over `D` spatial axes whose every tap is moved by an offset. Per axis:
///
/// ```text
/// output[n, o, p] = bias[o] + Σ mask[n, k, p] · weight[o, i, k]
///                             · input[n, i, p·stride + k·dilation - before + offset[n, k, p]]
/// ```
///
/// The input is interpolated linearly, with zeros outside. A tap whose offset is NaN or infinite reads 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct DeformConv<const D: usize> {
    args: ConvArgs<D>,
    nonlinearity: Nonlinearity,
    policy: Policy,
}

/// A deformable convolution of `[N, C, W]`.
pub type DeformConv1d = DeformConv<1>;
/// A deformable convolution of `[N, C, H, W]`.
pub type DeformConv2d = DeformConv<2>;
/// A deformable convolution of `[N, C, D, H, W]`.
pub type DeformConv3d = DeformConv<3>;

/// The tensors that a [`DeformConv`] reads. In a forward pass, `W` may be a `&PackedWeight`.
///
/// The offset's shape gives `G`, the number of offset groups. Each group moves the taps of an equal
/// range of the input's channels, whatever the weight's groups are.
#[derive(Clone, Copy, Debug)]
pub struct DeformOperands<'a, W = &'a TensorHandle> {
    /// `[N, in, *size]`, in f32, f16 or bf16.
    pub input: &'a TensorHandle,
    /// `[N, G·taps·D, *out]`, in pixels, with the first spatial axis first. It is f32 or of the input's type.
    pub offset: &'a TensorHandle,
    /// `[out, in/groups, *kernel]`.
    pub weight: W,
    /// `[N, G·taps, *out]`, a factor for each tap. It is f32 or of the input's type.
    pub mask: Option<&'a TensorHandle>,
    /// `[out]`.
    pub bias: Option<&'a TensorHandle>,
    /// A tensor of the output's shape, which is added before the activation.
    pub residual: Option<&'a TensorHandle>,
}

impl<'a, W> DeformOperands<'a, W> {
    /// With no mask, bias or residual.
    pub fn new(input: &'a TensorHandle, offset: &'a TensorHandle, weight: W) -> Self {
        Self { input, offset, weight, mask: None, bias: None, residual: None }
    }

    fn with_either_weight(self) -> DeformOperands<'a, Weight<'a>>
    where
        W: Into<Weight<'a>>,
    {
        let Self { input, offset, weight, mask, bias, residual } = self;
        DeformOperands { input, offset, weight: weight.into(), mask, bias, residual }
    }
}

/// The gradients of a [`DeformConv`]. Each has the shape and the type of its operand.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "named after the operands")]
pub struct DeformGradients {
    pub input: Option<TensorHandle>,
    pub offset: Option<TensorHandle>,
    pub weight: Option<TensorHandle>,
    pub mask: Option<TensorHandle>,
    pub bias: Option<TensorHandle>,
}

impl DeformGradients {
    fn targets(&self) -> backward::Targets<'_> {
        [&self.input, &self.offset, &self.weight, &self.mask, &self.bias]
            .map(|gradient| gradient.as_ref().map(Given))
    }
}

impl<const D: usize> DeformConv<D> {
    /// Stride 1, no padding, no dilation and one group of weights.
    pub fn new() -> Self {
        Self::default()
    }

    conv_core::setters!(args: stride, padding, dilation, groups);
    conv_core::setters!(nonlinearity: activation, negative_slope, alpha, clamp_bounds);
    conv_core::getters!(args: get_stride, get_padding, get_dilation, get_groups);
    conv_core::getters!(nonlinearity: get_activation, get_negative_slope, get_alpha, get_clamp_bounds);
    conv_core::policy_setter!();

    /// The output's shape, or the error that these shapes would get.
    pub fn output_shape(
        &self,
        input: &[usize],
        offset: &[usize],
        weight: &[usize],
    ) -> Result<Vec<usize>> {
        self.nonlinearity.expect_parameters_used()?;
        let geometry = self.args.geometry(input, weight)?;
        checks::offset_groups(&geometry, input[1], offset).map(|_| geometry.output_shape)
    }

    /// The output, in the input's type and memory order.
    ///
    /// # Errors
    ///
    /// If the arguments or the operands disagree, or if no kernel fits the device and the policy.
    pub fn forward<'a>(
        &self,
        client: &'a Client,
        operands: DeformOperands<'a, impl Into<Weight<'a>>>,
    ) -> Result<TensorHandle> {
        forward::call(&self.engine(), client, operands.with_either_weight(), NEW)?.result()
    }

    /// As [`Self::forward`], overwriting `output`, which may be the residual and no other operand.
    pub fn forward_into<'a>(
        &self,
        client: &'a Client,
        operands: DeformOperands<'a, impl Into<Weight<'a>>>,
        output: &'a TensorHandle,
    ) -> Result<()> {
        let operands = operands.with_either_weight();
        forward::call(&self.engine(), client, operands, Given(output))?.launch()
    }

    /// What [`Self::forward`] would launch.
    pub fn plan<'a>(
        &self,
        client: &'a Client,
        operands: DeformOperands<'a, impl Into<Weight<'a>>>,
    ) -> Result<Plan> {
        Ok(forward::call(&self.engine(), client, operands.with_either_weight(), NEW)?.plan())
    }

    /// Packs the weight once, for the kernel that suits `input`, which may be a
    /// [placeholder](crate::tensor::placeholder).
    ///
    /// # Errors
    ///
    /// As [`Conv::pack_weight`](crate::Conv::pack_weight).
    pub fn pack_weight(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: &TensorHandle,
    ) -> Result<PackedWeight> {
        forward::pack_weight(&self.engine(), client, input, weight)
    }

    /// The gradient of each operand that is there. A residual's is `grad_output` itself.
    ///
    /// The input's can differ in its last bits between runs, unless the policy is deterministic.
    /// At a whole pixel, the offset's is the slope towards the next one.
    ///
    /// # Errors
    ///
    /// If a forward pass would fail or not have `grad_output`'s shape, or if the operation has an activation.
    pub fn backward(
        &self,
        client: &Client,
        operands: DeformOperands,
        grad_output: &TensorHandle,
    ) -> Result<DeformGradients> {
        let wanted = [true, true, true, operands.mask.is_some(), operands.bias.is_some()];
        let targets = wanted.map(|is_wanted| is_wanted.then_some(NEW));
        let call = backward::call(&self.engine(), client, operands, grad_output, targets)?;
        let mut results = call.run()?.into_iter();
        let [input, offset, weight, mask, bias] =
            wanted.map(|is_wanted| is_wanted.then(|| results.next()).flatten());
        Ok(DeformGradients { input, offset, weight, mask, bias })
    }

    /// As [`Self::backward`], computing only the `gradients` that are there, and overwriting them.
    pub fn backward_into(
        &self,
        client: &Client,
        operands: DeformOperands,
        grad_output: &TensorHandle,
        gradients: &DeformGradients,
    ) -> Result<()> {
        backward::call(&self.engine(), client, operands, grad_output, gradients.targets())?.launch()
    }

    /// What [`Self::backward_into`] would launch.
    pub fn plan_backward_into(
        &self,
        client: &Client,
        operands: DeformOperands,
        grad_output: &TensorHandle,
        gradients: &DeformGradients,
    ) -> Result<Plan> {
        let targets = gradients.targets();
        Ok(backward::call(&self.engine(), client, operands, grad_output, targets)?.plan())
    }

    #[doc(hidden)]
    pub fn nonlinearity(self, nonlinearity: Nonlinearity) -> Self {
        Self { nonlinearity, ..self }
    }

    fn engine(&self) -> Convolution<D> {
        let Self { args, nonlinearity, policy } = *self;
        Convolution { args: EitherArgs::Plain(args), nonlinearity, policy }
    }
}
