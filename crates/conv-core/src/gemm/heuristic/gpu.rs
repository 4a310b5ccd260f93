//! The heuristic for a GPU.
//!
//! Each list runs from the newest instructions to the oldest, and a device takes the first that it has.

use crate::{
    Policy,
    Variant::{self, *},
    gemm::{
        families::{hopper, tiled},
        parts::{
            staging,
            tile::{Extent, TileGrid},
        },
        problem::Problem,
    },
    internal::{CHANNEL, Device},
};

/// Below this many rows or columns, a staged tile would be mostly padding.
const LEAST_SIDE: usize = 8;

const HALOS: [Variant; 3] = [MmaHalo, CmmaHalo, FmaHalo];
const NARROW: [Variant; 3] = [MmaNarrow, CmmaNarrow, FmaNarrow];
/// The narrow `mma` tile also comes 64 wide.
const MEDIUM: [Variant; 3] = [MmaNarrow, CmmaSmall, FmaSmall];
const SMALL: [Variant; 3] = [MmaSmall, CmmaSmall, FmaSmall];
const LARGE: [Variant; 3] = [MmaLarge, CmmaLarge, FmaLarge];

pub fn gather(device: &Device, policy: &Policy, problem: &Problem) -> Vec<Variant> {
    let (columns, channels) = (problem.columns(), problem.channels());
    let k = if problem.phases() == 1 { problem.k() } else { channels };
    let tiles = |rows, across| {
        TileGrid::new(problem, Extent::new(problem.rows(), columns), Extent::new(rows, across))
            .count()
    };
    let fills = |rows, across| fills_waves(device, tiles(rows, across));
    let halo_pays = |&variant: &Variant| tiled::halo_pays(device, policy, problem, variant);

    let mut staged = Vec::new();
    // With fewer than four steps for each multiprocessor, smaller tiles fill the card better.
    let stage_k = hopper::stage_k(problem.source.dtype);
    let steps = tiles(128, 128).saturating_mul(problem.k() / stage_k);
    if columns > 64 && channels >= stage_k && steps >= 4 * device.parallelism && feeds_tma(problem)
    {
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
        let narrow = columns <= 64 && channels >= LEAST_SIDE && wide_enough;
        staged.extend(narrow.then_some(halo).filter(halo_pays));
        staged.extend((columns.min(k) >= LEAST_SIDE).then_some(plain));
    }
    with_fallbacks(staged)
}

/// Split-K fills the device whatever the tile, so only its padding counts.
pub fn reduction(problem: &Problem) -> Vec<Variant> {
    let (outputs, channels, k) = (problem.outputs(), problem.channels(), problem.k());
    let plain = match outputs {
        _ if k <= 64 => SMALL,
        ..=32 => NARROW,
        _ if fills_large_tiles(outputs) => LARGE,
        _ => MEDIUM,
    };
    // A narrow layer is better off with `mma.sync`, where that can copy its operands as they lie.
    let copies = problem.source.lane_axis() == CHANNEL && problem.source.dtype.size() == 2;
    // In TF32 `mma.sync` transposes element by element, which costs more than a half-empty stage.
    let stage_k = hopper::stage_k(problem.source.dtype);
    let wide = outputs > if copies { 64 } else { 16 }
        && channels >= if problem.source.dtype.size() == 2 { stage_k } else { stage_k / 2 + 1 }
        && k >= 128
        && problem.rows() >= 1024
        && feeds_tma(problem);
    let staged =
        wide.then_some(Wgmma).into_iter().chain(plain).filter(|_| outputs.min(k) >= LEAST_SIDE);
    with_fallbacks(staged.collect())
}

/// Whether the source is channels-last, or worth copying so.
fn feeds_tma(problem: &Problem) -> bool {
    problem.source.lane_axis() == CHANNEL || staging::pays(problem.source_uses())
}

/// Whether this many cubes keep two thirds of the multiprocessors busy, the last wave included.
fn fills_waves(device: &Device, cubes: usize) -> bool {
    cubes / 2 >= cubes.next_multiple_of(device.parallelism) / 3
}

fn fills_large_tiles(columns: usize) -> bool {
    columns.div_ceil(64).is_multiple_of(2) || columns > 512
}

fn with_fallbacks(staged: Vec<Variant>) -> Vec<Variant> {
    // A large tile does not fit every device's shared memory or cubes.
    let with_smaller = |variant| match variant {
        CmmaLarge => vec![CmmaLarge, CmmaSmall],
        FmaLarge => vec![FmaLarge, FmaSmall],
        _ => vec![variant],
    };
    staged.into_iter().flat_map(with_smaller).chain([Registers, Scalar]).collect()
}
