//! Where a call's schedule comes from: the thread's memory, the heuristic or the tuner.

use std::sync::Arc;

use super::{job::Job, memo::Key, tuning::Candidates};
use crate::{
    Policy, Result, Strategy,
    internal::{Call, Operands},
};

impl Job {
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
