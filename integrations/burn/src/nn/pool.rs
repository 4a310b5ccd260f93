//! Pooling layers. Their arguments are checked when they are applied.

use burn::{
    config::Config,
    nn::{PaddingConfig1d, PaddingConfig2d, PaddingConfig3d},
    tensor::{Int, Tensor},
};

use super::{padding::ToPadding, stateless::stateless_layer};
use crate::ops;

/// Writes a pool whose windows slide.
macro_rules! sliding {
    (
        $layer:ident, $config:ident, $function:ident, $fallible:ident,
        [$rank:literal, $extents:ty, $stride:ident, $padding:ty, $valid:tt],
        { $($fields:tt)* } => |$this:ident| $operation:expr
    ) => {
        #[doc = concat!("How to make a [`", stringify!($layer), "`].")]
        #[derive(Config, Debug)]
        pub struct $config {
            /// The window's extents.
            pub kernel_size: $extents,
            /// The step from one window to the next.
            #[config(default = "kernel_size")]
            pub $stride: $extents,
            /// The padding.
            #[config(default = $valid)]
            pub padding: $padding,
            /// Whether a last window that overhangs is kept.
            #[config(default = false)]
            pub ceil_mode: bool,
            $($fields)*
        }

        impl $config {
            /// The layer.
            pub fn init(&self) -> $layer {
                let $this = self;
                let operation = $operation.stride(self.$stride).padding(self.padding.to_padding());
                operation.ceil_mode(self.ceil_mode).into()
            }
        }

        stateless_layer! {
            $layer(ops::$layer) from $config: $function, $fallible(input: Tensor<$rank>) -> Tensor<$rank>
        }
    };
}

/// Writes a pool that is given the size of its output.
macro_rules! resizing {
    ($layer:ident, $config:ident, $extents:ty, $($forward:tt)+) => {
        #[doc = concat!("How to make a [`", stringify!($layer), "`].")]
        #[derive(Config, Debug)]
        pub struct $config {
            /// The output's spatial extents.
            pub output_size: $extents,
        }

        impl $config {
            /// The layer.
            pub fn init(&self) -> $layer {
                ops::$layer::new(self.output_size).into()
            }
        }

        stateless_layer! { $layer(ops::$layer) from $config: $($forward)+ }
    };
}

/// Writes every pool of one rank. Burn calls the stride `stride` in 1D and `strides` above.
macro_rules! pools {
    (
        $rank:literal, $extents:ty, $ones:tt, $stride:ident, $padding:ty, $valid:tt;
        $max:ident $max_config:ident, $avg:ident $avg_config:ident, $lp:ident $lp_config:ident,
        $adaptive_max:ident $adaptive_max_config:ident, $adaptive_avg:ident $adaptive_avg_config:ident,
        $unpool:ident $unpool_config:ident
    ) => {
        sliding!($max, $max_config, max_pool, try_max_pool, [$rank, $extents, $stride, $padding, $valid], {
            /// The step from one tap to the next.
            #[config(default = $ones)]
            pub dilation: $extents,
        } => |config| ops::$max::new(config.kernel_size).dilation(config.dilation));

        sliding!($avg, $avg_config, avg_pool, try_avg_pool, [$rank, $extents, $stride, $padding, $valid], {
            /// Whether taps in the padding count.
            #[config(default = true)]
            pub count_include_pad: bool,
        } => |config| ops::$avg::new(config.kernel_size).count_include_pad(config.count_include_pad));

        sliding!($lp, $lp_config, lp_pool, try_lp_pool, [$rank, $extents, $stride, $padding, $valid], {
            /// The norm's exponent.
            #[config(default = 2.0)]
            pub p: f32,
        } => |config| ops::$lp::new(config.p, config.kernel_size));

        resizing!($adaptive_max, $adaptive_max_config, $extents,
            adaptive_max_pool, try_adaptive_max_pool(input: Tensor<$rank>) -> Tensor<$rank>);
        resizing!($adaptive_avg, $adaptive_avg_config, $extents,
            adaptive_avg_pool, try_adaptive_avg_pool(input: Tensor<$rank>) -> Tensor<$rank>);
        resizing!($unpool, $unpool_config, $extents,
            max_unpool, try_max_unpool(input: Tensor<$rank>, indices: Tensor<$rank, Int>) -> Tensor<$rank>);
    };
}

pools! {
    3, usize, "1", stride, PaddingConfig1d, "PaddingConfig1d::Valid";
    MaxPool1d MaxPool1dConfig, AvgPool1d AvgPool1dConfig, LpPool1d LpPool1dConfig,
    AdaptiveMaxPool1d AdaptiveMaxPool1dConfig, AdaptiveAvgPool1d AdaptiveAvgPool1dConfig,
    MaxUnpool1d MaxUnpool1dConfig
}
pools! {
    4, [usize; 2], "[1; 2]", strides, PaddingConfig2d, "PaddingConfig2d::Valid";
    MaxPool2d MaxPool2dConfig, AvgPool2d AvgPool2dConfig, LpPool2d LpPool2dConfig,
    AdaptiveMaxPool2d AdaptiveMaxPool2dConfig, AdaptiveAvgPool2d AdaptiveAvgPool2dConfig,
    MaxUnpool2d MaxUnpool2dConfig
}
pools! {
    5, [usize; 3], "[1; 3]", strides, PaddingConfig3d, "PaddingConfig3d::Valid";
    MaxPool3d MaxPool3dConfig, AvgPool3d AvgPool3dConfig, LpPool3d LpPool3dConfig,
    AdaptiveMaxPool3d AdaptiveMaxPool3dConfig, AdaptiveAvgPool3d AdaptiveAvgPool3dConfig,
    MaxUnpool3d MaxUnpool3dConfig
}

/// Converts each of Burn's pools that we have too.
macro_rules! from_burn {
    ($($layer:ident)+: |$pool:ident, $operation:ident| $convert:expr) => {$(
        impl From<burn::nn::pool::$layer> for $layer {
            fn from($pool: burn::nn::pool::$layer) -> Self {
                use ops::$layer as $operation;
                $convert.into()
            }
        }
    )+};
}

from_burn!(MaxPool1d MaxPool2d: |pool, Operation| Operation::new(pool.kernel_size)
    .stride(pool.stride)
    .padding(pool.padding.to_padding())
    .dilation(pool.dilation)
    .ceil_mode(pool.ceil_mode));
from_burn!(AvgPool1d AvgPool2d: |pool, Operation| Operation::new(pool.kernel_size)
    .stride(pool.stride)
    .padding(pool.padding.to_padding())
    .count_include_pad(pool.count_include_pad)
    .ceil_mode(pool.ceil_mode));
from_burn!(AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d: |pool, Operation| Operation::new(pool.output_size));
