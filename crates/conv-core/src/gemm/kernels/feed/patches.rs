//! A gather's plain feed: each step loads its own block of the left matrix from the source.

use cubecl::prelude::*;

use super::{Feed, GatherOperands, read_run, run_columns};
use crate::{
    gemm::{
        coordinates::{Patch, TapCounter},
        kernels::{
            blueprint::{Blueprint, Walk},
            stage::{Carrier, Stages},
            tile::Tile,
        },
    },
    internal::CHANNEL,
};

#[derive(CubeType)]
pub struct PatchFeed<S: Numeric, R: Size> {
    left: Carrier<S, R>,
    right: Carrier<S, R>,
    /// The row of each of the unit's turns.
    patches: Sequence<Patch>,
    taps: TapCounter,
    channel: Array<usize>,
    #[cube(comptime)]
    blueprint: Blueprint,
}

#[cube]
impl<S: Numeric, R: Size> PatchFeed<S, R> {
    fn fetch_channels<E: Numeric, Load: Size>(
        &mut self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        #[comptime] ragged: bool,
        #[comptime] pointwise: bool,
    ) {
        let (gather, source) = (&operands.gather, &operands.source);
        let tap = gather.tap(&source.offsets, &tile.phase, &self.taps.counts());
        let step = source.stride(CHANNEL);
        #[unroll]
        for turn in 0..self.left.turns() {
            let (_, run) = self.left.place(turn);
            let channel = self.channel[0] + run * R::value();
            let offset = self.patches.index(turn).offset + tap.source_offset + channel * step;
            let inside = gather.inside(&self.patches[turn], &tap);
            self.left.runs[turn] = if ragged {
                let count =
                    select(inside & (channel < gather.channels), gather.channels - channel, 0);
                source.read_first::<S, R>(offset, step, count)
            } else {
                source.read_or::<S, R>(offset, step, inside, S::zero())
            };
        }
        let row = tap.index * operands.weights.channels + self.channel[0];
        operands.fetch_weights(&mut self.right, tile, row);

        self.channel[0] += comptime![self.blueprint.depth];
        if comptime![!pointwise] && self.channel[0] == operands.weights.channels {
            self.channel[0] = 0;
            self.taps.advance(&tile.phase);
        }
    }

    fn fetch_folded<E: Numeric, Load: Size>(
        &mut self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        first: usize,
        #[comptime] span: usize,
    ) {
        let (gather, source) = (&operands.gather, &operands.source);
        #[unroll]
        for turn in 0..self.left.turns() {
            let (_, run) = self.left.place(turn);
            let columns = run_columns::<E, Load, R>(
                gather,
                source,
                &tile.phase,
                first + run * R::value(),
                span,
            );
            self.left.runs[turn] =
                read_run::<E, Load, S, R>(gather, source, &self.patches[turn], true, &columns);
        }
        operands.fetch_weights(&mut self.right, tile, first);
    }
}

#[cube]
impl<E: Numeric, Load: Size, S: Numeric, R: Size> Feed<GatherOperands<E, Load, S, R>, S, R>
    for PatchFeed<S, R>
{
    fn start(
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        #[comptime] blueprint: Blueprint,
    ) -> Self {
        let units = comptime![blueprint.units()];
        let left =
            Carrier::<S, R>::new(comptime![blueprint.left()], units, blueprint.load_along_channels);
        let right = Carrier::<S, R>::new(comptime![blueprint.right()], units, true);
        let mut patches = Sequence::new();
        #[unroll]
        for turn in 0..left.turns() {
            let (row, _) = left.place(turn);
            patches.push(operands.patch(tile, row));
        }
        let mut channel = Array::new(1usize);
        channel[0] = 0;
        PatchFeed::<S, R> { left, right, patches, taps: TapCounter::start(), channel, blueprint }
    }

    fn steps(
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        #[comptime] blueprint: Blueprint,
    ) -> usize {
        (tile.phase.tap_count() * operands.weights.channels).div_ceil(blueprint.depth)
    }

    fn fetch(this: &mut Self, operands: &GatherOperands<E, Load, S, R>, tile: &Tile, step: usize) {
        match comptime![this.blueprint.walk] {
            Walk::Taps { ragged, pointwise } => {
                this.fetch_channels::<E, Load>(operands, tile, ragged, pointwise)
            }
            Walk::Folded { span } => {
                let first = step * comptime![this.blueprint.depth];
                this.fetch_folded::<E, Load>(operands, tile, first, span)
            }
            _ => unreachable!("another feed walks this blueprint"),
        }
    }

    fn stage(
        this: &mut Self,
        _operands: &GatherOperands<E, Load, S, R>,
        _tile: &Tile,
        left: &mut Stages<S, R>,
        right: &mut Stages<S, R>,
        step: usize,
    ) {
        this.left.stage(left, step);
        this.right.stage(right, step);
    }
}
