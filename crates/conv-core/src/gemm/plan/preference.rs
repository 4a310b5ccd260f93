//! The heuristic: which variants to try for a problem, best first.

use cubecl::prelude::DeviceProperties;

use super::{
    routes::{axes_to_merge, halo_blueprint, halo_pays},
    shapes::Staging,
};
use crate::{
    Policy,
    Variant::{self, *},
    gemm::{
        kernels::{blueprint::Extent, tile::TileGrid},
        problem::Problem,
    },
    internal::is_software,
};

/// Below this many rows or columns, a staged tile would be mostly padding.
const LEAST_SIDE: usize = 8;

pub fn gather_preference(
    device: &DeviceProperties,
    policy: &Policy,
    problem: &Problem,
) -> Vec<Variant> {
    let depthwise = problem.channels() * problem.outputs() <= 4;
    let problem = &problem.with_merged_phases(axes_to_merge(problem));
    let columns = problem.columns();
    let depth = if problem.phases() == 1 { problem.depth() } else { problem.channels() };
    let staged = if columns.min(depth) < LEAST_SIDE {
        Vec::new()
    } else {
        let tiles =
            TileGrid::new(problem, Extent::new(problem.rows(), columns), Extent::new(128, 128));
        let multiprocessors = device.hardware.num_streaming_multiprocessors.unwrap_or(64) as usize;
        let pays = |variant| {
            let staging = Staging::new(device, policy, problem, variant).ok();
            let blueprint = staging.and_then(|staging| halo_blueprint(device, problem, staging));
            blueprint.is_some_and(|blueprint| halo_pays(problem, &blueprint))
        };
        let narrow = columns <= 64 && problem.channels() >= LEAST_SIDE && !is_software(device);
        let mut variants = staged_by_width(columns, tiles.count() >= multiprocessors);
        variants
            .retain(|&variant| !matches!(variant, CmmaHalo | FmaHalo) || narrow && pays(variant));
        variants
    };
    in_order(device, depthwise, staged)
}

pub fn reduction_preference(device: &DeviceProperties, problem: &Problem) -> Vec<Variant> {
    let (outputs, depth) = (problem.outputs(), problem.depth());
    let staged = match outputs.min(depth) {
        ..LEAST_SIDE => Vec::new(),
        // Slices fill the device whatever the tile, so only its padding counts.
        _ if depth <= 64 => vec![CmmaSmall, FmaSmall, FmaNarrow],
        _ => staged_by_width(outputs, true),
    };
    in_order(device, problem.channels() * outputs <= 16 && problem.groups > 1, staged)
}

fn staged_by_width(outputs: usize, fills_device: bool) -> Vec<Variant> {
    let fills_tiles = outputs.div_ceil(64).is_multiple_of(2) || outputs > 512;
    if outputs <= 32 {
        vec![CmmaHalo, CmmaNarrow, FmaHalo, FmaNarrow]
    } else if fills_device && fills_tiles {
        vec![CmmaLarge, CmmaSmall, FmaLarge, FmaSmall, FmaNarrow]
    } else {
        vec![CmmaHalo, CmmaSmall, FmaHalo, FmaSmall, FmaNarrow]
    }
}

fn in_order(device: &DeviceProperties, depthwise: bool, staged: Vec<Variant>) -> Vec<Variant> {
    let first = depthwise.then_some(Depthwise).into_iter();
    if is_software(device) {
        // Barriers cost a software adapter dearly. The staged kernel is for sums too long for its loops.
        return first.chain([Registers, FmaSmall, Scalar]).collect();
    }
    first.chain(staged).chain([Registers, Scalar]).collect()
}
