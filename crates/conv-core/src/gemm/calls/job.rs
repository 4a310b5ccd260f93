//! A checked problem, and its schedule under the heuristic's variant or a forced one.

use super::packed::Packing;
use crate::{
    Error, Policy, Result,
    gemm::{families::family_of, heuristic, problem::Problem},
    internal::{Device, Layout, Schedule},
};

/// With the device and the policy, all that a schedule depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Job {
    /// An fprop or a dgrad that packs its own weight.
    Gather(Problem),
    /// The same with a weight that was packed beforehand, and lies in this layout.
    Packed(Problem, Packing, Layout),
    /// A wgrad.
    Reduction(Problem),
}

impl Job {
    /// What the heuristic or the policy's forced variant would launch on a device, which need not be present.
    pub fn schedule(&self, device: &'static Device, policy: Policy) -> Result<Schedule> {
        let mut schedule = Schedule::new(device, policy, self.problem().operand_bytes());
        self.add_to(&mut schedule).map(|()| schedule)
    }

    pub fn problem(&self) -> &Problem {
        let (Self::Gather(problem) | Self::Packed(problem, ..) | Self::Reduction(problem)) = self;
        problem
    }

    /// Adds its launches to those of a larger call.
    pub fn add_to(&self, schedule: &mut Schedule) -> Result<()> {
        let (problem, Schedule { device, policy, .. }) = (self.problem(), &*schedule);
        let preferred = match self {
            Self::Gather(_) => heuristic::gather(device, policy, problem, false),
            Self::Packed(_, packing, _) => vec![packing.variant],
            Self::Reduction(_) => heuristic::reduction(device, policy, problem),
        };
        schedule.remark = problem.leaves_source().then_some("checks for padding");
        problem.padded.map(|padded| padded.prepare(schedule)).transpose()?;
        schedule.choose(&preferred, |schedule| match self {
            Self::Gather(_) => family_of(schedule.variant).gather(schedule, problem),
            Self::Reduction(_) => family_of(schedule.variant).reduction(schedule, problem),
            Self::Packed(_, packing, packed) if schedule.variant == packing.variant => {
                packing.format.gather(schedule, problem, *packed)
            }
            Self::Packed(..) => Err(Error::PackedForAnother),
        })?;
        problem.padded.map_or(Ok(()), |padded| padded.finish(schedule))
    }
}
