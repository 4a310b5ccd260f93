//! An operation's options as JSON has them.

use anyhow::{Context, Result, ensure};
use conv_core::Policy;
use conv_gemm_args::Conv;
use conv_transpose::ConvTranspose;
use grid_sample::{GridSample, PaddingMode};
use im2col::Im2col;
use pool3d::MaxPool;
use serde::Deserialize;
use testkit::with_rank;

use super::{Operation, Pass, Shapes, array};

#[derive(Clone, Deserialize)]
pub struct Slide {
    pub stride: Vec<usize>,
    pub padding: Vec<(usize, usize)>,
    pub dilation: Vec<usize>,
}

#[derive(Deserialize)]
#[serde(remote = "PaddingMode", rename_all = "lowercase")]
enum PaddingModeName {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Options {
    Conv {
        #[serde(flatten)]
        slide: Slide,
        groups: usize,
    },
    ConvTranspose {
        #[serde(flatten)]
        slide: Slide,
        groups: usize,
        output_padding: Vec<usize>,
    },
    MaxPool {
        #[serde(flatten)]
        slide: Slide,
        kernel: Vec<usize>,
        ceil_mode: bool,
    },
    Im2col {
        #[serde(flatten)]
        slide: Slide,
        kernel: Vec<usize>,
    },
    GridSample {
        #[serde(with = "PaddingModeName")]
        padding_mode: PaddingMode,
        align_corners: bool,
    },
}

impl Options {
    /// What `options` ask for that the op crates do not have, if anything.
    pub fn missing_feature(
        options: &serde_json::Value,
        roles: &Shapes,
        pass: Pass,
    ) -> Option<String> {
        let op = options["op"].as_str()?;
        let missing =
            if !["conv", "conv_transpose", "max_pool", "im2col", "grid_sample"].contains(&op) {
                format!("`{op}`")
            } else if op == "grid_sample" && options["mode"] != "linear" {
                format!("sampling with the mode {}", options["mode"])
            } else if !options["activation"].is_null() || roles.optional("residual").is_some() {
                "an activation or residual".into()
            } else if pass == Pass::Backward && op != "max_pool" {
                format!("the backward pass of `{op}`")
            } else {
                return None;
            };
        Some(format!("{missing} is not implemented"))
    }

    pub fn parse(options: &serde_json::Value) -> Result<Self> {
        Self::deserialize(options).context("its options are malformed")
    }

    /// The operation for an input of these shapes.
    pub fn build(&self, shapes: &Shapes, policy: Policy) -> Result<Box<dyn Operation>> {
        let axes = shapes.get("input")?.len();
        let least = if matches!(self, Self::GridSample { .. }) { 4 } else { 3 };
        ensure!((least..=5).contains(&axes), "input has {axes} axes; expected {least} to 5");
        if let Self::GridSample { padding_mode, align_corners } = *self {
            return Ok(with_rank!(axes - 2, D in [2, 3] => {
                Box::new(GridSample::<D>::new().padding_mode(padding_mode).align_corners(align_corners).policy(policy))
            }));
        }
        with_rank!(axes - 2, D in [1, 2, 3] => self.windowed::<D>(policy))
    }

    fn windowed<const D: usize>(&self, policy: Policy) -> Result<Box<dyn Operation>> {
        let per_axis = array::<usize, D>;
        macro_rules! finish {
            ($operation:expr, $slide:ident) => {
                Box::new(
                    $operation
                        .stride(per_axis("stride", &$slide.stride)?)
                        .padding(array::<_, D>("padding", &$slide.padding)?)
                        .dilation(per_axis("dilation", &$slide.dilation)?)
                        .policy(policy),
                )
            };
        }
        Ok(match self {
            Self::Conv { slide, groups } => finish!(Conv::<D>::new().groups(*groups), slide),
            Self::ConvTranspose { slide, groups, output_padding } => {
                let output_padding = per_axis("output_padding", output_padding)?;
                finish!(
                    ConvTranspose::<D>::new().groups(*groups).output_padding(output_padding),
                    slide
                )
            }
            Self::MaxPool { slide, kernel, ceil_mode } => {
                finish!(MaxPool::<D>::new(per_axis("kernel", kernel)?).ceil_mode(*ceil_mode), slide)
            }
            Self::Im2col { slide, kernel } => {
                finish!(Im2col::<D>::new(per_axis("kernel", kernel)?), slide)
            }
            Self::GridSample { .. } => unreachable!("sampling has no window"),
        })
    }
}
