//! Which variants to try for a problem, best first. Each kind of device has its own rules.

mod gpu;
mod processor;
mod software;

use crate::{
    Policy, Variant,
    gemm::{problem::Problem, routes::Routes},
    internal::{Device, DeviceKind},
};

/// `is_packed` says that the weight is to be packed once for many calls.
pub fn gather(
    device: &Device,
    policy: &Policy,
    problem: &Problem,
    is_packed: bool,
) -> Vec<Variant> {
    let depthwise = problem.channels() * problem.outputs() <= 4;
    let routes = if is_packed { Routes::EXACT } else { Routes::unpacked(device, problem) };
    let merged = &routes.without_blocks().restate(problem);
    match device.kind {
        DeviceKind::Gpu => after_depthwise(depthwise, gpu::gather(device, policy, merged)),
        DeviceKind::SoftwareDriver => after_depthwise(depthwise, software::gather(merged)),
        DeviceKind::Processor => processor::gather(device, policy, problem, is_packed),
    }
}

pub fn reduction(device: &Device, policy: &Policy, problem: &Problem) -> Vec<Variant> {
    let depthwise = problem.channels() * problem.outputs() <= 16 && problem.groups > 1;
    match device.kind {
        DeviceKind::Gpu => after_depthwise(depthwise, gpu::reduction(problem)),
        DeviceKind::SoftwareDriver => after_depthwise(depthwise, software::GENERAL.into()),
        DeviceKind::Processor => processor::reduction(device, policy, problem),
    }
}

fn after_depthwise(depthwise: bool, general: Vec<Variant>) -> Vec<Variant> {
    depthwise.then_some(Variant::Depthwise).into_iter().chain(general).collect()
}
