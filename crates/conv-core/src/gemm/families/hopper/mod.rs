//! The GEMM on Hopper: `wgmma` fed by TMA, for 16-bit values and TF32.
//!
//! TMA reads an image channels-last. One that lies otherwise is copied first.

mod gather;
mod kernel;
mod left;
mod lines;
mod loaders;
mod pipeline;
mod ptx;
mod rate;
mod reduction;
mod results;
mod ring;
mod scheduler;

use std::sync::Arc;

use cubecl::prelude::ElemType;

pub use self::{pipeline::stage_k, rate::wgmma_probe};

use self::gather::{Weights, schedule_gather};
use super::{Family, Format};
use crate::{
    Result, Variant,
    gemm::{parts::weights::WeightMatrix, problem::Problem, routes::Routes},
    internal::{Layout, Schedule, WIDTH, saturating_product, unavailable},
    tensor::Element,
};

pub struct Hopper;

impl Family for Hopper {
    fn format(
        &self,
        schedule: &Schedule,
        problem: &Problem,
        routes: Routes,
    ) -> Result<Arc<dyn Format>> {
        let dtype = multiplied_type(schedule, problem)?;
        let (problem, run) = (routes.without_blocks().restate(problem), 16 / dtype.size());
        let matrix = WeightMatrix::new(&problem, [run, 1, 1], run, dtype);
        // A warp stores eight rows by a few columns, which should then lie along a channels-first line.
        let phases_fastest = problem.output.lane_axis() == WIDTH && problem.axes[2].merged > 2;
        Ok(Arc::new(Columns(WeightMatrix { k_major: true, phases_fastest, ..matrix })))
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        let dtype = multiplied_type(schedule, problem)?;
        let merges = Routes::EXACT.restate(problem).merged() != [1; 3];
        match Weights::in_place(problem, dtype).filter(|_| !merges) {
            Some(weights) => schedule_gather(schedule, *problem, weights, dtype),
            None => self.pack_and_gather(schedule, problem),
        }
    }

    fn reduction(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        let dtype = multiplied_type(schedule, problem)?;
        reduction::schedule_reduction(schedule, *problem, dtype)
    }
}

/// The weight as `[(group, column), tap, channel]`, with each tap aligned for TMA.
#[derive(Debug)]
struct Columns(WeightMatrix);

impl Format for Columns {
    fn merged(&self) -> [usize; 3] {
        self.0.merged
    }

    fn pack(&self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout> {
        self.0.pack(schedule, self.0.restate(problem)?)
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem, packed: Layout) -> Result<()> {
        let (dtype, problem) = (multiplied_type(schedule, problem)?, self.0.restate(problem)?);
        let WeightMatrix { groups, rows, columns, channels, .. } = self.0;
        let shape = [groups * columns, problem.channels(), saturating_product(problem.kernel())];
        let weights = Weights::packed(packed.with_axes(&shape, &[rows, 1, channels]));
        schedule_gather(schedule, problem, weights, dtype)
    }
}

/// The type that `wgmma` would multiply, if it can run at all.
fn multiplied_type(schedule: &Schedule, problem: &Problem) -> Result<ElemType> {
    let stored = problem.source.dtype;
    let dtype = schedule.policy.multiplied_type(stored);
    if schedule.device.has_wgmma && (dtype.size() == 2 || stored == f32::TYPE && dtype != stored) {
        return Ok(dtype);
    }
    let reason = "it needs 16-bit values or TF32, a Hopper card and the `cuda-cpp` runtime";
    unavailable(Variant::Wgmma, reason)
}
