//! A gather's loader for narrow layers, which would otherwise re-read the source once a tap.
//!
//! The tile's rows are a box of positions. For each block of channels the cube loads all that their
//! windows cover, and a tap is then only a shift of the address in shared memory. Where the halo has
//! two copies, each step loads a part of the next block's while this one is multiplied.

use cubecl::prelude::*;

use super::{Blocks, Loader, fetch_weights, weight_prefetch};
use crate::{
    gemm::{
        coordinates::{TapCounter, place_in},
        families::tiled::{
            blueprint::{Block, Blueprint},
            halo::Halo,
            prefetch::{Prefetch, Share, copies_directly, share_place},
            stage::Stages,
        },
        parts::{operands::GatherOperands, tile::Tile},
    },
    internal::CHANNEL,
};

/// The most runs that a unit holds in registers across a multiply.
const MOST_HELD: usize = 4;

/// How units move the halo. In each *turn* a unit moves one run of `load_positions` neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Turns {
    share: Share,
    /// The turns that a step takes ahead of time.
    ahead: usize,
    /// The loads of a turn, and the channels from one to the next.
    loads: usize,
    load_channels: usize,
    /// Whether a turn is one asynchronous copy.
    direct: bool,
}

impl Turns {
    fn new(blueprint: Blueprint, halo: Halo, load_width: usize, can_copy: bool) -> Self {
        let transposes = halo.load_positions > 1;
        let block = Block { rows: halo.positions() / halo.load_positions, ..blueprint.left() };
        let along_runs = blueprint.load_along_channels || transposes;
        let share = Share::keeping_runs(block, blueprint.units(), along_runs);
        let (direct, load_channels) =
            (can_copy && !transposes, if transposes { 1 } else { load_width });
        let most = if direct { usize::MAX } else { MOST_HELD / halo.load_positions };
        let ahead = halo.steps_ahead.map_or(0, |steps| share.turns().div_ceil(steps).min(most));
        Self { share, ahead, loads: blueprint.run / load_channels, load_channels, direct }
    }
}

#[derive(CubeType)]
pub struct HaloLoader<E: Numeric, Load: Size, S: Numeric, R: Size> {
    right: Prefetch<S, R>,
    /// Loads as they came, so that nothing waits for them before the multiply.
    held: Array<Vector<E, Load>>,
    taps: TapCounter,
    /// The block of channels that the next step is of, the one being loaded, and that one's next turn.
    block: usize,
    loading: usize,
    turn: usize,
    #[cube(comptime)]
    blueprint: Blueprint,
    #[cube(comptime)]
    halo: Halo,
    #[cube(comptime)]
    turns: Turns,
}

#[cube]
impl<E: Numeric, Load: Size, S: Numeric, R: Size> HaloLoader<E, Load, S, R> {
    pub fn new(#[comptime] blueprint: Blueprint, #[comptime] halo: Halo) -> Self {
        let (width, can_copy) = (Load::value(), copies_directly::<E, Load, S>(blueprint));
        let turns = comptime![Turns::new(blueprint, halo, width, can_copy)];
        HaloLoader::<E, Load, S, R> {
            right: weight_prefetch::<S, R>(blueprint),
            held: Array::new(comptime![turns.ahead.max(1) * turns.loads]),
            taps: TapCounter::start(),
            block: 0,
            loading: 0,
            turn: 0,
            blueprint,
            halo,
            turns,
        }
    }

    /// Issues a turn's loads into a `slot` of the held ones, with zeros for padding and for channels
    /// past the last.
    fn request(
        &mut self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        left: &mut Stages<S, R>,
        turn: usize,
        #[comptime] slot: usize,
    ) {
        let (gather, source) = (&operands.gather, &operands.source);
        let (halo, turns) = comptime![(self.halo, self.turns)];
        let (patch, step) = (operands.patch(tile, 0), source.stride(CHANNEL));
        let (row, run) = share_place(turns.share, turn);
        let place = place_in(row * halo.load_positions, halo.size);
        let channel = self.loading * comptime![self.blueprint.tile_k] + run * R::value();
        let mut shift = Sequence::new();
        let mut inside = channel < gather.channels;
        #[unroll]
        for axis in 0..3usize {
            shift.push(place[axis] - comptime![halo.lead[axis]]);
            inside &= patch.origin[axis] + shift[axis] < gather.axes.index(axis).source;
        }
        let offset = patch.offset + source.spatial_offset(&shift) + channel * step;
        if comptime![turns.direct] {
            let index = left.destination(self.loading, row, run);
            left.copy_async::<E, Load>(index, source, offset, inside);
        } else {
            let count = select(inside, gather.channels - channel, 0);
            #[unroll]
            for load in 0..turns.loads {
                let later = comptime![load * turns.load_channels];
                self.held[comptime![slot * turns.loads + load]] =
                    source.read_or::<E, Load>(offset + later * step, 0, later < count, E::zero());
            }
        }
    }

