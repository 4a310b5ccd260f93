//! A gather's plain loader: each step loads its own block of the left matrix from the source.

use cubecl::prelude::*;

use super::{Blocks, Loader, copy_run, fetch_weights, weight_prefetch};
use crate::{
    gemm::{
        coordinates::{Bounds, Patch, PatchColumn, TapCounter},
        families::tiled::{
            blueprint::Blueprint,
            prefetch::{Prefetch, Share, copies_directly},
        },
        parts::{
            operands::{GatherOperands, read_run, run_columns},
            tile::Tile,
        },
    },
    internal::CHANNEL,
};

/// How a cube walks K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Walk {
    /// A tap at a time, and within it a block of channels at a time. A `ragged` last block
    /// overhangs the channels, and a `pointwise` phase has no second tap to count to.
    Taps { ragged: bool, pointwise: bool },
    /// Taps and channels as one axis, in which `span` neighbours share a tap.
    Folded { span: usize },
}

#[derive(CubeType)]
pub struct PatchLoader<S: Numeric, R: Size> {
    left: Prefetch<S, R>,
    right: Prefetch<S, R>,
    /// The row of each of the unit's turns. They all have the same run.
    patches: Sequence<Patch>,
    taps: TapCounter,
    channel: Array<usize>,
    #[cube(comptime)]
    blueprint: Blueprint,
    #[cube(comptime)]
    walk: Walk,
}

#[cube]
impl<S: Numeric, R: Size> PatchLoader<S, R> {
    pub fn new<E: Numeric, Load: Size>(
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        #[comptime] blueprint: Blueprint,
        #[comptime] walk: Walk,
    ) -> Self {
        let share = comptime![Share::keeping_runs(
            blueprint.left(),
            blueprint.units(),
            blueprint.load_along_channels
        )];
        let left = Prefetch::<S, R>::new(share, copies_directly::<E, Load, S>(blueprint));
        let mut patches = Sequence::new();
        #[unroll]
        for turn in 0..left.turns() {
            let (row, _) = left.place(turn);
            patches.push(operands.patch(tile, row));
        }
        let (first, _) = operands.split(tile);
        let mut channel = Array::new(1usize);
        channel[0] = first;
        let right = weight_prefetch::<S, R>(blueprint);
        PatchLoader::<S, R> {
            left,
            right,
            patches,
            taps: TapCounter::start(),
            channel,
            blueprint,
            walk,
        }
    }

    fn fetch_channels<E: Numeric, Load: Size>(
        &mut self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        blocks: &mut Blocks<S, R>,
        step: usize,
        #[comptime] ragged: bool,
        #[comptime] pointwise: bool,
    ) {
        let (gather, source) = (&operands.gather, &operands.source);
        let tap = gather.tap(&source.offsets, &tile.phase, &self.taps.counts());
        let (_, run) = self.left.place(0);
        let channel = self.channel[0] + run * R::value();
        let shift = tap.source_offset + channel * source.stride(CHANNEL);
        let count = if ragged {
            gather.channels - min(channel, gather.channels)
        } else {
            R::value().runtime()
        };
        #[unroll]
        for turn in 0..self.left.turns() {
            let (offset, inside) =
                (self.patches.index(turn).offset + shift, gather.inside(&self.patches[turn], &tap));
            if comptime![ragged || self.left.direct] {
                self.left.load::<E, Load>(
                    &mut blocks.left,
                    (step, turn),
                    source,
                    offset,
                    select(inside, count, 0),
                );
            } else {
                self.left.runs[turn] =
                    source.read_or::<S, R>(offset, source.stride(CHANNEL), inside, S::zero());
            }
        }
        let row = tap.index * operands.weights.channels + self.channel[0];
        fetch_weights::<S, R>(
            &operands.weights,
            &mut self.right,
            &mut blocks.right,
            tile,
            step,
            row,
            self.blueprint,
        );

        let (first, end) = operands.split(tile);
        self.channel[0] += comptime![self.blueprint.tile_k];
        if comptime![!pointwise] && self.channel[0] == end {
            self.channel[0] = first;
            self.taps.advance(&tile.phase);
        }
    }

