//! Applying a policy's strategy to an operation's kernels.

use super::Dispatch;
use crate::{Error, Launch, Plan, Policy, Result, Strategy, Variant};

/// Plans the forced variant, or else the first of `preferred` that can run.
///
/// When none can, the error is the last one's, so the list ends with the most general kernel.
pub fn choose<T>(
    policy: &Policy,
    preferred: &[Variant],
    plan: impl Fn(Variant) -> Result<T>,
) -> Result<T> {
    match policy.strategy {
        Strategy::Force(variant) => plan(variant),
        Strategy::Heuristic | Strategy::Autotune => {
            let (&last, others) = preferred.split_last().unwrap_or((&Variant::Scalar, &[]));
            others.iter().find_map(|&variant| plan(variant).ok()).map_or_else(|| plan(last), Ok)
        }
    }
}

pub fn is_deterministic(policy: &Policy) -> bool {
    policy.deterministic
}

pub fn unavailable<T>(variant: Variant, reason: &'static str) -> Result<T> {
    Err(Error::VariantUnavailable { variant, reason })
}

pub fn not_offered<T>(variant: Variant) -> Result<T> {
    unavailable(variant, "this operation has no such kernel")
}

/// The temporary memory that a call on operands of this size may take.
pub fn workspace_allowance(policy: &Policy, operand_bytes: usize) -> usize {
    operand_bytes.saturating_add(64 << 20).min(policy.workspace_limit.unwrap_or(usize::MAX))
}

pub fn expect_workspace(variant: Variant, needed: usize, allowed: usize) -> Result<()> {
    if needed <= allowed { Ok(()) } else { Err(Error::WorkspaceLimit { variant, needed, allowed }) }
}

/// The public account of some dispatches, leaving out those that have no work.
pub fn describe<'a>(
    variant: Variant,
    workspace: usize,
    jobs: impl IntoIterator<Item = (String, &'a Dispatch)>,
) -> Plan {
    let launches = jobs
        .into_iter()
        .filter(|(_, dispatch)| !dispatch.is_empty())
        .map(|(job, dispatch)| Launch { job, cubes: dispatch.cubes, units: dispatch.units })
        .collect();
    Plan { variant, launches, workspace }
}
