//! One main loop for every loader and every tile multiply.
//!
//! A cube owns a tile of the result, and sums a block at a time with one barrier a step. It is
//! bound by the multiply where the layer is wide, and by its loader where it is narrow.
//!
//! `E` is stored, `S` staged and multiplied, `A` summed, and `T` written: the result, or partial sums.

use cubecl::prelude::*;

use super::{
    blueprint::Blueprint,
    loader::{
        Blocks, Loader,
        halo::HaloLoader,
        patches::{PatchLoader, Walk},
        rows::RowLoader,
    },
    multiply::{TileMultiply, cmma::CmmaMultiply, fma::FmaMultiply, mma::MmaMultiply},
    ptx,
    stage::Stages,
};
use crate::gemm::parts::{
    epilogue::Epilogue,
    operands::{GatherOperands, ReductionOperands},
    tile::{Tile, Tiles},
};

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn staged_gather<
    E: Numeric,
    S: Numeric,
    A: Numeric,
    T: Numeric,
    Load: Size,
    R: Size,
    Store: Size,
>(
    tiles: &Tiles,
    operands: &GatherOperands<E, Load, S, R>,
    epilogue: &mut Epilogue<T, Store>,
    #[comptime] blueprint: Blueprint,
    #[comptime] walk: Walk,
    #[define(E, S, A, T)] _types: [ElemType; 4],
) {
    let tile = tiles.claim(&operands.gather, comptime![blueprint.tile()]);
    match comptime![blueprint.left().halo] {
        Some(halo) => {
            let mut loader = HaloLoader::<E, Load, S, R>::new(blueprint, halo);
            sum_tile::<_, HaloLoader<E, Load, S, R>, S, A, R, T, Store>(
                &mut loader,
                &tile,
                operands,
                epilogue,
                blueprint,
            );
        }
        None => {
            let mut loader = PatchLoader::<S, R>::new::<E, Load>(operands, &tile, blueprint, walk);
            sum_tile::<_, PatchLoader<S, R>, S, A, R, T, Store>(
                &mut loader,
                &tile,
                operands,
                epilogue,
                blueprint,
            );
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn staged_reduction<
    E: Numeric,
    S: Numeric,
    A: Numeric,
    T: Numeric,
    Load: Size,
    OutputLoad: Size,
    R: Size,
    Store: Size,
>(
    tiles: &Tiles,
    operands: &ReductionOperands<E, Load, OutputLoad>,
    epilogue: &mut Epilogue<T, Store>,
    #[comptime] blueprint: Blueprint,
    #[comptime] span: usize,
    #[comptime] output_along_channels: bool,
    #[define(E, S, A, T)] _types: [ElemType; 4],
) {
    let tile = tiles.claim(&operands.gather, comptime![blueprint.tile()]);
    let mut loader = RowLoader::<S, R>::new::<E, Load, OutputLoad>(
        operands,
        &tile,
        blueprint,
        span,
        output_along_channels,
    );
    sum_tile::<_, RowLoader<S, R>, S, A, R, T, Store>(
        &mut loader,
        &tile,
        operands,
        epilogue,
        blueprint,
    );
}

#[cube]
fn sum_tile<
    O: CubeType,
    F: Loader<O, S, R>,
    S: Numeric,
    A: Numeric,
    R: Size,
    T: Numeric,
    N: Size,
>(
    loader: &mut F,
    tile: &Tile,
    operands: &O,
    epilogue: &mut Epilogue<T, N>,
    #[comptime] blueprint: Blueprint,
) {
    if comptime![blueprint.multiply.is_cmma()] {
        main_loop::<O, F, CmmaMultiply<A>, S, R, T, N>(loader, tile, operands, epilogue, blueprint);
    } else if comptime![blueprint.multiply.is_mma()] {
        main_loop::<O, F, MmaMultiply<A>, S, R, T, N>(loader, tile, operands, epilogue, blueprint);
    } else {
        main_loop::<O, F, FmaMultiply<A, R>, S, R, T, N>(
            loader, tile, operands, epilogue, blueprint,
        );
    }
}

#[cube]
fn main_loop<
    O: CubeType,
    F: Loader<O, S, R>,
    M: TileMultiply<R>,
    S: Numeric,
    R: Size,
    T: Numeric,
    N: Size,
>(
    loader: &mut F,
    tile: &Tile,
    operands: &O,
    epilogue: &mut Epilogue<T, N>,
    #[comptime] blueprint: Blueprint,
) {
    let left = Stages::<S, R>::new(comptime![blueprint.left()], blueprint.copies_async);
    let mut blocks = Blocks::<S, R> {
        left,
        right: Stages::<S, R>::new(comptime![blueprint.right()], blueprint.copies_async),
    };

    let mut multiply = M::start(blueprint);

    // The multiply runs this many steps behind the loads.
    let lag = comptime![blueprint.stages - 1];
    let steps = F::steps(&*loader, operands, tile);
    for step in 0..steps + lag {
        if step < steps {
            F::fetch(loader, operands, tile, &mut blocks, step);
        }
        if step >= lag {
            blocks.left.turn_to(step - lag);
            blocks.right.turn_to(step - lag);
            #[unroll]
            for tap in 0..comptime![blueprint.step_taps()] {
                if comptime![tap > 0] {
                    blocks.left.next_tap();
                    blocks.right.next_tap();
                }
                M::accumulate::<S>(&mut multiply, &blocks.left, &blocks.right);
            }
        }
        if step < steps {
            F::stage(loader, operands, tile, &mut blocks, step);
        }
        if comptime![blueprint.copies_async] {
            ptx::cp_async_wait(comptime![lag - 1]);
        }
        sync_cube();
    }
    M::finish::<T, N>(&multiply, tile, epilogue);
}
