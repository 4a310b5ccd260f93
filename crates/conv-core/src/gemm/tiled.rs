//! The GEMM through shared memory: one main loop for every tile multiply.
//!
//! A cube owns a tile of the output, and walks K a tap and a block of channels at a time, with
//! one barrier a step. It is bound by the multiply where the layer is wide, and by re-reading the
//! source once a tap where it is narrow.

use cubecl::prelude::*;

use super::{
    coordinates::{Gather, TapCounter},
    epilogue::Epilogue,
    multiply::{CmmaMultiply, FmaMultiply, TileMultiply},
    stage::{PatchLoader, WeightLoader},
    tile::{Blueprint, Multiply, Tiles},
    weights::PackedWeights,
};
use crate::internal::Strided;

/// `E` is stored, `S` staged and multiplied, and `A` summed.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn tiled_gemm<E: Numeric, S: Numeric, A: Numeric, Load: Size, R: Size, Store: Size>(
    tiles: &Tiles,
    gather: &Gather,
    source: &Strided<E, Load>,
    weights: &PackedWeights<S, R>,
    epilogue: &mut Epilogue<E, Store>,
    #[comptime] blueprint: Blueprint,
    #[define(E, S, A)] _types: [ElemType; 3],
) {
    if comptime![matches!(blueprint.multiply, Multiply::Cmma { .. })] {
        main_loop::<E, S, Load, R, Store, CmmaMultiply<A>>(
            tiles, gather, source, weights, epilogue, blueprint,
        );
    } else {
        main_loop::<E, S, Load, R, Store, FmaMultiply<A, R>>(
            tiles, gather, source, weights, epilogue, blueprint,
        );
    }
}

#[cube]
fn main_loop<E: Numeric, S: Numeric, Load: Size, R: Size, Store: Size, M: TileMultiply<R>>(
    tiles: &Tiles,
    gather: &Gather,
    source: &Strided<E, Load>,
    weights: &PackedWeights<S, R>,
    epilogue: &mut Epilogue<E, Store>,
    #[comptime] blueprint: Blueprint,
) {
    let tile = tiles.claim(gather, comptime![blueprint.tile()]);
    let mut left = PatchLoader::<S, R>::new::<E, Load>(gather, source, &tile, blueprint);
    let mut right = WeightLoader::<S, R>::new(blueprint);
    let mut multiply = M::start(blueprint);

    let steps = tile.phase.tap_count() * (weights.channels / blueprint.depth);
    let mut counter = TapCounter::start();
    let mut channel = 0;
    for step in 0..steps + 1 {
        if step < steps {
            let tap = gather.tap::<E, Load>(source, &tile.phase, &counter);
            left.fetch::<E, Load>(gather, source, &tap, channel);
            right.fetch(weights, &tile, &tap, channel);
        }
        if step > 0 {
            M::accumulate::<S>(&mut multiply, &left.stages, &right.stages, step - 1);
        }
        if step < steps {
            left.stages.stage(step);
            right.stages.stage(step);
        }
        sync_cube();

        channel += blueprint.depth;
        if channel == weights.channels {
            channel = 0;
            counter.advance(&tile.phase);
        }
    }
    M::finish::<E, Store>(&multiply, gather, &tile, epilogue);
}
