//! The direct convolution: an implicit GEMM with vectors across the output channels.

pub mod bias;
mod gather;
mod gather_blocks;
mod pointwise;
mod reduction;
mod reduction_blocks;
mod unpacked;

pub use self::reduction::schedule_reduction;

use self::gather::schedule_gather;
use super::shared::{
    microkernel::Microkernel,
    packing::{LastPanel, pack_weight, packed_weight},
};
use crate::{
    Result,
    gemm::{families::Format, problem::Problem},
    internal::{BATCH, CHANNEL, Layout, Schedule},
};

/// Schedules a gather whose threads pack their own weights, if that pays.
pub fn gather_unpacked(schedule: &mut Schedule, problem: &Problem) -> Option<Result<()>> {
    let microkernel = Microkernel::for_gather(schedule.device, problem);
    unpacked::pays(schedule.device, problem, microkernel)
        .then(|| schedule_gather(schedule, problem, microkernel, None))
}

/// The weight as `[group, panel, tap, channel, column]`, so that a microkernel reads it in order.
/// For dot products, the channels and the columns change places.
#[derive(Debug)]
pub struct ColumnPanels(pub Microkernel);

impl Format for ColumnPanels {
    fn pack(&self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout> {
        let mut problem = *problem;
        if self.0.dots.is_some() {
            problem.weight.shape.swap(BATCH, CHANNEL);
            problem.weight.strides.swap(BATCH, CHANNEL);
        }
        let packed = schedule.workspace(packed_weight(&problem, self.0))?;
        pack_weight(schedule, &problem, self.0, LastPanel::VectorsOverlap, packed).map(|()| packed)
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem, packed: Layout) -> Result<()> {
        schedule_gather(schedule, problem, self.0, Some(packed))
    }
}
