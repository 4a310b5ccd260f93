//! The transposed convolution operation.

use conv_core::{
    ConvTransposeArgs, PackedWeight, Plan, Policy, Result, Weight,
    gemm::{Convolution, Inputs, Nonlinearity, Target},
    internal::EitherArgs,
    tensor::TensorHandle,
};
use cubecl::prelude::Client;

/// A transposed convolution over `D` spatial axes. Every output starts as its bias, and per axis:
///
/// ```text
/// output[n, o, p·stride + k·dilation - before] += input[n, i, p] · weight[i, o, k]
/// ```
///
/// The weight is `[in, out/groups, *kernel]`. Padding crops the output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct ConvTranspose<const D: usize> {
    args: ConvTransposeArgs<D>,
    nonlinearity: Nonlinearity,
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

    conv_core::setters!(args: stride, padding, output_padding, output_size, dilation, groups);
    conv_core::setters!(nonlinearity: activation, negative_slope);
    conv_core::policy_setter!();
    conv_core::convolution_methods!();

    fn engine(&self) -> Convolution<D> {
        let Self { args, nonlinearity, policy } = *self;
        Convolution { args: EitherArgs::Transposed(args), nonlinearity, policy }
    }
}

impl<const D: usize> From<ConvTransposeArgs<D>> for ConvTranspose<D> {
    fn from(args: ConvTransposeArgs<D>) -> Self {
        Self { args, ..Self::new() }
    }
}
