//! The convolution operation.

use conv_core::{
    ConvArgs, PackedWeight, PadMode, Plan, Policy, Result, Stream, Weight,
    gemm::{Convolution, Nonlinearity},
    internal::{Call, EitherArgs, NEW, Target},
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

    conv_core::convolution_methods! {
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
