//! A gather's loader for narrow layers, which would otherwise re-read the source once a tap.
//!
//! The tile's rows are a box of positions. For each block of channels the cube loads all that their
//! windows cover, and a tap is then only a shift of the address in shared memory.

use cubecl::prelude::*;

use super::{Blocks, Loader, fetch_weights, weight_prefetch};
use crate::{
    gemm::{
        coordinates::{TapCounter, place_in},
        families::tiled::{
            blueprint::Blueprint,
            halo::Halo,
            prefetch::{Prefetch, Share, copies_directly, share_place},
            stage::Stages,
        },
        parts::{operands::GatherOperands, tile::Tile},
    },
    internal::CHANNEL,
};

#[derive(CubeType)]
pub struct HaloLoader<S: Numeric, R: Size> {
    right: Prefetch<S, R>,
    taps: TapCounter,
    channel: Array<usize>,
    #[cube(comptime)]
    blueprint: Blueprint,
    #[cube(comptime)]
    halo: Halo,
}

#[cube]
impl<S: Numeric, R: Size> HaloLoader<S, R> {
    pub fn new(#[comptime] blueprint: Blueprint, #[comptime] halo: Halo) -> Self {
        let right = weight_prefetch::<S, R>(blueprint);
        let mut channel = Array::new(1usize);
        channel[0] = 0;
        HaloLoader::<S, R> { right, taps: TapCounter::start(), channel, blueprint, halo }
    }

    /// Loads the halo's next block of channels, with zeros for padding and for channels past the last.
    fn fill<E: Numeric, Load: Size>(
        &self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        left: &mut Stages<S, R>,
    ) {
        let (gather, source) = (&operands.gather, &operands.source);
        let halo = comptime![self.halo];
        let block = comptime![self.blueprint.left()];
        let share = comptime![Share::keeping_runs(
            block,
            self.blueprint.units(),
            self.blueprint.load_along_channels
        )];
        let direct = copies_directly::<E, Load, S>(self.blueprint);
        let (patch, step) = (operands.patch(tile, 0), source.stride(CHANNEL));
        for turn in 0..comptime![share.turns()] {
            let (position, run) = share_place(share, turn);
            let (place, channel) =
                (place_in(position, halo.size), self.channel[0] + run * R::value());
            let mut shift = Sequence::new();
            let mut inside = channel < gather.channels;
            #[unroll]
            for axis in 0..3usize {
                shift.push(place[axis] - comptime![halo.lead[axis]]);
                inside &= patch.origin[axis] + shift[axis] < gather.axes.index(axis).source;
            }
            let offset = patch.offset + source.spatial_offset(&shift) + channel * step;
            let index = left.destination(0, position, run);
            if direct {
                left.copy_async::<E, Load>(index, source, offset, inside);
            } else {
                let count = select(inside, gather.channels - channel, 0);
                left.runs[index] = source.read_first::<S, R>(offset, step, count);
            }
        }
    }
}

#[cube]
impl<E: Numeric, Load: Size, S: Numeric, R: Size> Loader<GatherOperands<E, Load, S, R>, S, R>
    for HaloLoader<S, R>
{
    fn steps(this: &Self, operands: &GatherOperands<E, Load, S, R>, tile: &Tile) -> usize {
        tile.phase.tap_count() * (operands.weights.channels / comptime![this.blueprint.tile_k])
    }

    fn fetch(
        this: &mut Self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        blocks: &mut Blocks<S, R>,
        step: usize,
    ) {
        let tap = operands.gather.tap(&operands.source.offsets, &tile.phase, &this.taps.counts());
        let row = tap.index * operands.weights.channels + this.channel[0];
        fetch_weights::<S, R>(
            &operands.weights,
            &mut this.right,
            &mut blocks.right,
            tile,
            step,
            row,
        );
    }

    fn stage(
        this: &mut Self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        blocks: &mut Blocks<S, R>,
        step: usize,
    ) {
        let halo = comptime![this.halo];
        let counts = this.taps.counts();
        if counts[0] + counts[1] + counts[2] == 0 {
            // The halo has one copy, which other units may still be multiplying.
            sync_cube();
            this.fill::<E, Load>(operands, tile, &mut blocks.left);
        }
        let tap = operands.gather.tap(&operands.source.offsets, &tile.phase, &counts);
        let mut position = 0;
        #[unroll]
        for axis in 0..3usize {
            position +=
                (tap.shift[axis] + comptime![halo.lead[axis]]) * comptime![halo.strides()[axis]];
        }
        blocks.left.move_to(position * halo.pitch);
        this.right.stage(&mut blocks.right, step);

        let last_tap = this.taps.advance(&tile.phase);
        this.channel[0] += usize::cast_from(last_tap) * comptime![this.blueprint.tile_k];
    }
}
