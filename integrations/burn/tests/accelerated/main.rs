//! Burn's own functions under `accelerate`, against the same functions on Burn's Flex backend.

mod between;
mod deform;
mod epilogues;
mod folding;
mod operations;
mod programs;
mod resnet;
mod settings;
mod training;
mod weights;

use std::sync::{Mutex, MutexGuard, PoisonError};

use burn::{
    backend::DispatchDevice,
    tensor::{Device, Tensor, TensorData},
};
use cubeconv_burn::{Report, accelerate, report};
use testkit::{Dtype, Failure, Values, compare, coverage, eighths, is_old_mesa, is_processor};

/// The report counts for the whole process, so tests take turns.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    accelerate().unwrap();
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Burn's own reductions and matmuls use shared memory, whatever the driver.
fn burn_s_kernels_crash() -> bool {
    let device = Device::default();
    matches!(device.as_dispatch(), DispatchDevice::Cube(device) if is_old_mesa(&device.client()))
}

fn is_on_processor() -> bool {
    let device = Device::default();
    matches!(device.as_dispatch(), DispatchDevice::Cube(device) if is_processor(&device.client()))
}

/// Runs a test of what only the processor takes over, or says that it was left out.
fn on_processor(what: &str, test: impl FnOnce()) {
    let obstacle = (!is_on_processor()).then(|| "it stays Burn's on this device".into());
    coverage::unless_prevented(obstacle, "accelerate", what, Dtype::F32, test);
}

/// Runs a test that needs Burn's reductions or matmuls, or says that it was left out.
fn with_burn_s_kernels(what: &str, test: impl FnOnce()) {
    let obstacle = burn_s_kernels_crash().then(|| "Burn's own kernels crash Mesa 22".into());
    coverage::unless_prevented(obstacle, "accelerate", what, Dtype::F32, test);
}

fn settled() -> Report {
    Device::default().sync().unwrap();
    report()
}

fn constant<const R: usize>(values: &Values, device: &Device) -> Tensor<R> {
    let singles = Vec::from_iter(values.iter().map(|&value| value as f32));
    Tensor::from_data(TensorData::new(singles, values.shape()), device)
}

fn drawn<const R: usize>(shape: [usize; R], device: &Device) -> Tensor<R> {
    constant(&(eighths(&shape, shape.iter().sum::<usize>() as u64) / 4.0), device)
}

fn values<const R: usize>(tensor: &Tensor<R>) -> Values {
    Values::from_shape_vec(&tensor.dims()[..], tensor.try_to_vec_as().unwrap()).unwrap()
}

/// What one run added to the report.
struct Counted {
    before: Report,
    after: Report,
}

impl Counted {
    /// Requires `program` to give the same values on the accelerated device as on Flex.
    #[track_caller]
    fn matching_flex(program: impl Fn(&Device) -> Vec<Values>) -> Self {
        Self::within(|_| 2e-5, program).unwrap()
    }

    /// The same for a deep program, within a `fraction` of each result's largest value or of 1.
    fn compared_to_flex(
        fraction: f64,
        program: impl Fn(&Device) -> Vec<Values>,
    ) -> Result<Self, Failure> {
        Self::within(|expected| fraction * expected.fold(1.0, |most, x| x.abs().max(most)), program)
    }

    fn within(
        tolerance: impl Fn(&Values) -> f64,
        program: impl Fn(&Device) -> Vec<Values>,
    ) -> Result<Self, Failure> {
        let (before, found) = (settled(), program(&Device::default()));
        let (after, expected) = (settled(), program(&Device::flex()));
        assert_eq!(found.len(), expected.len());
        for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
            compare(expected, found, Dtype::F32, tolerance(expected))
                .map_err(|failure| format!("result {index}: {failure}"))?;
        }
        Ok(Self { before, after })
    }

    fn all_taken(&self) -> usize {
        self.after.taken().map(|(name, _)| self.taken(name)).sum()
    }

    fn taken(&self, name: &str) -> usize {
        let count = |report: &Report| {
            report.taken().find(|&(taken, _)| taken == name).map_or(0, |(_, calls)| calls)
        };
        count(&self.after) - count(&self.before)
    }

    fn fused(&self) -> usize {
        self.after.fused() - self.before.fused()
    }

    /// Requires each of these to have run on our kernels, and nothing to have been left to Burn's.
    #[track_caller]
    fn took(&self, names: &[&str]) -> &Self {
        assert!(names.iter().all(|name| self.taken(name) > 0), "{names:?} in\n{}", self.after);
        assert!(self.after.left().eq(self.before.left()), "{}", self.after);
        self
    }
}