    /// Writes what a slot holds to shared memory, as a run of channels for each position.
    fn deliver(&self, left: &mut Stages<S, R>, turn: usize, #[comptime] slot: usize) {
        let (halo, turns) = comptime![(self.halo, self.turns)];
        if comptime![!turns.direct] {
            let (row, run) = share_place(turns.share, turn);
            #[unroll]
            for position in 0..halo.load_positions {
                let mut values = Vector::<E, R>::empty();
                #[unroll]
                for lane in 0..R::value() {
                    let load =
                        self.held[comptime![slot * turns.loads + lane / turns.load_channels]];
                    values.insert(
                        lane,
                        load.extract(comptime![position + lane % turns.load_channels]),
                    );
                }
                let index =
                    left.destination(self.loading, row * halo.load_positions + position, run);
                left.runs[index] = Vector::cast_from(values);
            }
        }
    }

    /// Whether a slot has a turn to take in this step.
    fn takes(&self, operands: &GatherOperands<E, Load, S, R>, #[comptime] slot: usize) -> bool {
        (self.turn + slot < comptime![self.turns.share.turns()])
            & (self.loading * comptime![self.blueprint.tile_k] < operands.weights.channels)
    }
}

#[cube]
impl<E: Numeric, Load: Size, S: Numeric, R: Size> Loader<GatherOperands<E, Load, S, R>, S, R>
    for HaloLoader<E, Load, S, R>
{
    fn steps(this: &Self, operands: &GatherOperands<E, Load, S, R>, tile: &Tile) -> usize {
        let blocks = operands.weights.channels / comptime![this.blueprint.tile_k];
        tile.phase.tap_count() / comptime![this.halo.step_taps] * blocks
    }

    fn fetch(
        this: &mut Self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        blocks: &mut Blocks<S, R>,
        step: usize,
    ) {
        let tile_k = comptime![this.blueprint.tile_k];
        let tap = operands.gather.tap_index(&tile.phase, &this.taps.counts());
        let row = tap * operands.weights.channels + this.block * tile_k;
        let (weights, right) = (&operands.weights, &mut blocks.right);
        fetch_weights::<S, R>(weights, &mut this.right, right, tile, step, row, this.blueprint);
        // The copy that this fills was last multiplied before the previous barrier.
        #[unroll]
        for slot in 0..comptime![this.turns.ahead] {
            if this.takes(operands, slot) {
                let turn = this.turn + slot;
                this.request(operands, tile, &mut blocks.left, turn, slot);
            }
        }
    }

    fn stage(
        this: &mut Self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        blocks: &mut Blocks<S, R>,
        step: usize,
    ) {
        let (halo, turns) = comptime![(this.halo, this.turns)];
        #[unroll]
        for slot in 0..turns.ahead {
            if this.takes(operands, slot) {
                this.deliver(&mut blocks.left, this.turn + slot, slot);
            }
        }
        this.turn += turns.ahead;
        if this.loading == this.block {
            if comptime![halo.steps_ahead.is_none()] {
                // Other units may still be multiplying the only copy.
                sync_cube();
            }
            let first = this.turn;
            for turn in first..comptime![turns.share.turns()] {
                this.request(operands, tile, &mut blocks.left, turn, 0usize);
                this.deliver(&mut blocks.left, turn, 0usize);
            }
            this.loading += 1;
            this.turn = 0;
        }

        let tap = operands.gather.tap(&operands.source.offsets, &tile.phase, &this.taps.counts());
        let mut position = 0;
        #[unroll]
        for axis in 0..3usize {
            position +=
                (tap.shift[axis] + comptime![halo.lead[axis]]) * comptime![halo.strides()[axis]];
        }
        let origin = blocks.left.destination(this.block, position, 0);
        blocks.left.move_to(origin);
        this.right.stage(&mut blocks.right, step);
        this.block += usize::cast_from(this.taps.advance_by(&tile.phase, halo.step_taps));
    }
}
