//! Adam, with a progress bar.

use anyhow::{Result, ensure};
use burn::{
    module::Module,
    optim::{AdamConfig, GradientsParams},
    tensor::Tensor,
};
use indicatif::{ProgressBar, ProgressStyle};

/// How much to train, and on what.
#[derive(Clone, Copy)]
pub struct Schedule {
    /// Voxels along each axis of a volume.
    pub edge: usize,
    /// Channels at full resolution.
    pub width: usize,
    pub batch: usize,
    pub steps: usize,
    /// The first step's. It falls to 0 along half a cosine.
    pub learning_rate: f64,
}

/// Descends on `loss`, which draws a new batch each time.
pub fn train<M: Module>(
    mut model: M,
    schedule: Schedule,
    mut loss: impl FnMut(&M) -> Tensor<1>,
) -> Result<M> {
    let mut optimizer = AdamConfig::new().init();
    let progress = ProgressBar::new(schedule.steps as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} steps, {eta} left {msg}")?);
    for step in 0..schedule.steps {
        let loss = loss(&model);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        let angle = std::f64::consts::PI * step as f64 / schedule.steps as f64;
        model =
            optimizer.step(schedule.learning_rate * (1.0 + angle.cos()) / 2.0, model, gradients);

        let loss: f32 = loss.try_into_scalar()?;
        ensure!(loss.is_finite(), "the loss is {loss} at step {step}");
        progress.set_message(format!("loss {loss:.4}"));
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(model)
}
