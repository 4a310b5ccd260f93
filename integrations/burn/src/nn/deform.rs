//! Deformable convolution layers. Each has the fields of Burn's `DeformConv2d`, whose records the 2D one loads.

use burn::{
    config::Config,
    module::{Content, DisplaySettings, Initializer, Module, ModuleDisplay, Param},
    nn::{PaddingConfig1d, PaddingConfig2d, PaddingConfig3d},
    tensor::{Device, Tensor},
};
use conv_core::{Error, Operand, PerAxis, Policy, Result, internal::expect_extent};

use super::{padding::ToPadding, weight_shape::WeightShape};
use crate::{extension::fail, ops, try_deform_conv};

macro_rules! layer {
    ($layer:ident, $config:ident, $rank:literal, $d:literal, $extents:ty, $ones:tt, $padding:ty, $valid:tt) => {
        #[doc = concat!("How to make a [`", stringify!($layer), "`].")]
        #[derive(Config, Debug)]
        pub struct $config {
            /// The input's channels, and the output's.
            pub channels: [usize; 2],
            /// The kernel's extents.
            pub kernel_size: $extents,
            /// The step from one window to the next.
            #[config(default = $ones)]
            pub stride: $extents,
            /// The step from one tap to the next.
            #[config(default = $ones)]
            pub dilation: $extents,
            /// How many groups of channels there are, which do not mix.
            #[config(default = "1")]
            pub weight_groups: usize,
            /// How many groups of the input's channels have offsets of their own.
            #[config(default = "1")]
            pub offset_groups: usize,
            /// The padding. Unlike Burn's, `Same` allows for the dilation.
            #[config(default = $valid)]
            pub padding: $padding,
            /// Whether it adds a bias.
            #[config(default = true)]
            pub bias: bool,
            /// How the parameters start.
            #[config(default = "Initializer::KaimingUniform { gain: 3f64.sqrt().recip(), fan_out_only: false }")]
            pub initializer: Initializer,
        }

        impl $config {
            /// A layer with new parameters.
            ///
            /// # Panics
            ///
            /// If [`Self::try_init`] would return an error.
            #[track_caller]
            pub fn init(&self, device: &Device) -> $layer {
                match self.try_init(device) {
                    Ok(layer) => layer,
                    Err(error) => fail(stringify!($config), &error),
                }
            }

            /// A layer with new parameters.
            ///
            /// # Errors
            ///
            /// If a channel count or a kernel extent is 0, or either kind of group does not divide the channels.
            pub fn try_init(&self, device: &Device) -> Result<$layer> {
                let Self { channels, kernel_size, stride, dilation, weight_groups, offset_groups, .. } = *self;
                let kernel: [usize; $d] = PerAxis::from(kernel_size).into();
                let shape = WeightShape::<$rank>::new(channels, weight_groups, &kernel, false)?;
                if !channels[0].is_multiple_of(offset_groups) {
                    let (channels, groups) = (channels[0], offset_groups);
                    return Err(Error::Groups { operand: Operand::Input, axis: 1, channels, groups });
                }
                let (weight, bias) = shape.parameters(self.bias, &self.initializer, device);
                let (padding, policy) = (self.padding.clone(), Policy::new());
                Ok($layer { weight, bias, stride, kernel_size, dilation, weight_groups, offset_groups, padding, policy })
            }
        }

        #[doc = concat!("[`deform_conv`](crate::deform_conv()) with learned parameters. [`", stringify!($config), "`] makes one.")]
        #[derive(Module, Debug)]
        #[module(custom_display)]
        #[non_exhaustive]
        pub struct $layer {
            /// `[out, in/weight_groups, *kernel]`.
            pub weight: Param<Tensor<$rank>>,
            /// A value for each output channel.
            pub bias: Option<Param<Tensor<1>>>,
            /// The step from one window to the next.
            pub stride: $extents,
            /// The kernel's extents.
            pub kernel_size: $extents,
            /// The step from one tap to the next.
            pub dilation: $extents,
            /// How many groups of channels there are, which do not mix.
            pub weight_groups: usize,
            /// How many groups of the input's channels have offsets of their own.
            pub offset_groups: usize,
            /// The padding.
            #[module(skip)]
            pub padding: $padding,
            /// How it may be computed. No record holds this.
            #[module(skip)]
            pub policy: Policy,
        }

        impl $layer {
            /// Applies the layer to `[N, in, *size]`, with each tap moved by `offset` and scaled by `mask`.
            ///
            /// # Panics
            ///
            /// If [`Self::try_forward`] would return an error.
            #[track_caller]
            pub fn forward(&self, input: Tensor<$rank>, offset: Tensor<$rank>, mask: Option<Tensor<$rank>>) -> Tensor<$rank> {
                match self.try_forward(input, offset, mask) {
                    Ok(output) => output,
                    Err(error) => fail(stringify!($layer), &error),
                }
            }

            /// Applies the layer, or says why it cannot run.
            pub fn try_forward(&self, input: Tensor<$rank>, offset: Tensor<$rank>, mask: Option<Tensor<$rank>>) -> Result<Tensor<$rank>> {
                let (weight, bias) = (self.weight.val(), self.bias.as_ref().map(Param::val));
                let taps: usize = weight.dims()[2..].iter().product();
                expect_extent(Operand::Offset, 1, self.offset_groups.saturating_mul(taps * $d), offset.dims()[1])?;
                let operation = ops::$layer::new().padding(self.padding.to_padding()).policy(self.policy);
                let operation = operation.stride(self.stride).dilation(self.dilation).groups(self.weight_groups);
                try_deform_conv(input, offset, weight, mask, bias, operation)
            }

            /// The same layer under another policy.
            #[must_use]
            pub fn with_policy(self, policy: Policy) -> Self {
                Self { policy, ..self }
            }
        }

        impl ModuleDisplay for $layer {
            fn custom_settings(&self) -> Option<DisplaySettings> {
                DisplaySettings::new().with_new_line_after_attribute(false).optional()
            }

            fn custom_content(&self, content: Content) -> Option<Content> {
                content
                    .add_debug_attribute("stride", &self.stride)
                    .add_debug_attribute("kernel_size", &self.kernel_size)
                    .add_debug_attribute("dilation", &self.dilation)
                    .add("weight_groups", &self.weight_groups)
                    .add("offset_groups", &self.offset_groups)
                    .add_debug_attribute("padding", &self.padding)
                    .optional()
            }
        }
    };
}

layer!(
    DeformConv1d,
    DeformConv1dConfig,
    3,
    1,
    usize,
    "1",
    PaddingConfig1d,
    "PaddingConfig1d::Valid"
);
layer!(
    DeformConv2d,
    DeformConv2dConfig,
    4,
    2,
    [usize; 2],
    "[1; 2]",
    PaddingConfig2d,
    "PaddingConfig2d::Valid"
);
layer!(
    DeformConv3d,
    DeformConv3dConfig,
    5,
    3,
    [usize; 3],
    "[1; 3]",
    PaddingConfig3d,
    "PaddingConfig3d::Valid"
);

impl From<burn::nn::conv::DeformConv2d> for DeformConv2d {
    fn from(layer: burn::nn::conv::DeformConv2d) -> Self {
        Self {
            weight: layer.weight,
            bias: layer.bias,
            stride: layer.stride,
            kernel_size: layer.kernel_size,
            dilation: layer.dilation,
            weight_groups: layer.weight_groups,
            offset_groups: layer.offset_groups,
            padding: layer.padding,
            policy: Policy::new(),
        }
    }
}
