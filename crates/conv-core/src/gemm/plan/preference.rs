//! The heuristic: which variants to try for a problem, best first.
//!
//! Each list runs from the newest instructions to the oldest, and a device takes the first that it has.

use cubecl::prelude::DeviceProperties;

use super::{
    routes::{axes_to_merge, halo_blueprint, halo_pays},
    shapes::{TileShape, warpgroup_sums},
};
use crate::{
    Policy,
    Variant::{self, *},
    gemm::{
        families::{hopper::kernel::PANEL, tiled::blueprint::Extent},
        parts::tile::TileGrid,
        problem::Problem,
    },
    internal::{is_software, multiprocessors},
};

/// Below this many rows or columns, a staged tile would be mostly padding.
const LEAST_SIDE: usize = 8;

const HALOS: [Variant; 3] = [MmaHalo, CmmaHalo, FmaHalo];
const NARROW: [Variant; 3] = [MmaNarrow, CmmaNarrow, FmaNarrow];
/// The narrow `mma` tile also comes 64 wide.
const MEDIUM: [Variant; 3] = [MmaNarrow, CmmaSmall, FmaSmall];
const SMALL: [Variant; 3] = [MmaSmall, CmmaSmall, FmaSmall];
const LARGE: [Variant; 3] = [MmaLarge, CmmaLarge, FmaLarge];

pub fn gather_preference(
    device: &DeviceProperties,
    policy: &Policy,
    problem: &Problem,
) -> Vec<Variant> {
    let depthwise = problem.channels() * problem.outputs() <= 4;
    let problem = &problem.with_merged_phases(axes_to_merge(device, problem));
    let (columns, channels) = (problem.columns(), problem.channels());
    // A software adapter gathers lane by lane, so with so few columns it pays to share loads along
    // a strip: 5 times on nnunet-stem's input gradient.
    let depthwise = depthwise || is_software(device) && columns <= 4 && problem.phase_taps() > 1;
    let depth = if problem.phases() == 1 { problem.k() } else { channels };
    let tiles = |rows, across| {
        TileGrid::new(problem, Extent::new(problem.rows(), columns), Extent::new(rows, across))
            .count()
    };
    let fills = |rows, across| fills_waves(device, tiles(rows, across));
    let halo_pays = |&variant: &Variant| {
        let shape = TileShape::new(device, policy, problem.source.dtype, columns, variant).ok();
        let blueprint = shape.and_then(|shape| halo_blueprint(device, problem, shape));
        blueprint.is_some_and(|blueprint| halo_pays(problem, &blueprint))
    };

    let mut staged = Vec::new();
    // `wgmma` on half the card is still as fast as `mma.sync` on all of it.
    let share = warpgroup_sums(columns);
    let warpgroup_tiles = tiles(2 * share.rows, share.columns);
    if columns > 64 && channels >= 64 && warpgroup_tiles >= multiprocessors(device) / 2 {
        staged.push(Wgmma);
    }
    let plain = match columns {
        ..=32 => NARROW,
        _ if fills(128, 128) && fills_large_tiles(columns) => LARGE,
        _ if fills(256, 64) => MEDIUM,
        _ => SMALL,
    };
    for (halo, plain) in HALOS.into_iter().zip(plain) {
        // Matrix instructions can afford a tile that is mostly padding, as on nnunet-stem's input gradient.
        let wide_enough = columns >= LEAST_SIDE || halo != FmaHalo;
        let narrow = columns <= 64 && channels >= LEAST_SIDE && wide_enough && !is_software(device);
        staged.extend(narrow.then_some(halo).filter(halo_pays));
        staged.extend((columns.min(depth) >= LEAST_SIDE).then_some(plain));
    }
    in_order(device, depthwise, staged)
}

/// Splits fill the device whatever the tile, so only its padding counts.
pub fn reduction_preference(device: &DeviceProperties, problem: &Problem) -> Vec<Variant> {
    let (outputs, channels, depth) = (problem.outputs(), problem.channels(), problem.k());
    let plain = match outputs {
        _ if depth <= 64 => SMALL,
        ..=32 => NARROW,
        _ if fills_large_tiles(outputs) => LARGE,
        _ => MEDIUM,
    };
    // On inception-conv4a, over half of what `wgmma` multiplies would be padding.
    let used = |length: usize, side: usize| length as f64 / (length.div_ceil(side) * side) as f64;
    let dense = used(outputs, 2 * PANEL) * used(channels, PANEL) >= 0.5;
    let wide = outputs > 64 && channels >= 64 && dense && depth >= 256 && problem.rows() >= 1024;
    let staged =
        wide.then_some(Wgmma).into_iter().chain(plain).filter(|_| outputs.min(depth) >= LEAST_SIDE);
    in_order(device, channels * outputs <= 16 && problem.groups > 1, staged.collect())
}

/// Whether this many cubes keep two thirds of the multiprocessors busy, the last wave included.
fn fills_waves(device: &DeviceProperties, cubes: usize) -> bool {
    cubes / 2 >= cubes.next_multiple_of(multiprocessors(device)) / 3
}

fn fills_large_tiles(columns: usize) -> bool {
    columns.div_ceil(64).is_multiple_of(2) || columns > 512
}

fn in_order(device: &DeviceProperties, depthwise: bool, mut staged: Vec<Variant>) -> Vec<Variant> {
    let first = depthwise.then_some(Depthwise).into_iter();
    if is_software(device) {
        // Barriers cost a software adapter dearly. The staged kernel is for sums too long for its loops.
        return first.chain([Registers, FmaSmall, Scalar]).collect();
    }
    // The large tile does not fit the least shared memory that WebGPU allows.
    staged.extend(staged.contains(&FmaLarge).then_some(FmaSmall));
    first.chain(staged).chain([Registers, Scalar]).collect()
}
