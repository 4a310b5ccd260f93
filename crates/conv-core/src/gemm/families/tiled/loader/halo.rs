//! A gather's loader for narrow layers, which would otherwise re-read the source once a tap.
//!
//! The tile's rows are a spatial tile of positions. For each block of channels the cube loads all that
//! the spatial tile's windows cover, and a tap is then only a shift of the address in shared memory.

use cubecl::prelude::*;

use super::{Blocks, Loader};
use crate::{
    gemm::{
        coordinates::{TapCounter, place_in},
        families::tiled::{
            blueprint::{Blueprint, Walk},
            prefetch::{Prefetch, Share, copies_directly, share_place},
            stage::Stages,
        },
        parts::{
            operands::{GatherOperands, weight_prefetch},
            tile::Tile,
        },
        problem::Problem,
    },
    internal::{CHANNEL, saturating_product},
};

/// A spatial tile of rows, and the box of the source that their taps read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Halo {
    pub spatial_tile: [usize; 3],
    size: [usize; 3],
    /// From the box's corner to the first tap of the first row. Phases step backwards.
    lead: [usize; 3],
    pub row_steps: [usize; 3],
    /// Runs from one position to the next.
    pub pitch: usize,
}

impl Halo {
    pub fn new(problem: &Problem, spatial_tile: [usize; 3], pitch: usize) -> Self {
        let spans = problem.axes.map(|axis| (axis.taps() - 1) * axis.tap_step.unsigned_abs());
        let row_steps = problem.axes.map(|axis| axis.row_step);
        let size = std::array::from_fn(|axis| {
            (spatial_tile[axis] - 1).saturating_mul(row_steps[axis]).saturating_add(spans[axis] + 1)
        });
        let lead =
            std::array::from_fn(
                |axis| if problem.axes[axis].tap_step < 0 { spans[axis] } else { 0 },
            );
        Self { spatial_tile, size, lead, row_steps, pitch }
    }

    pub fn positions(&self) -> usize {
        saturating_product(self.size)
    }

    /// Positions from one place to the next on each axis.
    fn strides(&self) -> [usize; 3] {
        [self.size[1] * self.size[2], self.size[2], 1]
    }
}

fn halo_of(blueprint: Blueprint) -> Halo {
    match blueprint.walk {
        Walk::Halo(halo) => halo,
        other => unreachable!("{other:?} is another loader's walk"),
    }
}

/// How many positions a row of the spatial tile lies after its first.
#[cube]
pub fn halo_position(row: usize, #[comptime] halo: Halo) -> usize {
    let place = place_in(row, halo.spatial_tile);
    let mut position = 0;
    #[unroll]
    for axis in 0..3usize {
        position += place[axis] * comptime![halo.row_steps[axis] * halo.strides()[axis]];
    }
    position
}

#[derive(CubeType)]
pub struct HaloLoader<S: Numeric, R: Size> {
    right: Prefetch<S, R>,
    taps: TapCounter,
    channel: Array<usize>,
    #[cube(comptime)]
    blueprint: Blueprint,
}

#[cube]
impl<S: Numeric, R: Size> HaloLoader<S, R> {
    /// Loads the halo's next block of channels, with zeros for padding and for channels past the last.
    fn fill<E: Numeric, Load: Size>(
        &self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        left: &mut Stages<S, R>,
    ) {
        let (gather, source) = (&operands.gather, &operands.source);
        let halo = comptime![halo_of(self.blueprint)];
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
    fn start(
        _operands: &GatherOperands<E, Load, S, R>,
        _tile: &Tile,
        #[comptime] blueprint: Blueprint,
    ) -> Self {
        let right = weight_prefetch::<S, R>(blueprint);
        let mut channel = Array::new(1usize);
        channel[0] = 0;
        HaloLoader::<S, R> { right, taps: TapCounter::start(), channel, blueprint }
    }

    fn steps(
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        #[comptime] blueprint: Blueprint,
    ) -> usize {
        tile.phase.tap_count() * (operands.weights.channels / blueprint.tile_k)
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
        operands.fetch_weights(&mut this.right, &mut blocks.right, tile, step, row);
    }

    fn stage(
        this: &mut Self,
        operands: &GatherOperands<E, Load, S, R>,
        tile: &Tile,
        blocks: &mut Blocks<S, R>,
        step: usize,
    ) {
        let halo = comptime![halo_of(this.blueprint)];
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
