//! Timing inference and training.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use burn::{
    module::Module,
    optim::{AdamConfig, GradientsParams},
    tensor::{Device, Tensor},
};
use serde::{Deserialize, Serialize};

const STEPS: usize = 40;
const WARM_UPS: usize = 3;
const LEARNING_RATE: f64 = 1e-3;

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    /// With compiling and tuning.
    pub first: Duration,
    /// The median step.
    pub steady: Duration,
    /// Every step's output or loss, one after the other.
    results: Vec<f32>,
}

impl Measurement {
    /// Each step ends when its result has been read.
    pub fn of<const R: usize>(
        device: &Device,
        mut step: impl FnMut() -> Tensor<R>,
    ) -> Result<Self> {
        device.sync()?;
        let (mut times, mut results) = (Vec::new(), Vec::<f32>::new());
        for _ in 0..STEPS {
            let start = Instant::now();
            results.extend(step().try_to_vec_as::<f32>()?);
            device.sync()?;
            times.push(start.elapsed());
        }
        ensure!(results.iter().all(|value| value.is_finite()), "a result is not finite");
        let (first, mut times) = (times[0], times.split_off(WARM_UPS));
        times.sort();
        Ok(Self { first, steady: times[times.len() / 2], results })
    }

    pub fn of_training<M: Module>(
        device: &Device,
        mut model: M,
        loss: impl Fn(&M) -> Tensor<1>,
    ) -> Result<Self> {
        let mut optimizer = AdamConfig::new().init();
        Self::of(device, || {
            let loss = loss(&model);
            let gradients = GradientsParams::from_grads(loss.backward(), &model);
            model = optimizer.step(LEARNING_RATE, model.clone(), gradients);
            loss
        })
    }

    /// The largest, as a fraction of the largest expected value.
    pub fn difference(&self, expected: &Self) -> Result<f64> {
        ensure!(self.results.len() == expected.results.len(), "the results have other sizes");
        let differences =
            self.results.iter().zip(&expected.results).map(|(found, expected)| found - expected);
        let largest = |most: f32, value: f32| most.max(value.abs());
        Ok((differences.fold(0.0, largest) / expected.results.iter().copied().fold(0.0, largest))
            .into())
    }
}
