//! The convolution operation.

use conv_core::{
    ConvArgs, PackedWeight, PadMode, Plan, Policy, Result, Stream, Weight,
    gemm::{Convolution, Nonlinearity},
    internal::{
        Call, EitherArgs, NEW,
        Target::{Given, New},
    },
    tensor::TensorHandle,
};
use cubecl::prelude::Client;

/// A convolution over `D` spatial axes. Per axis, with zeros in the padding:
///
/// ```text
/// output[n, o, p] = bias[o] + Σ input[n, i, p·stride + k·dilation - before] · weight[o, i, k]
/// ```
///
/// The weight is `[out, in/groups, *kernel]`. [`Self::padding_mode`] puts other values in the padding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Conv<const D: usize> {
    args: ConvArgs<D>,
    nonlinearity: Nonlinearity,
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

    conv_core::setters!(args: stride, padding, pad_mode, dilation, groups);
    conv_core::setters!(nonlinearity: activation, negative_slope, alpha, clamp_bounds);
    conv_core::getters!(args: get_stride, get_padding, get_dilation, get_groups);
    conv_core::getters!(nonlinearity: get_activation, get_negative_slope, get_alpha, get_clamp_bounds);
    conv_core::policy_setter!();

    /// What the padding of each axis holds.
    pub fn get_padding_mode(&self) -> [PadMode; D] {
        self.args.get_padding_mode()
    }

    /// The output's shape, or the error that these shapes would get.
    pub fn output_shape(&self, input: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
        self.nonlinearity.expect_parameters_used()?;
        self.args.output_shape(input, weight)
    }

    /// The output for an input of `[N, in, *size]` and a bias of `[out]`, in the input's type
    /// and memory order. The weight is a `&TensorHandle` or a `&PackedWeight`.
    ///
    /// ```
    /// use conv_gemm_args::{Conv1d, cubecl, tensor};
    ///
    /// let client = cubecl::Device::default().client();
    /// let signal = tensor::upload(&client, [1, 1, 4], &[1.0f32, 2.0, 4.0, 8.0])?;
    /// let difference = tensor::upload(&client, [1, 1, 2], &[-1.0f32, 1.0])?;
    /// let steps = Conv1d::new().forward(&client, &signal, &difference, None)?;
    /// assert_eq!(tensor::download::<f32>(&client, &steps)?, [1.0, 2.0, 4.0]);
    /// # Ok::<(), conv_gemm_args::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the arguments or the operands disagree, or if no kernel fits the device and the policy.
    pub fn forward<'a>(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: impl Into<Weight<'a>>,
        bias: Option<&TensorHandle>,
    ) -> Result<TensorHandle> {
        self.engine()
            .forward(client, input, weight.into(), [bias, None], NEW)
            .and_then(Call::result)
    }

    /// As [`Self::forward`], overwriting `output`, which may share no memory with another operand.
    pub fn forward_into<'a>(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: impl Into<Weight<'a>>,
        bias: Option<&TensorHandle>,
        output: &TensorHandle,
    ) -> Result<()> {
        self.engine()
            .forward(client, input, weight.into(), [bias, None], Given(output))
            .and_then(Call::launch)
    }

    /// What [`Self::forward_into`] would launch.
    pub fn plan_into<'a>(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: impl Into<Weight<'a>>,
        bias: Option<&TensorHandle>,
        output: &TensorHandle,
    ) -> Result<Plan> {
        self.engine()
            .forward(client, input, weight.into(), [bias, None], Given(output))
            .map(Call::plan)
    }

    /// As [`Self::forward`], adding a tensor of the output's shape before the activation.
    pub fn forward_with_residual<'a>(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: impl Into<Weight<'a>>,
        bias: Option<&TensorHandle>,
        residual: &TensorHandle,
    ) -> Result<TensorHandle> {
        self.engine()
            .forward(client, input, weight.into(), [bias, Some(residual)], NEW)
            .and_then(Call::result)
    }

    /// What [`Self::forward_with_residual`] would launch.
    pub fn plan_with_residual<'a>(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: impl Into<Weight<'a>>,
        bias: Option<&TensorHandle>,
        residual: &TensorHandle,
    ) -> Result<Plan> {
        self.engine()
            .forward(client, input, weight.into(), [bias, Some(residual)], NEW)
            .map(Call::plan)
    }

    /// As [`Self::forward_with_residual`], overwriting `output`, which may be the residual itself.
    pub fn forward_with_residual_into<'a>(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: impl Into<Weight<'a>>,
        bias: Option<&TensorHandle>,
        residual: &TensorHandle,
        output: &TensorHandle,
    ) -> Result<()> {
        self.engine()
            .forward(client, input, weight.into(), [bias, Some(residual)], Given(output))
            .and_then(Call::launch)
    }

    /// What [`Self::forward_with_residual_into`] would launch.
    pub fn plan_with_residual_into<'a>(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: impl Into<Weight<'a>>,
        bias: Option<&TensorHandle>,
        residual: &TensorHandle,
        output: &TensorHandle,
    ) -> Result<Plan> {
        self.engine()
            .forward(client, input, weight.into(), [bias, Some(residual)], Given(output))
            .map(Call::plan)
    }

    /// Packs a weight once, for the kernel that suits `input`, whose values are not read.
    ///
    /// A [placeholder](crate::tensor::placeholder) of the usual shape will do as that input.
    ///
    /// # Errors
    ///
    /// As [`Self::forward`], if the policy forces the scalar baseline, and if the copy cannot be
    /// written, as on a full device. Unlike other calls it really runs under CubeCL's `DryRun`.
    pub fn pack_weight(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: &TensorHandle,
    ) -> Result<PackedWeight> {
        self.engine().pack_weight(client, input, weight)
    }

    /// Starts on a signal that arrives in chunks along the first spatial axis.
    ///
    /// `chunk` stands for the usual chunk, and may be a [placeholder](crate::tensor::placeholder). Other
    /// lengths work too: a shorter chunk costs as much as the usual one, and a longer one takes several
    /// launches. This packs the weight and compiles every kernel, so it waits for the device.
    ///
    /// # Errors
    ///
    /// As [`Self::forward`], and if the first spatial axis has circular padding, or `Same`
    /// padding with a stride.
    pub fn stream(
        &self,
        client: &Client,
        chunk: &TensorHandle,
        weight: &TensorHandle,
        bias: Option<&TensorHandle>,
    ) -> Result<Stream<D>> {
        self.engine().stream(client, chunk, weight, bias)
    }

    /// The gradient for an input whose spatial axes are `input_size`, in `grad_output`'s memory order.
    ///
    /// # Errors
    ///
    /// If a forward pass over such an input would fail or not have `grad_output`'s shape, or
    /// if the operation has an activation.
    pub fn backward_input(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        weight: &TensorHandle,
        input_size: [usize; D],
    ) -> Result<TensorHandle> {
        self.engine()
            .backward_input(client, [grad_output, weight], New(input_size))
            .and_then(Call::result)
    }

    /// As [`Self::backward_input`], overwriting every element of `grad_input`.
    pub fn backward_input_into(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        weight: &TensorHandle,
        grad_input: &TensorHandle,
    ) -> Result<()> {
        self.engine()
            .backward_input(client, [grad_output, weight], Given(grad_input))
            .and_then(Call::launch)
    }

    /// What [`Self::backward_input_into`] would launch.
    pub fn plan_backward_input_into(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        weight: &TensorHandle,
        grad_input: &TensorHandle,
    ) -> Result<Plan> {
        self.engine()
            .backward_input(client, [grad_output, weight], Given(grad_input))
            .map(Call::plan)
    }

    /// The gradient for a weight whose spatial axes are `kernel`, in the input's memory order.
    ///
    /// Partial sums are added in a fixed order, so every run gives the same bits.
    ///
    /// # Errors
    ///
    /// As [`Self::backward_input`].
    pub fn backward_weight(
        &self,
        client: &Client,
        input: &TensorHandle,
        grad_output: &TensorHandle,
        kernel: [usize; D],
    ) -> Result<TensorHandle> {
        self.engine()
            .backward_weight(client, [input, grad_output], New(kernel))
            .and_then(Call::result)
    }

    /// As [`Self::backward_weight`], overwriting every element of `grad_weight`.
    pub fn backward_weight_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        grad_output: &TensorHandle,
        grad_weight: &TensorHandle,
    ) -> Result<()> {
        self.engine()
            .backward_weight(client, [input, grad_output], Given(grad_weight))
            .and_then(Call::launch)
    }

    /// What [`Self::backward_weight_into`] would launch.
    pub fn plan_backward_weight_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        grad_output: &TensorHandle,
        grad_weight: &TensorHandle,
    ) -> Result<Plan> {
        self.engine()
            .backward_weight(client, [input, grad_output], Given(grad_weight))
            .map(Call::plan)
    }

    /// The sum of each channel of `grad_output`. It has one kernel, whatever the strategy.
    ///
    /// # Errors
    ///
    /// If `grad_output` is malformed, or if the operation has an activation.
    pub fn backward_bias(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
    ) -> Result<TensorHandle> {
        self.engine().backward_bias(client, grad_output, NEW).and_then(Call::result)
    }

    /// As [`Self::backward_bias`], overwriting `grad_bias`.
    pub fn backward_bias_into(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        grad_bias: &TensorHandle,
    ) -> Result<()> {
        self.engine().backward_bias(client, grad_output, Given(grad_bias)).and_then(Call::launch)
    }

    /// What [`Self::backward_bias_into`] would launch.
    pub fn plan_backward_bias_into(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        grad_bias: &TensorHandle,
    ) -> Result<Plan> {
        self.engine().backward_bias(client, grad_output, Given(grad_bias)).map(Call::plan)
    }

    /// What [`Self::forward`] would launch. No `plan` method allocates or runs anything, so
    /// under `Autotune` it shows the heuristic's choice until a call has been tuned.
    pub fn plan<'a>(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: impl Into<Weight<'a>>,
        bias: Option<&TensorHandle>,
    ) -> Result<Plan> {
        self.engine().forward(client, input, weight.into(), [bias, None], NEW).map(Call::plan)
    }

    /// What [`Self::backward_input`] would launch.
    pub fn plan_backward_input(
        &self,
        client: &Client,
        grad_output: &TensorHandle,
        weight: &TensorHandle,
        input_size: [usize; D],
    ) -> Result<Plan> {
        self.engine().backward_input(client, [grad_output, weight], New(input_size)).map(Call::plan)
    }

    /// What [`Self::backward_weight`] would launch.
    pub fn plan_backward_weight(
        &self,
        client: &Client,
        input: &TensorHandle,
        grad_output: &TensorHandle,
        kernel: [usize; D],
    ) -> Result<Plan> {
        self.engine().backward_weight(client, [input, grad_output], New(kernel)).map(Call::plan)
    }

    /// What [`Self::backward_bias`] would launch.
    pub fn plan_backward_bias(&self, client: &Client, grad_output: &TensorHandle) -> Result<Plan> {
        self.engine().backward_bias(client, grad_output, NEW).map(Call::plan)
    }

    pub(crate) fn engine(&self) -> Convolution<D> {
        let Self { args, nonlinearity, policy } = *self;
        Convolution { args: EitherArgs::Plain(args), nonlinearity, policy }
    }
}

impl<const D: usize> From<ConvArgs<D>> for Conv<D> {
    fn from(args: ConvArgs<D>) -> Self {
        Self { args, ..Self::new() }
    }
}
