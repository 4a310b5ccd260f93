//! The convolution operation.

use conv_core::{
    ConvArgs, PackedWeight, Plan, Policy, Result, Weight,
    gemm::{Convolution, Inputs, Nonlinearity, Target},
    internal::EitherArgs,
    tensor::TensorHandle,
};
use cubecl::prelude::Client;

/// A convolution over `D` spatial axes. Per axis, with zeros in the padding:
///
/// ```text
/// output[n, o, p] = bias[o] + Σ input[n, i, p·stride + k·dilation - before] · weight[o, i, k]
/// ```
///
/// The weight is `[out, in/groups, *kernel]`.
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

    conv_core::setters!(args: stride, padding, dilation, groups);
    conv_core::setters!(nonlinearity: activation, negative_slope);
    conv_core::policy_setter!();
    conv_core::convolution_methods!();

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
