//! The heuristic for the processor, which takes Winograd's algorithm where its estimate is lower.

use crate::{
    Policy, Variant,
    gemm::{families::processor::winograd, problem::Problem},
    internal::Device,
};

/// The others pad their weights less, for a call with little workspace.
const GENERAL: [Variant; 3] = [Variant::Processor, Variant::Registers, Variant::Scalar];

pub fn gather(
    device: &Device,
    policy: &Policy,
    problem: &Problem,
    is_packed: bool,
) -> Vec<Variant> {
    after_winograd(winograd::gather_wins(device, policy, problem, is_packed))
}

pub fn reduction(device: &Device, policy: &Policy, problem: &Problem) -> Vec<Variant> {
    after_winograd(winograd::reduction_wins(device, policy, problem))
}

fn after_winograd(wins: bool) -> Vec<Variant> {
    wins.then_some(Variant::Winograd).into_iter().chain(GENERAL).collect()
}
