//! Unfold and fold as layers. As in Burn, the number in a name counts all of the image's axes.

use burn::{config::Config, tensor::Tensor};

use super::stateless::stateless_layer;
use crate::ops;

/// Writes a config with these fields before those of its window.
macro_rules! config {
    (
        $layer:ident, $config:ident, $extents:ty, $ones:tt, $zeros:tt,
        { $($fields:tt)* } => |$this:ident| $operation:expr
    ) => {
        #[doc = concat!("How to make a [`", stringify!($layer), "`].")]
        #[derive(Config, Debug)]
        pub struct $config {
            $($fields)*
            /// The window's extents.
            pub kernel_size: $extents,
            /// The step from one window to the next.
            #[config(default = $ones)]
            pub stride: $extents,
            /// The step from one tap to the next.
            #[config(default = $ones)]
            pub dilation: $extents,
            /// The zeros at both ends of each axis.
            #[config(default = $zeros)]
            pub padding: $extents,
        }

        impl $config {
            /// The layer. Its arguments are checked when it is applied.
            pub fn init(&self) -> $layer {
                let $this = self;
                $operation.stride(self.stride).dilation(self.dilation).padding(self.padding).into()
            }
        }
    };
}

macro_rules! layers {
    (
        $rank:literal, $d:literal, $extents:ty, $ones:tt, $zeros:tt;
        $unfold:ident $unfold_config:ident, $fold:ident $fold_config:ident
    ) => {
        config!($unfold, $unfold_config, $extents, $ones, $zeros, {}
            => |config| ops::Unfold::<$d>::new(config.kernel_size));
        stateless_layer! {
            $unfold(ops::Unfold<$d>) from $unfold_config: unfold, try_unfold(input: Tensor<$rank>) -> Tensor<3>
        }

        config!($fold, $fold_config, $extents, $ones, $zeros, {
            /// The image's spatial extents.
            pub output_size: $extents,
        } => |config| ops::Fold::<$d>::new(config.output_size, config.kernel_size));
        stateless_layer! {
            $fold(ops::Fold<$d>) from $fold_config: fold, try_fold(input: Tensor<3>) -> Tensor<$rank>
        }
    };
}

layers!(3, 1, usize, "1", "0"; Unfold3d Unfold3dConfig, Fold3d Fold3dConfig);
layers!(4, 2, [usize; 2], "[1; 2]", "[0; 2]"; Unfold4d Unfold4dConfig, Fold4d Fold4dConfig);
layers!(5, 3, [usize; 3], "[1; 3]", "[0; 3]"; Unfold5d Unfold5dConfig, Fold5d Fold5dConfig);
