//! Which variants to try for a problem, best first. Each kind of device has its own rules.

mod gpu;
mod software;

use crate::{
    Policy, Variant,
    gemm::{problem::Problem, routes::Routes},
    internal::{Device, DeviceKind},
};

pub fn gather(device: &Device, policy: &Policy, problem: &Problem) -> Vec<Variant> {
    let depthwise = problem.channels() * problem.outputs() <= 4;
    let problem = &Routes::ALL.without_blocks().restate(device, problem);
    let general = match device.kind {
        DeviceKind::Gpu => gpu::gather(device, policy, problem),
        DeviceKind::SoftwareDriver | DeviceKind::Processor => software::gather(problem),
    };
    depthwise.then_some(Variant::Depthwise).into_iter().chain(general).collect()
}

pub fn reduction(device: &Device, problem: &Problem) -> Vec<Variant> {
    let depthwise = problem.channels() * problem.outputs() <= 16 && problem.groups > 1;
    let general = match device.kind {
        DeviceKind::Gpu => gpu::reduction(problem),
        DeviceKind::SoftwareDriver | DeviceKind::Processor => software::GENERAL.into(),
    };
    depthwise.then_some(Variant::Depthwise).into_iter().chain(general).collect()
}
