//! The loaders that bring each step's operands into shared memory.
//!
//! A loader has two moves. `fetch` issues its global loads into registers, and `stage` writes them
//! to shared memory, so that the multiply between the two hides the loads' latency.

use cubecl::prelude::*;

use super::{
    coordinates::{Gather, Patch, Tap},
    tile::{Block, Blueprint, Tile, turn_place},
    weights::PackedWeights,
};
use crate::internal::{CHANNEL, Strided};

/// Two copies of a block in shared memory: one is multiplied while the other is filled.
#[derive(CubeType)]
pub struct Stages<S: Numeric, R: Size> {
    pub runs: Shared<[Vector<S, R>]>,
    fetched: Array<Vector<S, R>>,
    #[cube(comptime)]
    pub block: Block,
    #[cube(comptime)]
    units: usize,
    #[cube(comptime)]
    along_runs: bool,
}

#[cube]
impl<S: Numeric, R: Size> Stages<S, R> {
    fn new(
        #[comptime] block: Block,
        #[comptime] units: usize,
        #[comptime] along_runs: bool,
    ) -> Self {
        Stages::<S, R> {
            // Matrix loads need 32-byte alignment.
            runs: Shared::new_aligned_slice(comptime![2 * block.size()], 32usize),
            fetched: Array::new(comptime![block.turns(units)]),
            block,
            units,
            along_runs,
        }
    }

    /// Where one run of a step's block lies in `runs`.
    pub fn index(&self, step: usize, row: usize, run: usize) -> usize {
        step % 2 * comptime![self.block.size()] + row * comptime![self.block.pitch()] + run
    }

    fn place(&self, turn: usize) -> (usize, usize) {
        turn_place(self.block, self.units, self.along_runs, turn)
    }

    /// Writes what was last fetched as the block of `step`.
    pub fn stage(&mut self, step: usize) {
        #[unroll]
        for turn in 0..comptime![self.block.turns(self.units)] {
            let (row, run) = self.place(turn);
            let index = self.index(step, row, run);
            self.runs[index] = self.fetched[turn];
        }
    }
}

/// Gathers the left matrix from the source, with zeros for padding and for channels past the last.
#[derive(CubeType)]
pub struct PatchLoader<S: Numeric, R: Size> {
    pub stages: Stages<S, R>,
    patches: Sequence<Patch>,
    #[cube(comptime)]
    ragged_channels: bool,
}

#[cube]
impl<S: Numeric, R: Size> PatchLoader<S, R> {
    pub fn new<E: Numeric, N: Size>(
        gather: &Gather,
        source: &Strided<E, N>,
        tile: &Tile,
        #[comptime] blueprint: Blueprint,
    ) -> Self {
        let stages = Stages::<S, R>::new(
            comptime![blueprint.left()],
            comptime![blueprint.units()],
            blueprint.load_along_channels,
        );
        let mut patches = Sequence::new();
        #[unroll]
        for turn in 0..stages.fetched.len() {
            let (row, _) = stages.place(turn);
            patches.push(gather.patch::<E, N>(
                source,
                tile.group,
                &tile.phase,
                &gather.row(tile.first_row + row),
            ));
        }
        PatchLoader::<S, R> { stages, patches, ragged_channels: blueprint.ragged_channels }
    }

    pub fn fetch<E: Numeric, N: Size>(
        &mut self,
        gather: &Gather,
        source: &Strided<E, N>,
        tap: &Tap,
        first_channel: usize,
    ) {
        let step = source.stride(CHANNEL);
        #[unroll]
        for turn in 0..self.patches.len() {
            let (_, run) = self.stages.place(turn);
            let channel = first_channel + run * R::value();
            let offset = self.patches.index(turn).offset + tap.source_offset + channel * step;
            let inside = gather.inside(&self.patches[turn], tap);
            self.stages.fetched[turn] = if comptime![self.ragged_channels] {
                let count =
                    select(inside & (channel < gather.channels), gather.channels - channel, 0);
                source.read_first::<S, R>(offset, step, count)
            } else {
                source.read_or::<S, R>(offset, step, inside, S::zero())
            };
        }
    }
}

/// Copies the right matrix from the packed weights.
#[derive(CubeType)]
pub struct WeightLoader<S: Numeric, R: Size> {
    pub stages: Stages<S, R>,
}

#[cube]
impl<S: Numeric, R: Size> WeightLoader<S, R> {
    pub fn new(#[comptime] blueprint: Blueprint) -> Self {
        WeightLoader::<S, R> {
            stages: Stages::<S, R>::new(
                comptime![blueprint.right()],
                comptime![blueprint.units()],
                true,
            ),
        }
    }

    pub fn fetch(
        &mut self,
        weights: &PackedWeights<S, R>,
        tile: &Tile,
        tap: &Tap,
        first_channel: usize,
    ) {
        let corner =
            weights.row(tile.group, tap.index, first_channel) + tile.first_column / R::value();
        #[unroll]
        for turn in 0..self.stages.fetched.len() {
            let (channel, run) = self.stages.place(turn);
            self.stages.fetched[turn] = weights.runs[corner + channel * weights.column_runs + run];
        }
    }
}
