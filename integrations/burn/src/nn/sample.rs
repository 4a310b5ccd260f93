//! Sampling layers.

use burn::{
    config::Config,
    tensor::{
        Tensor,
        ops::{GridSampleOptions, GridSamplePaddingMode, InterpolateMode},
    },
};
use conv_core::{Result, SampleArgs};

use super::stateless::stateless_layer;
use crate::{extension::fail, ops};

macro_rules! sampler {
    (
        $layer:ident, $config:ident { $(#[$doc:meta] $size:ident: $extents:ty)? },
        $($forward:tt)+
    ) => {
        #[doc = concat!("How to make a [`", stringify!($layer), "`].")]
        #[derive(Config, Debug)]
        pub struct $config {
            $(#[$doc] pub $size: $extents,)?
            /// How a point between pixels gets its value. `Bilinear` and `Bicubic` serve 3D too.
            #[config(default = "InterpolateMode::Bilinear")]
            pub mode: InterpolateMode,
            /// What lies outside the input.
            #[config(default = "GridSamplePaddingMode::Zeros")]
            pub padding_mode: GridSamplePaddingMode,
            /// Whether -1 and 1 lie on the corner pixels' centres, not their outer edges.
            #[config(default = false)]
            pub align_corners: bool,
        }

        impl $config {
            /// The layer.
            ///
            /// # Panics
            ///
            /// If [`Self::try_init`] would return an error.
            #[track_caller]
            pub fn init(&self) -> $layer {
                match self.try_init() {
                    Ok(layer) => layer,
                    Err(error) => fail(stringify!($config), &error),
                }
            }

            /// The layer, unless the mode is one that no sampler has.
            pub fn try_init(&self) -> Result<$layer> {
                let options = GridSampleOptions::new(self.mode.clone()).with_padding_mode(self.padding_mode);
                let (mode, padding_mode, _) = SampleArgs::try_from(options)?.parts();
                let operation = ops::$layer::new($(self.$size)?).mode(mode).padding_mode(padding_mode);
                Ok(operation.align_corners(self.align_corners).into())
            }
        }

        stateless_layer! { $layer(ops::$layer) from $config: $($forward)+ }
    };
}

macro_rules! samplers {
    (
        $rank:literal, $extents:ty;
        $grid:ident $grid_config:ident, $flow:ident $flow_config:ident, $affine:ident $affine_config:ident
    ) => {
        sampler!($grid, $grid_config {},
            grid_sample, try_grid_sample(input: Tensor<$rank>, grid: Tensor<$rank>) -> Tensor<$rank>);
        sampler!($flow, $flow_config {},
            flow_sample, try_flow_sample(input: Tensor<$rank>, flow: Tensor<$rank>) -> Tensor<$rank>);
        sampler!($affine, $affine_config {
            /// The output's spatial extents.
            output_size: $extents
        }, affine_sample, try_affine_sample(input: Tensor<$rank>, theta: Tensor<3>) -> Tensor<$rank>);
    };
}

samplers! {
    4, [usize; 2];
    GridSample2d GridSample2dConfig, FlowSample2d FlowSample2dConfig, AffineSample2d AffineSample2dConfig
}
samplers! {
    5, [usize; 3];
    GridSample3d GridSample3dConfig, FlowSample3d FlowSample3dConfig, AffineSample3d AffineSample3dConfig
}
