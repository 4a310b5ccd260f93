//! Winograd's algorithm on the processor: three transforms around a plain GEMM, in one to three axes.
//!
//! A tile whose inputs differ too much in size, or are not finite, is summed directly instead.

mod block;
mod choice;
mod cost;
mod fallback;
mod gather;
mod gather_blocks;
mod images;
mod matrices;
mod outliers;
mod reduction;
mod reduction_blocks;
mod tiling;
mod transform;
mod weights;

use std::sync::Arc;

pub use self::choice::{gather_wins, reduction_wins};

use self::{
    gather::schedule_gather, gather_blocks::GatherBlocks, matrices::Transforms,
    reduction::schedule_reduction, tiling::Tiling, weights::WeightLayout,
};
use super::{
    direct::ColumnPanels,
    shared::{microkernel::Microkernel, packing::packed_weight},
};
use crate::{
    Error, Result, Strategy, Variant,
    gemm::{
        families::{Family, Format},
        problem::Problem,
        routes::Routes,
    },
    internal::{Device, DeviceKind, Layout, Schedule, unavailable},
};

pub struct Winograd;

/// What `choose` finds for a problem that the algorithm can run.
fn chosen<T>(device: &Device, problem: &Problem, choose: impl FnOnce() -> Option<T>) -> Result<T> {
    let misfit =
        "it needs a short kernel with 3 taps or more at stride 1, and no transposed stride";
    match choice::obstacle(device, problem) {
        Some(obstacle) => unavailable(Variant::Winograd, obstacle),
        None => choose().map_or_else(|| unavailable(Variant::Winograd, misfit), Ok),
    }
}

fn gather_blocks(schedule: &Schedule, problem: &Problem, tiling: Tiling) -> GatherBlocks {
    let blocks = |threads| GatherBlocks::new(threads, problem, tiling);
    choice::for_the_cores(schedule, blocks, GatherBlocks::scratch)
}

impl Family for Winograd {
    fn is_worth_tuning(&self, device: &Device) -> bool {
        device.kind == DeviceKind::Processor
    }

    fn format(&self, schedule: &Schedule, problem: &Problem, _: Routes) -> Result<Arc<dyn Format>> {
        let Schedule { device, policy, .. } = *schedule;
        let (Tiling { transforms, microkernel, .. }, _) =
            chosen(device, problem, || choice::gather(device, &policy, problem, true))?;
        Ok(Arc::new(TransformedPanels { transforms, microkernel }))
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        let Schedule { device, policy, .. } = *schedule;
        let (tiling, _) =
            chosen(device, problem, || choice::gather(device, &policy, problem, false))?;
        if problem.batch() == 0 {
            return Ok(());
        }
        let packed = WeightLayout::new(problem, tiling).pack(schedule, problem)?;
        schedule_gather(schedule, problem, gather_blocks(schedule, problem, tiling), packed)
    }

    fn reduction(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        let Schedule { device, policy, .. } = *schedule;
        let blocks = chosen(device, problem, || choice::reduction(device, &policy, problem))?;
        schedule_reduction(schedule, problem, blocks)
    }
}

/// The weight as a [`WeightLayout`] has it.
#[derive(Debug)]
struct TransformedPanels {
    transforms: Transforms,
    microkernel: Microkernel,
}

impl Format for TransformedPanels {
    fn pack(&self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout> {
        let tiling = Tiling::new(problem, self.transforms, self.microkernel);
        WeightLayout::new(problem, tiling.ok_or(Error::PackedForAnother)?).pack(schedule, problem)
    }

    /// Takes the plain panels for an input that tiles would be slower on, or have no room for.
    fn gather(&self, schedule: &mut Schedule, problem: &Problem, packed: Layout) -> Result<()> {
        let is_forced = schedule.policy.strategy == Strategy::Force(Variant::Winograd);
        let threads = schedule.summing_threads(problem.k());
        let blocks = Tiling::new(problem, self.transforms, self.microkernel)
            .filter(|&tiling| {
                let cost = GatherBlocks::new(threads, problem, tiling).cost();
                is_forced || choice::beats_direct(threads, problem, &tiling, cost)
            })
            .map(|tiling| gather_blocks(schedule, problem, tiling))
            .filter(|blocks| is_forced || choice::has_room(schedule, &blocks.scratch()));
        let plain = Layout { buffer: packed.buffer, ..packed_weight(problem, self.microkernel) };
        match blocks {
            Some(blocks) => schedule_gather(schedule, problem, blocks, packed),
            None => ColumnPanels(self.microkernel).gather(schedule, problem, plain),
        }
    }
}
