//! Convolution layers. Each has the fields of Burn's layer of its name, and so loads its records.

// Burn's layers stand in for those of a family whose feature is off.
#[cfg(not(all(feature = "conv", feature = "conv-transpose")))]
#[doc(no_inline)]
pub use burn::nn::conv::*;
use burn::{
    config::Config,
    module::{Content, DisplaySettings, Initializer, Module, ModuleDisplay, Param},
    nn::{PaddingConfig1d, PaddingConfig2d, PaddingConfig3d},
    tensor::{Device, Tensor},
};
use conv_core::{PerAxis, Policy, Result};

#[cfg(feature = "conv")]
pub use super::deform::{
    DeformConv1d, DeformConv1dConfig, DeformConv2d, DeformConv2dConfig, DeformConv3d,
    DeformConv3dConfig,
};
use super::{padding::ToPadding, weight_shape::WeightShape};
use crate::{extension::fail, ops};

/// Writes a layer and its config. `$own` are the fields that only one of the two kinds has, and
/// `$more` is one that Burn's layer lacks.
macro_rules! layer {
    (
        $layer:ident, $config:ident, $function:ident, $fallible:ident, $rank:literal, $d:literal,
        $extents:ty, $ones:tt, channels { $($channel_fields:tt)* } => |$this:ident| $channels:expr,
        transposed: $transposed:literal,
        own { $(#[doc = $doc:tt] $own:ident: $own_type:ty = $default:tt,)+ },
        unrecorded { $(#[doc = $more_doc:tt] $more:ident: $more_type:ty = $initial:expr, $setter:ident,)? },
        operation: |$module:ident| $operation:expr
    ) => {
        #[doc = concat!("How to make a [`", stringify!($layer), "`].")]
        #[derive(Config, Debug)]
        pub struct $config {
            $($channel_fields)*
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
            pub groups: usize,
            $(
                #[doc = $doc]
                #[config(default = $default)]
                pub $own: $own_type,
            )+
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
            /// If a channel count or a kernel extent is 0, or the groups do not divide the channels.
            pub fn try_init(&self, device: &Device) -> Result<$layer> {
                let $this = self;
                let kernel: [usize; $d] = PerAxis::from(self.kernel_size).into();
                let shape = WeightShape::<$rank>::new($channels, self.groups, &kernel, $transposed)?;
                let (weight, bias) = shape.parameters(self.bias, &self.initializer, device);
                Ok($layer {
                    weight,
                    bias,
                    stride: self.stride,
                    kernel_size: self.kernel_size,
                    dilation: self.dilation,
                    groups: self.groups,
                    $($own: self.$own.to_owned(),)+
                    $($more: $initial,)?
                    policy: Policy::new(),
                })
            }
        }

        #[doc = concat!("[`", stringify!($function), "`](crate::", stringify!($function), "()) with learned parameters.")]
        #[doc = concat!("[`", stringify!($config), "`] makes one, and Burn's layer converts into one.")]
        #[derive(Module, Debug)]
        #[module(custom_display)]
        #[non_exhaustive]
        pub struct $layer {
            /// The weight, shaped as in Burn's layer and in PyTorch's.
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
            pub groups: usize,
            $(
                #[doc = $doc]
                #[module(skip)]
                pub $own: $own_type,
            )+
            $(
                #[doc = $more_doc]
                #[module(skip)]
                pub $more: $more_type,
            )?
            /// How it may be computed. No record holds this.
            #[module(skip)]
            pub policy: Policy,
        }

        impl $layer {
            /// Applies the layer to `[N, in, *size]`.
            ///
            /// # Panics
            ///
            /// If [`Self::try_forward`] would return an error.
            #[track_caller]
            pub fn forward(&self, input: Tensor<$rank>) -> Tensor<$rank> {
                let bias = self.bias.as_ref().map(Param::val);
                crate::$function(input, self.weight.val(), bias, self.operation())
            }

            /// Applies the layer, or says why it cannot run.
            pub fn try_forward(&self, input: Tensor<$rank>) -> Result<Tensor<$rank>> {
                let bias = self.bias.as_ref().map(Param::val);
                crate::$fallible(input, self.weight.val(), bias, self.operation())
            }

            /// The same layer under another policy.
            #[must_use]
            pub fn with_policy(self, policy: Policy) -> Self {
                Self { policy, ..self }
            }

            $(
                #[doc = concat!("The same layer with another [`Self::", stringify!($more), "`].")]
                #[must_use]
                pub fn $setter(self, $more: impl Into<$more_type>) -> Self {
                    Self { $more: $more.into(), ..self }
                }
            )?

            fn operation(&self) -> ops::$layer {
                let $module = self;
                $operation.stride(self.stride).dilation(self.dilation).groups(self.groups).policy(self.policy)
            }
        }

        impl ModuleDisplay for $layer {
            fn custom_settings(&self) -> Option<DisplaySettings> {
                DisplaySettings::new().with_new_line_after_attribute(false).optional()
            }

            fn custom_content(&self, content: Content) -> Option<Content> {
                let shape = self.weight.dims();
                let (whole, split) = (shape[0], shape[1] * self.groups);
                let (inputs, outputs) = if $transposed { (whole, split) } else { (split, whole) };
                let content = content
                    .add("ch_in", &inputs)
                    .add("ch_out", &outputs)
                    .add_debug_attribute("stride", &self.stride)
                    .add_debug_attribute("kernel_size", &self.kernel_size)
                    .add_debug_attribute("dilation", &self.dilation)
                    .add("groups", &self.groups)
                    $(.add_debug_attribute(stringify!($own), &self.$own))+;
                $(
                    let is_set = self.$more != $initial;
                    let content = if is_set { content.add_debug_attribute(stringify!($more), &self.$more) } else { content };
                )?
                content.optional()
            }
        }

        impl From<burn::nn::conv::$layer> for $layer {
            fn from(layer: burn::nn::conv::$layer) -> Self {
                let burn::nn::conv::$layer { weight, bias, stride, kernel_size, dilation, groups, $($own,)+ .. } = layer;
                Self { weight, bias, stride, kernel_size, dilation, groups, $($own,)+ $($more: $initial,)? policy: Policy::new() }
            }
        }
    };
}

#[cfg(feature = "conv")]
macro_rules! conv_layer {
    ($layer:ident, $config:ident, $rank:literal, $d:literal, $extents:ty, $ones:tt, $padding:ty, $valid:tt) => {
        conv_layer!($layer, $config, $rank, $d, $extents, $ones, $padding, $valid, {
            /// The input's channels, and the output's.
            pub channels: [usize; 2],
        } => |config| config.channels);
    };
    (
        $layer:ident, $config:ident, $rank:literal, $d:literal, $extents:ty, $ones:tt, $padding:ty, $valid:tt,
        $fields:tt => |$this:ident| $channels:expr
    ) => {
        layer! {
            $layer, $config, conv, try_conv, $rank, $d, $extents, $ones,
            channels $fields => |$this| $channels,
            transposed: false,
            own {
                #[doc = "The padding. Unlike Burn's, `Same` allows for the dilation."]
                padding: $padding = $valid,
            },
            unrecorded {
                #[doc = "What the padding holds: zeros at first. No config or record holds this."]
                padding_mode: ops::PadModes<$d> = ops::PadModes::from(ops::PadMode::Zeros), with_padding_mode,
            },
            operation: |layer| ops::$layer::new().padding(layer.padding.to_padding()).padding_mode(layer.padding_mode)
        }
    };
}

#[cfg(feature = "conv")]
conv_layer!(Conv1d, Conv1dConfig, 3, 1, usize, "1", PaddingConfig1d, "PaddingConfig1d::Valid", {
    /// The input's channels.
    pub channels_in: usize,
    /// The output's channels.
    pub channels_out: usize,
} => |config| [config.channels_in, config.channels_out]);
#[cfg(feature = "conv")]
conv_layer!(
    Conv2d,
    Conv2dConfig,
    4,
    2,
    [usize; 2],
    "[1; 2]",
    PaddingConfig2d,
    "PaddingConfig2d::Valid"
);
#[cfg(feature = "conv")]
conv_layer!(
    Conv3d,
    Conv3dConfig,
    5,
    3,
    [usize; 3],
    "[1; 3]",
    PaddingConfig3d,
    "PaddingConfig3d::Valid"
);

#[cfg(feature = "conv-transpose")]
macro_rules! transposed_layer {
    ($layer:ident, $config:ident, $rank:literal, $d:literal, $extents:ty, $ones:tt, $zeros:tt) => {
        layer! {
            $layer, $config, conv_transpose, try_conv_transpose, $rank, $d, $extents, $ones,
            channels {
                /// The input's channels, and the output's.
                pub channels: [usize; 2],
            } => |config| config.channels,
            transposed: true,
            own {
                #[doc = "How much is cropped from both ends of each output axis."]
                padding: $extents = $zeros,
                #[doc = "How much is added to the end of each output axis."]
                padding_out: $extents = $zeros,
            },
            unrecorded {},
            operation: |layer| ops::$layer::new().padding(layer.padding).output_padding(layer.padding_out)
        }
    };
}

#[cfg(feature = "conv-transpose")]
transposed_layer!(ConvTranspose1d, ConvTranspose1dConfig, 3, 1, usize, "1", "0");
#[cfg(feature = "conv-transpose")]
transposed_layer!(ConvTranspose2d, ConvTranspose2dConfig, 4, 2, [usize; 2], "[1; 2]", "[0; 2]");
#[cfg(feature = "conv-transpose")]
transposed_layer!(ConvTranspose3d, ConvTranspose3dConfig, 5, 3, [usize; 3], "[1; 3]", "[0; 3]");
