//! The heuristic for a software driver, where barriers are dear.

use crate::{Variant, gemm::problem::Problem};

/// The kernel through shared memory is only for sums too long for the driver's loops.
pub const GENERAL: [Variant; 3] = [Variant::Registers, Variant::FmaSmall, Variant::Scalar];

pub fn gather(problem: &Problem) -> Vec<Variant> {
    // The driver gathers lane by lane, so with so few columns it pays to share loads along a strip:
    // 5 times on nnunet-stem's input gradient.
    let strips = problem.columns() <= 4 && problem.phase_taps() > 1;
    strips.then_some(Variant::Depthwise).into_iter().chain(GENERAL).collect()
}
