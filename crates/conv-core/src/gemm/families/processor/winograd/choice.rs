//! Which transforms suit a problem, and whether any is faster than the direct convolution.

use super::{
    cost,
    gather_blocks::GatherBlocks,
    matrices::{Transform, Transforms},
    reduction_blocks::ReductionBlocks,
    tiling::Tiling,
    weights::WeightLayout,
};
use crate::{
    Policy,
    gemm::{
        families::processor::shared::microkernel::Microkernel,
        problem::{GatherAxis, Problem},
    },
    internal::{Device, DeviceKind, Layout, Schedule},
    tensor::Element,
};

/// An estimate is rough, and the direct convolution rounds less and needs less memory.
const LEAST_GAIN: f64 = 1.15;

const F2_3: Transform = Transform::new(2, 3);
const F4_3: Transform = Transform::new(4, 3);
/// Eight points round too much for more than one axis.
const FOR_ONE_AXIS: [Transform; 5] =
    [F2_3, F4_3, Transform::new(6, 3), Transform::new(5, 4), Transform::new(4, 5)];
const FOR_SEVERAL_AXES: [Transform; 3] = [F2_3, F4_3, Transform::new(2, 5)];

/// Why Winograd's algorithm cannot run in this type on this device, if it cannot.
pub fn obstacle(device: &Device, problem: &Problem) -> Option<&'static str> {
    if device.kind != DeviceKind::Processor {
        return Some("it runs on the processor alone");
    }
    (problem.accumulator_type() != f32::TYPE).then_some("f64 and i32 are summed directly")
}

fn tilings(device: &Device, problem: &Problem) -> Vec<Tiling> {
    let microkernel = Microkernel::new(device, f32::TYPE, problem.outputs());
    let can_transform = |axis: &GatherAxis| axis.kernel >= 3 && axis.row_step == 1;
    let with = |transform| {
        problem.axes.map(|axis| if can_transform(&axis) { transform } else { Transform::NONE })
    };
    let mut candidates = match problem.axes.iter().filter(|axis| can_transform(axis)).count() {
        0 => Vec::new(),
        1 => FOR_ONE_AXIS.map(with).into(),
        _ => FOR_SEVERAL_AXES.map(with).into(),
    };
    if problem.axes.iter().all(can_transform) {
        candidates.push([F2_3, F4_3, F4_3]);
    }
    let tiling = |transforms| Tiling::new(problem, Transforms(transforms), microkernel);
    candidates.into_iter().filter_map(tiling).collect()
}

/// The fastest gather, and its cost. A weight that is not packed is transformed in every call.
pub fn gather(
    device: &Device,
    policy: &Policy,
    problem: &Problem,
    is_packed: bool,
) -> Option<(Tiling, f64)> {
    let threads = device.summing_threads(policy, problem.k());
    let estimate = |tiling: Tiling| {
        let vectors = WeightLayout::new(problem, tiling).transformed_vectors();
        let transforming = cost::transform(&tiling, vectors / tiling.transforms.points())
            + 2.0 * vectors as f64 * cost::traffic(tiling.microkernel, vectors as f64);
        let packing = if is_packed { 0.0 } else { cost::LAUNCH + transforming / threads as f64 };
        (tiling, GatherBlocks::new(threads, problem, tiling).cost() + packing)
    };
    tilings(device, problem)
        .into_iter()
        .map(estimate)
        .min_by(|one, other| one.1.total_cmp(&other.1))
}

pub fn reduction(device: &Device, policy: &Policy, problem: &Problem) -> Option<ReductionBlocks> {
    let threads = device.summing_threads(policy, problem.rows());
    let blocks = tilings(device, problem)
        .into_iter()
        .map(|tiling| ReductionBlocks::new(threads, problem, tiling, None));
    blocks.min_by(|one, other| one.cost().total_cmp(&other.cost()))
}

/// The blocks for the device's own threads, which change no result.
///
/// Under a deterministic policy a call takes fewer threads rather than another algorithm, where
/// there is no room for the scratch of all.
pub fn for_the_cores<Blocks, const N: usize>(
    schedule: &Schedule,
    blocks: impl Fn(usize) -> Blocks,
    scratch: impl Fn(&Blocks) -> [Layout; N],
) -> Blocks {
    let mut threads = schedule.device.parallelism;
    while schedule.is_deterministic()
        && threads > 1
        && !has_room(schedule, &scratch(&blocks(threads)))
    {
        threads /= 2;
    }
    blocks(threads)
}

pub fn has_room(schedule: &Schedule, scratch: &[Layout]) -> bool {
    scratch.iter().map(Layout::bytes).fold(0, usize::saturating_add) <= schedule.room()
}

pub fn beats_direct(threads: usize, problem: &Problem, tiling: &Tiling, cost: f64) -> bool {
    // With less than a vector of channels or columns, the direct family has kernels of its own.
    let is_wide = problem.channels().min(problem.outputs()) >= tiling.microkernel.lanes;
    is_wide && LEAST_GAIN * cost < cost::direct(threads, problem, tiling.microkernel)
}

pub fn gather_wins(device: &Device, policy: &Policy, problem: &Problem, is_packed: bool) -> bool {
    let threads = device.summing_threads(policy, problem.k());
    obstacle(device, problem).is_none()
        && gather(device, policy, problem, is_packed)
            .is_some_and(|(tiling, cost)| beats_direct(threads, problem, &tiling, cost))
}

pub fn reduction_wins(device: &Device, policy: &Policy, problem: &Problem) -> bool {
    obstacle(device, problem).is_none()
        && reduction(device, policy, problem).is_some_and(|blocks| {
            beats_direct(blocks.threads, problem, &blocks.tiling, blocks.cost())
        })
}
