//! Gradient descent on the mean square difference, from coarse copies of the pictures to fine ones.

use anyhow::Result;
use grid_sample::{
    AffineSample2d, SamplePadding,
    cubecl::prelude::Client,
    tensor::{self, TensorHandle},
};
use image::{
    Rgb32FImage,
    imageops::{FilterType, resize},
};

use crate::{picture::SIDE, transform::Transform};

/// A coarse level sees far, and a fine one sees precisely.
pub const SIDES: [usize; 4] = [SIDE / 32, SIDE / 16, SIDE / 4, SIDE];
const STEPS: usize = 100;
const STEPS_BETWEEN_REPORTS: usize = 25;
/// The length of a level's first step, in its own pixels, and the part of it that the last has.
const FIRST_STEP: f32 = 0.5;
const LAST_PART: f32 = 0.01;
/// How slowly the running means of the gradient and of its square forget, as in Adam.
const MEMORY: [f32; 2] = [0.8, 0.95];

/// The two pictures at one resolution.
pub struct Level<'a> {
    client: &'a Client,
    side: usize,
    moving: TensorHandle,
    /// Channel by channel, as a download gives them.
    target: Vec<f32>,
}

impl<'a> Level<'a> {
    pub fn new(
        client: &'a Client,
        moving: &Rgb32FImage,
        target: &Rgb32FImage,
        side: usize,
    ) -> Result<Self> {
        let [moving, target] = [moving, target].map(|picture| {
            planes(&resize(picture, side as u32, side as u32, FilterType::Triangle))
        });
        Ok(Self {
            client,
            side,
            moving: tensor::upload(client, [1, 3, side, side], &moving)?,
            target,
        })
    }

    /// Improves a transform, and now and then reports the step, its loss and where it stands.
    pub fn descend(
        &self,
        mut transform: Transform,
        report: impl Fn(usize, f32, Transform),
    ) -> Result<Transform> {
        let mut means = [[0.0f32; 2]; 4];
        for step in 1..=STEPS {
            let (loss, gradient) = self.loss_and_gradient(transform)?;
            if step == 1 || step.is_multiple_of(STEPS_BETWEEN_REPORTS) {
                report(step, loss, transform);
            }
            let pixels = FIRST_STEP * LAST_PART.powf(step as f32 / STEPS as f32);
            for ((entry, means), slope) in transform.0.iter_mut().zip(&mut means).zip(gradient) {
                let [mean, square] = [0, 1].map(|moment| {
                    let latest = [slope, slope * slope][moment];
                    means[moment] = latest + MEMORY[moment] * (means[moment] - latest);
                    means[moment] / (1.0 - MEMORY[moment].powi(step as i32))
                });
                *entry -= pixels * 2.0 / self.side as f32 * mean / (square.sqrt() + 1e-12);
            }
        }
        Ok(transform)
    }

    fn loss_and_gradient(&self, transform: Transform) -> Result<(f32, [f32; 4])> {
        let Self { client, side, moving, target } = self;
        let theta = tensor::upload(client, [1, 2, 3], &transform.theta())?;
        let warped = sampler(*side).forward(client, moving, &theta)?;

        let count = target.len() as f32;
        let errors = tensor::download::<f32>(client, &warped)?.into_iter().zip(target);
        let errors: Vec<f32> = errors.map(|(found, wanted)| found - wanted).collect();
        let loss = errors.iter().map(|error| error * error).sum::<f32>() / count;
        let slopes: Vec<f32> = errors.iter().map(|error| 2.0 * error / count).collect();

        let grad_output = tensor::upload(client, &warped.shape()[..], &slopes)?;
        let grad_theta = sampler(*side).backward_theta(client, &grad_output, moving, &theta)?;
        Ok((loss, Transform::gradient(&tensor::download(client, &grad_theta)?)))
    }
}

/// A picture under a transform.
pub fn warp(client: &Client, picture: &Rgb32FImage, transform: Transform) -> Result<Rgb32FImage> {
    let input = tensor::upload(client, [1, 3, SIDE, SIDE], &planes(picture))?;
    let theta = tensor::upload(client, [1, 2, 3], &transform.theta())?;
    let values = tensor::download::<f32>(client, &sampler(SIDE).forward(client, &input, &theta)?)?;
    Ok(Rgb32FImage::from_fn(SIDE as u32, SIDE as u32, |x, y| {
        [0, 1, 2].map(|channel| values[(channel * SIDE + y as usize) * SIDE + x as usize]).into()
    }))
}

fn sampler(side: usize) -> AffineSample2d {
    AffineSample2d::new(side).padding_mode(SamplePadding::Border)
}

fn planes(picture: &Rgb32FImage) -> Vec<f32> {
    (0..3).flat_map(|channel| picture.pixels().map(move |pixel| pixel[channel])).collect()
}
