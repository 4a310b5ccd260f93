//! The same numbers in every process, and the timing of a step.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use burn::{
    module::{Module, ModuleMapper, Param},
    tensor::{Device, Tensor, TensorData},
};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

const WARM_UPS: usize = 2;
const TIMED: usize = 5;

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    /// With compiling and tuning.
    pub first: Duration,
    /// The median step.
    pub steady: Duration,
    /// The first step's tensors.
    results: Vec<Vec<f32>>,
}

impl Measurement {
    /// Each `step` ends by reading its results back.
    pub fn of(mut step: impl FnMut() -> Result<Vec<Vec<f32>>>) -> Result<Self> {
        let mut timed = || {
            let start = Instant::now();
            step().map(|results| (start.elapsed(), results))
        };
        let (first, results) = timed()?;
        ensure!(results.iter().flatten().all(|value| value.is_finite()), "a result is not finite");
        let times = (0..WARM_UPS + TIMED).map(|_| Ok(timed()?.0));
        let mut times = times.collect::<Result<Vec<_>>>()?.split_off(WARM_UPS);
        times.sort();
        Ok(Self { first, steady: times[TIMED / 2], results })
    }

    /// The largest over the tensors, each as a fraction of the expected one's norm.
    pub fn difference(&self, expected: &Self) -> Result<f64> {
        let lengths = |side: &Self| Vec::from_iter(side.results.iter().map(Vec::len));
        ensure!(lengths(self) == lengths(expected), "the results have other sizes");
        let square = |value: f32| f64::from(value).powi(2);
        let differences = self.results.iter().zip(&expected.results).map(|(found, expected)| {
            let error: f64 = found.iter().zip(expected).map(|(a, b)| square(a - b)).sum();
            let norm: f64 = expected.iter().copied().map(square).sum();
            (error / norm.max(f64::MIN_POSITIVE)).sqrt()
        });
        Ok(differences.fold(0.0, f64::max))
    }
}

/// Draws on the host, since each backend has a generator of its own.
pub struct Numbers(Rng);

impl Numbers {
    pub fn seeded() -> Self {
        Self(Rng::with_seed(1))
    }

    /// The first `count` numbers, as a file holds them.
    pub fn bytes(mut self, count: usize) -> Vec<u8> {
        (0..count).flat_map(|_| self.0.f32().to_ne_bytes()).collect()
    }

    pub fn uniform<const R: usize>(
        &mut self,
        shape: [usize; R],
        bound: f32,
        device: &Device,
    ) -> Tensor<R> {
        let values = (0..shape.iter().product()).map(|_| (self.0.f32() * 2.0 - 1.0) * bound);
        Tensor::from_data(TensorData::new(Vec::from_iter(values), shape), device)
    }

    pub fn initialise<M: Module>(&mut self, model: M) -> M {
        model.map(self)
    }
}

impl ModuleMapper for Numbers {
    fn map_float<const R: usize>(&mut self, parameter: Param<Tensor<R>>) -> Param<Tensor<R>> {
        parameter.map(|old| {
            let (shape, device) = (old.dims(), old.device());
            let fan_in = shape[1..].iter().product::<usize>() as f32;
            // Biases share their rank with variances, which must be positive.
            let new = match R {
                1 => self.uniform(shape, 0.1, &device) + 0.2,
                _ => self.uniform(shape, fan_in.sqrt().recip(), &device),
            };
            new.set_require_grad(old.is_require_grad())
        })
    }
}
