//! The kernels for the processor, where a unit is a thread and a tile fills its vector registers.
//!
//! They use no shared memory, so any device can be forced to run the direct and the depthwise ones.

mod depthwise;
mod direct;
mod in_order;
mod shared;
pub mod winograd;

use std::sync::Arc;

pub use self::direct::bias::sum_channels;

use self::{
    depthwise::{DepthwisePlan, GroupPanels},
    direct::{ColumnPanels, gather_unpacked, schedule_reduction},
    shared::microkernel::Microkernel,
};
use super::{Family, Format};
use crate::{
    Result,
    gemm::{problem::Problem, routes::Routes},
    internal::{Device, DeviceKind, Schedule},
};

/// The direct convolution, or the depthwise one where that suits the problem.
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
        gather_unpacked(schedule, problem)
            .unwrap_or_else(|| self.pack_and_gather(schedule, problem))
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
