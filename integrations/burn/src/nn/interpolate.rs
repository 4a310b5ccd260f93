//! Resizing layers, with the meaning that Burn's have: a scale only sets the output's size, corners
//! are aligned by default, and the nearest modes ignore that.

pub use burn::nn::interpolate::InterpolateMode;
use burn::{config::Config, module::Module, tensor::Tensor};
use conv_core::{Error, Policy, Result};

use crate::{
    extension::fail,
    ops::{Resize, ResizeMode},
};

macro_rules! interpolate_layer {
    ($layer:ident, $config:ident, $rank:literal, $d:literal, $extents:ty, $factors:ty) => {
        #[doc = concat!("How to make a [`", stringify!($layer), "`].")]
        #[derive(Config, Debug)]
        pub struct $config {
            /// The output's spatial extents. Either this or `scale_factor` must be set.
            #[config(default = "None")]
            pub output_size: Option<$extents>,
            /// Gives each axis ⌊input·factor⌋ outputs.
            #[config(default = "None")]
            pub scale_factor: Option<$factors>,
            /// How a point between pixels gets its value.
            #[config(default = "InterpolateMode::Nearest")]
            pub mode: InterpolateMode,
            /// Whether the centres of the corner pixels line up, not their outer edges.
            #[config(default = true)]
            pub align_corners: bool,
        }

        impl $config {
            /// The layer.
            pub fn init(&self) -> $layer {
                let Self { output_size, scale_factor, mode, align_corners } = self.clone();
                $layer {
                    output_size,
                    scale_factor,
                    mode,
                    align_corners,
                    antialias: false,
                    policy: Policy::new(),
                }
            }
        }

        /// [`resize`](crate::resize()) as a layer.
        #[doc = concat!("[`", stringify!($config), "`] makes one.")]
        #[derive(Module, Debug)]
        #[non_exhaustive]
        pub struct $layer {
            /// The output's spatial extents.
            #[module(skip)]
            pub output_size: Option<$extents>,
            /// Gives each axis ⌊input·factor⌋ outputs.
            #[module(skip)]
            pub scale_factor: Option<$factors>,
            /// How a point between pixels gets its value.
            #[module(skip)]
            pub mode: InterpolateMode,
            /// Whether the centres of the corner pixels line up, not their outer edges.
            pub align_corners: bool,
            /// Whether the filter widens where an axis shrinks. No config or record holds this.
            #[module(skip)]
            pub antialias: bool,
            /// How it may be computed. No config or record holds this.
            #[module(skip)]
            pub policy: Policy,
        }

        impl $layer {
            /// Applies the layer to `[N, C, *size]`.
            ///
            /// # Panics
            ///
            /// If [`Self::try_forward`] would return an error.
            #[track_caller]
            pub fn forward(&self, input: Tensor<$rank>) -> Tensor<$rank> {
                match self.try_forward(input) {
                    Ok(output) => output,
                    Err(error) => fail("resize", &error),
                }
            }

            /// Applies the layer, or says why it cannot run.
            pub fn try_forward(&self, input: Tensor<$rank>) -> Result<Tensor<$rank>> {
                let scale = self.scale_factor.map(Factors::<$d>::widened);
                let sized = match (self.output_size, scale) {
                    (Some(size), None) => Resize::<$d>::to_size(size),
                    (None, Some(scale)) => sized_by(scale, &input.dims())?,
                    _ => {
                        return Err(Error::invalid(
                            "the output",
                            "given twice or not at all",
                            "either a size or a scale",
                        ));
                    }
                };
                let operation = in_mode(sized, &self.mode, self.align_corners);
                crate::try_resize(input, operation.antialias(self.antialias).policy(self.policy))
            }

            /// The same layer with antialiasing on or off.
            #[must_use]
            pub fn with_antialias(self, antialias: bool) -> Self {
                Self { antialias, ..self }
            }

            /// The same layer under another policy.
            #[must_use]
            pub fn with_policy(self, policy: Policy) -> Self {
                Self { policy, ..self }
            }
        }
    };
}

interpolate_layer!(Interpolate1d, Interpolate1dConfig, 3, 1, usize, f32);
interpolate_layer!(Interpolate2d, Interpolate2dConfig, 4, 2, [usize; 2], [f32; 2]);
interpolate_layer!(Interpolate3d, Interpolate3dConfig, 5, 3, [usize; 3], [f32; 3]);

/// Burn writes one axis's factor bare, and several as an array.
trait Factors<const D: usize> {
    fn widened(self) -> [f64; D];
}

impl Factors<1> for f32 {
    fn widened(self) -> [f64; 1] {
        [self.into()]
    }
}

impl<const D: usize> Factors<D> for [f32; D] {
    fn widened(self) -> [f64; D] {
        self.map(f64::from)
    }
}

fn sized_by<const D: usize>(scale: [f64; D], input: &[usize]) -> Result<Resize<D>> {
    let output = Resize::<D>::by_scale(scale).output_shape(input)?;
    Ok(Resize::to_size(std::array::from_fn::<_, D, _>(|axis| output[axis + 2])))
}

fn in_mode<const D: usize>(
    resize: Resize<D>,
    mode: &InterpolateMode,
    align_corners: bool,
) -> Resize<D> {
    let smooth = |mode| resize.mode(mode).align_corners(align_corners);
    match mode {
        InterpolateMode::Nearest => resize.mode(ResizeMode::Nearest),
        InterpolateMode::NearestExact => resize.mode(ResizeMode::NearestExact),
        InterpolateMode::Linear => smooth(ResizeMode::Linear),
        InterpolateMode::Cubic => smooth(ResizeMode::Cubic),
        InterpolateMode::Lanczos => smooth(ResizeMode::Lanczos),
    }
}
