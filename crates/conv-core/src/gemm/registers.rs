//! The GEMM tiled in registers alone, with no shared memory and no barrier.
//!
//! Each unit sums a few rows by all the tile's columns, so the whole cube reads the same weights
//! at the same time. It is bound by loads: rows + columns of them for rows × columns multiply-adds.

use cubecl::prelude::*;

use super::{
    coordinates::{Gather, Patch, TapCounter},
    epilogue::Epilogue,
    multiply::Sums,
    tile::{Blueprint, Extent, Tiles},
    weights::PackedWeights,
};
use crate::internal::{CHANNEL, Strided};

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn register_gemm<E: Numeric, A: Numeric, Load: Size, R: Size, Store: Size>(
    tiles: &Tiles,
    gather: &Gather,
    source: &Strided<E, Load>,
    weights: &PackedWeights<A, R>,
    epilogue: &mut Epilogue<E, Store>,
    #[comptime] blueprint: Blueprint,
    #[define(E, A)] _types: [ElemType; 2],
) {
    let units = comptime![blueprint.units()];
    let extent = comptime![Extent::new(blueprint.tile().rows / units, blueprint.tile().columns)];
    let runs = comptime![extent.columns / blueprint.run];
    let tile = tiles.claim(gather, comptime![blueprint.tile()]);

    let mut patches = Sequence::<Patch>::new();
    #[unroll]
    for row in 0..extent.rows {
        let place = gather.row(tile.first_row + row * units + UNIT_POS as usize);
        patches.push(gather.patch::<E, Load>(source, tile.group, &tile.phase, &place));
    }

    let last_step = weights.runs.len() - (Load::value() - 1) * weights.column_runs - runs;
    let mut sums = Sums::<A, R>::zeros(extent);
    let mut counter = TapCounter::start();
    for _ in 0..tile.phase.tap_count() {
        let tap = gather.tap::<E, Load>(source, &tile.phase, &counter);
        let mut source_offset = tap.source_offset;
        let mut weight_row = weights.row(tile.group, tap.index, 0) + tile.first_column / R::value();
        for _ in 0..gather.channels / Load::value() {
            let mut left = Sequence::<Vector<A, Load>>::new();
            #[unroll]
            for row in 0..extent.rows {
                let inside = gather.inside(&patches[row], &tap);
                left.push(source.read_or::<A, Load>(
                    patches.index(row).offset + source_offset,
                    0,
                    inside,
                    A::zero(),
                ));
            }
            // Mesa 26 runs a loop's body once more with every unit off, and still loads what is
            // the same for all of them. The limit keeps that load inside the buffer.
            let first = min(weight_row, last_step);
            #[unroll]
            for channel in 0..Load::value() {
                #[unroll]
                for run in 0..runs {
                    sums.add_products::<Load>(
                        &left,
                        channel,
                        run,
                        weights.runs[first + channel * weights.column_runs + run],
                    );
                }
            }
            weight_row += Load::value() * weights.column_runs;
            source_offset += Load::value() * source.stride(CHANNEL);
        }
        counter.advance(&tile.phase);
    }
    sums.store::<E, Store>(
        gather,
        &tile,
        epilogue,
        (UNIT_POS as usize, 0),
        comptime![Extent::new(units, 1)],
    );
}
