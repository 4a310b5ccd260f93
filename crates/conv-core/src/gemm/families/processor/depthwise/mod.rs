//! Groups of very few channels on the processor, with vectors across the groups.

mod halo;

use self::halo::{HaloTiling, gather::halo_fprop, reduction::halo_wgrad};
use super::{
    in_order::{self, InOrder, gather::in_order_fprop, reduction::in_order_wgrad},
    shared::{
        microkernel::Microkernel,
        packing::{LastPanel, pack_weight, packed_weight},
    },
};
use crate::{
    Error, Result,
    gemm::{families::Format, problem::Problem},
    internal::{CHANNEL, Copying, Device, Layout, Schedule, copy},
};

/// A halo serves every layout. A channels-last layer needs one only for a large window's wgrad.
pub struct DepthwisePlan {
    vector: Microkernel,
    halo: HaloTiling,
    in_order: Option<InOrder>,
}

impl DepthwisePlan {
    /// Present where vectors are fuller across groups than across one group's output channels, and
    /// the windows fit a thread.
    pub fn new(device: &Device, problem: &Problem, vector: Microkernel) -> Option<Self> {
        let few = problem.channels() * problem.outputs() <= 4 && problem.groups > problem.outputs();
        let halo = few.then(|| HaloTiling::new(device, problem, vector.lanes))??;
        Some(Self {
            vector,
            halo,
            in_order: InOrder::depthwise(device, problem, vector, halo.capacity),
        })
    }

    fn gather(self, schedule: &mut Schedule, mut problem: Problem, packed: Layout) -> Result<()> {
        // Overlapping vectors write some outputs twice, and would add such a residual twice.
        if std::mem::take(&mut problem.finish.in_place) {
            let Layout { shape, dtype, .. } = problem.output;
            let lane_axis =
                if self.in_order.is_some() { CHANNEL } else { problem.output.lane_axis() };
            let residual = schedule.workspace(Layout::packed(shape, lane_axis, dtype))?;
            copy(schedule, "copy the residual", [&problem.output, &residual], Copying::Fastest)?;
            problem.finish.residual = Some(residual);
        }
        match self.in_order {
            Some(in_order) => in_order_fprop(schedule, problem, in_order, packed),
            None => halo_fprop(schedule, problem, self.halo, self.vector, packed),
        }
    }

    pub fn reduction(self, schedule: &mut Schedule, problem: Problem) -> Result<()> {
        match self.in_order.filter(|_| in_order::is_bound_by_memory(&problem)) {
            Some(in_order) => in_order_wgrad(schedule, problem, in_order),
            None => halo_wgrad(schedule, problem, self.halo, self.vector),
        }
    }
}

/// The weight as panels whose columns are the groups, for each of a group's output channels.
#[derive(Debug)]
pub struct GroupPanels(pub Microkernel);

impl Format for GroupPanels {
    fn pack(&self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout> {
        let problem = problem.with_groups_as_columns();
        let packed = schedule.workspace(packed_weight(&problem, self.0))?;
        pack_weight(schedule, &problem, self.0, LastPanel::Overlapping, packed).map(|()| packed)
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem, packed: Layout) -> Result<()> {
        let plan = DepthwisePlan::new(schedule.device, problem, self.0);
        plan.ok_or(Error::PackedForAnother)?.gather(schedule, *problem, packed)
    }
}
