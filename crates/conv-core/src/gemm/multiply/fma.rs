//! The tile multiply that any device has: outer products in each unit's registers.

use cubecl::prelude::*;

use super::{Sums, TileMultiply};
use crate::gemm::{
    coordinates::Gather,
    epilogue::Epilogue,
    stage::Stages,
    tile::{Block, Blueprint, Extent, Multiply, Tile, turn_place},
};

#[derive(CubeType)]
pub struct FmaMultiply<A: Numeric, R: Size> {
    sums: Sums<A, R>,
    unit_row: usize,
    unit_column: usize,
    #[cube(comptime)]
    units: Extent,
}

fn units_and_sums(blueprint: Blueprint) -> (Extent, Extent) {
    match blueprint.multiply {
        Multiply::Fma { units, sums } => (units, sums),
        other => unreachable!("{other:?} is another multiply's blueprint"),
    }
}

#[cube]
impl<A: Numeric, R: Size> TileMultiply<R> for FmaMultiply<A, R> {
    fn start(#[comptime] blueprint: Blueprint) -> Self {
        let units = comptime![units_and_sums(blueprint).0];
        let grid = comptime![Block::new(units, 1)];
        let (unit_row, unit_column) =
            turn_place(grid, comptime![units.area()], blueprint.store_along_channels, 0);
        let sums = Sums::<A, R>::zeros(comptime![units_and_sums(blueprint).1]);
        FmaMultiply::<A, R> { sums, unit_row, unit_column, units }
    }

    fn accumulate<S: Numeric>(
        this: &mut Self,
        left: &Stages<S, R>,
        right: &Stages<S, R>,
        step: usize,
    ) {
        let units = comptime![this.units];
        #[unroll]
        for channel_run in 0..comptime![left.block.runs] {
            let mut rows = Sequence::<Vector<A, R>>::new();
            #[unroll]
            for row in 0..comptime![this.sums.rows] {
                let index = left.index(step, row * units.rows + this.unit_row, channel_run);
                rows.push(Vector::cast_from(left.runs[index]));
            }
            #[unroll]
            for channel in 0..R::value() {
                #[unroll]
                for run in 0..comptime![this.sums.runs] {
                    let index = right.index(
                        step,
                        channel_run * R::value() + channel,
                        run * units.columns + this.unit_column,
                    );
                    this.sums.add_products::<R>(
                        &rows,
                        channel,
                        run,
                        Vector::cast_from(right.runs[index]),
                    );
                }
            }
        }
    }

    fn finish<E: Numeric, N: Size>(
        this: &Self,
        gather: &Gather,
        tile: &Tile,
        epilogue: &mut Epilogue<E, N>,
    ) {
        this.sums.store::<E, N>(
            gather,
            tile,
            epilogue,
            (this.unit_row, this.unit_column),
            this.units,
        );
    }
}
