//! The ways to bring each step's operands into shared memory.

pub mod halo;
pub mod patches;
pub mod rows;

use cubecl::prelude::*;

use super::{
    blueprint::Blueprint,
    prefetch::{Prefetch, Share},
    ptx,
    stage::Stages,
};
use crate::{
    gemm::{
        coordinates::{Gather, Patch, PatchColumn},
        parts::{tile::Tile, weights::PackedWeights},
    },
    internal::Strided,
};

/// A cube's progress through operands `O`. Every unit calls every function.
#[cube]
pub trait Loader<O: CubeType, S: Numeric, R: Size>: CubeType + Sized {
    fn steps(this: &Self, operands: &O, tile: &Tile) -> usize;

    /// Issues a step's global loads.
    fn fetch(this: &mut Self, operands: &O, tile: &Tile, blocks: &mut Blocks<S, R>, step: usize);

    /// Writes to shared memory what those loads brought to registers.
    fn stage(this: &mut Self, operands: &O, tile: &Tile, blocks: &mut Blocks<S, R>, step: usize);
}

/// Both operands in shared memory.
#[derive(CubeType)]
pub struct Blocks<S: Numeric, R: Size> {
    pub left: Stages<S, R>,
    pub right: Stages<S, R>,
}

/// Loads a step's block of packed weights, which starts at `row`, and has `tile_k` rows of each tap.
#[cube]
pub fn fetch_weights<S: Numeric, R: Size>(
    weights: &PackedWeights<S, R>,
    prefetch: &mut Prefetch<S, R>,
    stages: &mut Stages<S, R>,
    tile: &Tile,
    step: usize,
    row: usize,
    #[comptime] blueprint: Blueprint,
) {
    let (run_length, k_major) = comptime![(blueprint.run, blueprint.k_major)];
    let corner = if k_major {
        weights.row(tile.group, tile.first_column) + row / run_length
    } else {
        weights.row(tile.group, row) + tile.first_column / run_length
    };
    #[unroll]
    for turn in 0..prefetch.turns() {
        let (line, run) = prefetch.place(turn);
        let from = if k_major {
            let term = later_row(run * run_length, weights.channels, blueprint);
            corner + line * weights.column_runs + term / run_length
        } else {
            corner + later_row(line, weights.channels, blueprint) * weights.column_runs + run
        };
        if comptime![prefetch.direct] {
            let to = stages.destination(step, line, run);
            ptx::cp_async::<S, R>(&weights.runs, from, stages.address_of(to), true);
        } else {
            prefetch.runs[turn] = weights.runs[from];
        }
    }
}

/// How far a term of a step lies after its first, in a matrix with `channels` rows for each tap.
#[cube]
fn later_row(term: usize, channels: usize, #[comptime] blueprint: Blueprint) -> usize {
    if comptime![blueprint.step_taps() > 1] {
        term / blueprint.tile_k * channels + term % blueprint.tile_k
    } else {
        term
    }
}

#[cube]
pub fn weight_prefetch<S: Numeric, R: Size>(#[comptime] blueprint: Blueprint) -> Prefetch<S, R> {
    let share = comptime![Share::keeping_runs(blueprint.right(), blueprint.units(), true)];
    Prefetch::<S, R>::new(share, blueprint.copies_async)
}

/// Starts to copy a run of the left matrix to a place in shared memory, where it is one access of one tap.
#[cube]
pub fn copy_run<E: Numeric, N: Size, S: Numeric, R: Size>(
    gather: &Gather,
    source: &Strided<E, N>,
    patch: &Patch,
    row_exists: bool,
    column: &PatchColumn,
    stages: &mut Stages<S, R>,
    index: usize,
) {
    let inside = row_exists & gather.holds(patch, column);
    stages.copy_async::<E, N>(index, source, patch.offset + column.tap.source_offset, inside);
}