    /// Where a whole warp has one run, its units find a column each and exchange them. That takes
    /// three in ten instructions from i3d-stem.
    fn folded_columns<E: Numeric, Load: Size>(
        &self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        first: usize,
        #[comptime] span: usize,
    ) -> Sequence<PatchColumn> {
        let (gather, source, run) = (&operands.gather, &operands.source, R::value());
        let warps_share =
            comptime![self.blueprint.multiply.is_mma() && !self.blueprint.load_along_channels];
        let mut columns = Sequence::new();
        if comptime![warps_share && span == 1 && gather.bounds == Bounds::Masked] {
            let own = gather.column(&source.offsets, &tile.phase, first + UNIT_POS as usize % run);
            #[unroll]
            for unit in 0..run {
                columns.push(gather.column_of_unit(&own, comptime![unit as u32]));
            }
        } else {
            for column in run_columns::<E, Load, R>(gather, source, &tile.phase, first, span) {
                columns.push(column);
            }
        }
        columns
    }

    fn fetch_folded<E: Numeric, Load: Size>(
        &mut self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        blocks: &mut Blocks<S, R>,
        step: usize,
        #[comptime] span: usize,
    ) {
        let (gather, source) = (&operands.gather, &operands.source);
        let (start, _) = operands.folded_split(tile);
        let first = start + step * comptime![self.blueprint.tile_k];
        let (_, run) = self.left.place(0);
        let columns =
            self.folded_columns::<E, Load>(operands, tile, first + run * R::value(), span);
        #[unroll]
        for turn in 0..self.left.turns() {
            let patch = &self.patches[turn];
            if comptime![self.left.direct] {
                let index = self.left.destination(&blocks.left, step, turn);
                copy_run::<E, Load, S, R>(
                    gather,
                    source,
                    patch,
                    true,
                    &columns[0],
                    &mut blocks.left,
                    index,
                );
            } else {
                self.left.runs[turn] =
                    read_run::<E, Load, S, R>(gather, source, patch, true, &columns);
            }
        }
        fetch_weights::<S, R>(
            &operands.weights,
            &mut self.right,
            &mut blocks.right,
            tile,
            step,
            first,
            self.blueprint,
        );
    }
}

#[cube]
impl<E: Numeric, Load: Size, S: Numeric, R: Size> Loader<GatherOperands<E, Load, S, R>, S, R>
    for PatchLoader<S, R>
{
    fn steps(this: &Self, operands: &GatherOperands<E, Load, S, R>, tile: &Tile) -> usize {
        if comptime![matches!(this.walk, Walk::Folded { .. })] {
            let (first, end) = operands.folded_split(tile);
            (end - first).div_ceil(comptime![this.blueprint.tile_k])
        } else {
            let (first, end) = operands.split(tile);
            tile.phase.tap_count() * ((end - first) / comptime![this.blueprint.tile_k])
        }
    }

    fn fetch(
        this: &mut Self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        blocks: &mut Blocks<S, R>,
        step: usize,
    ) {
        match comptime![this.walk] {
            Walk::Taps { ragged, pointwise } => {
                this.fetch_channels::<E, Load>(operands, tile, blocks, step, ragged, pointwise)
            }
            Walk::Folded { span } => {
                this.fetch_folded::<E, Load>(operands, tile, blocks, step, span)
            }
        }
    }

    fn stage(
        this: &mut Self,
        _operands: &GatherOperands<E, Load, S, R>,
        _tile: &Tile,
        blocks: &mut Blocks<S, R>,
        step: usize,
    ) {
        this.left.stage(&mut blocks.left, step);
        this.right.stage(&mut blocks.right, step);
    }
}
