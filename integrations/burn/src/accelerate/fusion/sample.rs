//! Burn's `interpolate` with its gradient, and its grid sampling.

use burn::tensor::ops::GridSampleOptions;
use burn_ir::{
    FloatOperationIr as Float, InterpolateModeIr as Mode, InterpolateOptionsIr,
    ModuleOperationIr as Module, OperationIr, TensorIr,
};
use conv_core::{Result, SampleArgs};

use super::{
    claim::Claim,
    stage::{Stage, lacks, order_of},
};
use crate::ops::{GridSample2d, Resize2d, ResizeMode};

pub fn claim(operations: &[OperationIr]) -> Option<Claim> {
    Some(match operations.first()? {
        OperationIr::Module(Module::Interpolate(call)) => {
            let call = call.clone();
            Claim::new(move |stage| {
                let resize = resize(stage, &call.x, call.output_size, &call.options)?;
                stage.map([&call.x, &call.x, &call.out], |client, input, output| {
                    resize.forward_into(client, input, output)
                })
            })
        }
        OperationIr::Module(Module::InterpolateBackward(call)) => {
            let call = call.clone();
            Claim::new(move |stage| {
                let resize = resize(stage, &call.x, call.output_size, &call.options)?;
                stage.map([&call.grad, &call.x, &call.out], |client, gradient, result| {
                    resize.backward_input_into(client, gradient, result)
                })
            })
        }
        OperationIr::Float(_, Float::GridSample2d(call)) => {
            let call = call.clone();
            Claim::new(move |stage| {
                let args = SampleArgs::try_from(GridSampleOptions::from(call.options.clone()))?;
                let sample = GridSample2d::from(args).policy(stage.policy());
                let (input, grid) = (stage.read(&call.tensor)?, stage.read(&call.grid)?);
                stage.write([&call.out], order_of(&input), |client, results| {
                    sample.forward_into(client, &input, &grid, &results[0])
                })
            })
        }
        _ => return None,
    })
}

/// Burn's nearest modes ignore `align_corners`, and pick their pixels in exact arithmetic.
fn resize(
    stage: &Stage,
    input: &TensorIr,
    size: [usize; 2],
    options: &InterpolateOptionsIr,
) -> Result<Resize2d> {
    let resize = Resize2d::to_size(size).policy(stage.policy());
    let nearest = |mode, halves: usize| {
        let agrees = |(&from, to): (&usize, usize)| {
            let step = (from as f64 / to as f64) as f32;
            let rounded = |index: usize| ((index as f32 + halves as f32 / 2.0) * step) as usize;
            (0..to).all(|index| rounded(index) == (2 * index + halves) * from / (2 * to))
        };
        let is_same = stage.shape(input)[2..].iter().zip(size).all(agrees);
        if is_same {
            Ok(resize.mode(mode))
        } else {
            Err(lacks("Burn's choice of the nearest pixels at these sizes"))
        }
    };
    let smooth = |mode| Ok(resize.mode(mode).align_corners(options.align_corners));
    match &options.mode {
        Mode::Nearest => nearest(ResizeMode::Nearest, 0),
        Mode::NearestExact => nearest(ResizeMode::NearestExact, 1),
        Mode::Bilinear => smooth(ResizeMode::Linear),
        Mode::Bicubic => smooth(ResizeMode::Cubic),
        Mode::Lanczos3 => smooth(ResizeMode::Lanczos),
    }
}
