//! Groups of very few channels on the processor, with vectors across the groups.

mod direct;
mod halo;
mod strip;

use cubecl::prelude::*;

use self::{
    direct::{Direct, gather::direct_fprop, reduction::direct_wgrad},
    halo::{HaloTiling, gather::halo_fprop, reduction::halo_wgrad},
};
use super::microkernel::Microkernel;
use crate::{
    Result,
    gemm::problem::Problem,
    internal::{CHANNEL, Copying, Device, Layout, Schedule, copy},
};

/// A halo serves every layout. A channels-last layer needs one only for a large window's wgrad.
pub struct DepthwisePlan {
    vector: Microkernel,
    halo: HaloTiling,
    direct: Option<Direct>,
}

impl DepthwisePlan {
    /// Present where vectors are fuller across groups than across one group's output channels, and
    /// the windows fit a thread.
    pub fn new(device: &Device, problem: &Problem, vector: Microkernel) -> Option<Self> {
        let few = problem.channels() * problem.outputs() <= 4 && problem.groups > problem.outputs();
        let halo = few.then(|| HaloTiling::new(device, problem, vector.lanes))??;
        Some(Self { vector, halo, direct: Direct::new(device, problem, vector, halo.capacity) })
    }

    pub fn gather(
        self,
        schedule: &mut Schedule,
        mut problem: Problem,
        packed: Layout,
    ) -> Result<()> {
        // Overlapping vectors write some outputs twice, and would add such a residual twice.
        if std::mem::take(&mut problem.finish.in_place) {
            let Layout { shape, dtype, .. } = problem.output;
            let lane_axis =
                if self.direct.is_some() { CHANNEL } else { problem.output.lane_axis() };
            let residual = schedule.workspace(Layout::packed(shape, lane_axis, dtype))?;
            copy(schedule, "copy the residual", [&problem.output, &residual], Copying::Fastest)?;
            problem.finish.residual = Some(residual);
        }
        match self.direct {
            Some(direct) => direct_fprop(schedule, problem, direct, packed),
            None => halo_fprop(schedule, problem, self.halo, self.vector, packed),
        }
    }

    pub fn reduction(self, schedule: &mut Schedule, problem: Problem) -> Result<()> {
        match self.direct.filter(|_| direct::is_bound_by_memory(&problem)) {
            Some(direct) => direct_wgrad(schedule, problem, direct),
            None => halo_wgrad(schedule, problem, self.halo, self.vector),
        }
    }
}

/// Where a vector of groups starts. The last overlaps the one before it, so that it is full too.
#[cube]
fn first_group<V: Size>(panel: usize, groups: usize) -> usize {
    min(panel * V::value(), max(groups, V::value()) - V::value())
}
