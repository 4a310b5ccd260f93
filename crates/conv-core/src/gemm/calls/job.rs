//! A checked problem, and how its variant is chosen: from memory, by the heuristic or by the tuner.

use std::sync::Arc;

use super::{memo::Key, packed::Packing, tuning::Candidates};
use crate::{
    Error, Policy, Result, Strategy,
    gemm::{families::family_of, heuristic, problem::Problem},
    internal::{Call, Device, Layout, Operands, Schedule},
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
        let (Self::Gather(problem) | Self::Packed(problem, ..) | Self::Reduction(problem)) = self;
        let preferred = match self {
            Self::Gather(_) => heuristic::gather(device, &policy, problem),
            Self::Packed(_, packing, _) => vec![packing.variant],
            Self::Reduction(_) => heuristic::reduction(device, problem),
        };
        let mut schedule = Schedule::new(device, policy, problem.operand_bytes());
        schedule.remark = problem.leaves_source().then_some("checks for padding");
        problem.padded.map(|padded| padded.prepare(&mut schedule)).transpose()?;
        schedule.choose(&preferred, |schedule| match self {
            Self::Gather(_) => family_of(schedule.variant).gather(schedule, problem),
            Self::Reduction(_) => family_of(schedule.variant).reduction(schedule, problem),
            Self::Packed(_, packing, packed) if schedule.variant == packing.variant => {
                packing.format.gather(schedule, problem, *packed)
            }
            Self::Packed(..) => Err(Error::PackedForAnother),
        })?;
        problem.padded.map(|padded| padded.finish(&mut schedule)).transpose()?;
        Ok(schedule)
    }

    /// Until the tuner has met the problem, the call's plan is the heuristic's.
    pub(super) fn call<'a>(self, operands: Operands<'a>, policy: Policy) -> Result<Call<'a>> {
        let policy = operands.directed(policy);
        let (device, key) = (operands.device, Key::new(operands.device, policy, self));
        if let Some(schedule) = key.recall() {
            return Ok(operands.call(schedule));
        }
        let schedule = Arc::new(key.job.schedule(device, policy)?);
        let tunes = policy.strategy == Strategy::Autotune && !policy.deterministic;
        let candidates = key.job.tuning_key().filter(|_| tunes).and_then(|problem| {
            let forced =
                |variant| key.job.schedule(device, policy.strategy(Strategy::Force(variant)));
            Candidates::new(operands.client, problem, |variant| forced(variant).ok())
        });
        let Some(candidates) = candidates else {
            key.remember(schedule.clone());
            return Ok(operands.call(schedule));
        };
        // Trials would add such a residual again and again.
        if matches!(&key.job, Self::Gather(problem) if problem.finish.in_place) {
            return Ok(operands.call(candidates.winner().unwrap_or(schedule)));
        }
        let schedule = candidates.winner().unwrap_or(schedule);
        Ok(operands.call(schedule.clone()).tuned_by(move |run| {
            if !candidates.have_room() {
                return run(&schedule);
            }
            candidates.launch_fastest(run);
            if let Some(winner) = candidates.winner() {
                key.remember(winner);
            }
        }))
    }

    /// Everything that a kernel's speed can depend on, or `None` if there is no choice to make.
    fn tuning_key(&self) -> Option<String> {
        let (job, problem) = match self {
            Self::Gather(problem) if problem.batch() > 0 => ("gather", problem),
            Self::Reduction(problem) if problem.batch() > 0 => ("reduction", problem),
            _ => return None,
        };
        let axes = problem.axes.map(|axis| (axis.phases, axis.row_step, axis.tap_step, axis.lead));
        let tensors: Vec<_> =
            problem.tensors().map(|layout| (layout.shape, layout.strides)).collect();
        Some(format!("{job} {} {axes:?} {tensors:?}", problem.source.dtype))
    }
}
