//! The kernels for the processor, where a unit is a thread and a tile fills its vector registers.
//!
//! They use no shared memory, so any device can run them when it is forced to.

mod bias;
mod block;
mod depthwise;
mod gather;
mod lines;
mod microkernel;
mod panels;
mod prefetch;
mod reduction;
mod stretch;
mod unpacked;

use std::sync::Arc;

pub use self::bias::sum_channels;

use self::{
    depthwise::DepthwisePlan,
    gather::schedule_gather,
    microkernel::Microkernel,
    panels::{LastPanel, pack_weight},
    reduction::schedule_reduction,
};
use super::{Family, Format};
use crate::{
    Error, Result,
    gemm::{problem::Problem, routes::Routes},
    internal::{BATCH, CHANNEL, Device, DeviceKind, Layout, Schedule},
};

pub struct Processor;

impl Family for Processor {
    fn is_worth_tuning(&self, device: &Device) -> bool {
        device.kind == DeviceKind::Processor
    }

    fn format(
        &self,
        schedule: &Schedule,
        problem: &Problem,
        routes: Routes,
    ) -> Result<Arc<dyn Format>> {
        let (device, dtype) = (schedule.device, problem.accumulator_type());
        let vector = Microkernel::one_vector(device, dtype);
        if routes.fixed_strides && DepthwisePlan::new(device, problem, vector).is_some() {
            return Ok(Arc::new(GroupPanels(vector)));
        }
        Ok(Arc::new(ColumnPanels(Microkernel::for_gather(device, problem))))
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        let microkernel = Microkernel::for_gather(schedule.device, problem);
        if unpacked::pays(schedule.device, problem, microkernel) {
            return schedule_gather(schedule, problem, microkernel, None);
        }
        self.pack_and_gather(schedule, problem)
    }

    fn reduction(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        let (device, dtype) = (schedule.device, problem.accumulator_type());
        let vector = Microkernel::one_vector(device, dtype);
        if let Some(plan) = DepthwisePlan::new(device, problem, vector) {
            return plan.reduction(schedule, *problem);
        }
        schedule_reduction(schedule, problem, Microkernel::new(device, dtype, problem.outputs()))
    }
}

/// The weight as `[group, panel, tap, channel, column]`, so that a microkernel reads it in order.
/// For dot products, the channels and the columns change places.
#[derive(Debug)]
struct ColumnPanels(Microkernel);

impl Format for ColumnPanels {
    fn pack(&self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout> {
        let mut problem = *problem;
        if self.0.dots.is_some() {
            problem.weight.shape.swap(BATCH, CHANNEL);
            problem.weight.strides.swap(BATCH, CHANNEL);
        }
        pack_weight(schedule, &problem, self.0, LastPanel::VectorsOverlap)
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem, packed: Layout) -> Result<()> {
        schedule_gather(schedule, problem, self.0, Some(packed))
    }
}

/// The same with the groups as the columns, and a group's output channels as the groups.
#[derive(Debug)]
struct GroupPanels(Microkernel);

impl Format for GroupPanels {
    fn pack(&self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout> {
        pack_weight(schedule, &problem.with_groups_as_columns(), self.0, LastPanel::Overlapping)
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem, packed: Layout) -> Result<()> {
        let plan = DepthwisePlan::new(schedule.device, problem, self.0);
        plan.ok_or(Error::PackedForAnother)?.gather(schedule, *problem, packed)
    }
}
