//! The transposed convolution operation.

use conv_core::{
    ConvTransposeArgs, PackedWeight, Plan, Policy, Result, Stream, Weight,
    gemm::{Convolution, Nonlinearity},
    internal::{Call, EitherArgs, NEW, Target},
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
    conv_core::setters!(nonlinearity: activation, negative_slope, alpha, clamp_bounds);
    conv_core::getters!(args: get_stride, get_padding, get_output_padding, get_dilation, get_groups);
    conv_core::getters!(nonlinearity: get_activation, get_negative_slope, get_alpha, get_clamp_bounds);
    conv_core::policy_setter!();

    /// The output size, if one was asked for.
    pub fn get_output_size(&self) -> Option<[usize; D]> {
        self.args.get_output_size()
    }

    conv_core::convolution_methods! {
        /// ```
        /// use conv_transpose::{ConvTranspose1d, cubecl, tensor};
        ///
        /// let client = cubecl::Device::default().client();
        /// let signal = tensor::upload(&client, [1, 1, 2], &[2.0f32, 4.0])?;
        /// let linear = tensor::upload(&client, [1, 1, 3], &[0.5f32, 1.0, 0.5])?;
        /// let doubled = ConvTranspose1d::new().stride(2).forward(&client, &signal, &linear, None)?;
        /// assert_eq!(tensor::download::<f32>(&client, &doubled)?, [1.0, 2.0, 3.0, 4.0, 2.0]);
        /// # Ok::<(), conv_transpose::Error>(())
        /// ```
    }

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
