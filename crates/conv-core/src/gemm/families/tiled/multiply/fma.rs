//! The tile multiply that any device has: outer products in each unit's registers.

use cubecl::prelude::*;

use super::TileMultiply;
use crate::gemm::{
    families::tiled::{
        blueprint::{Block, Blueprint},
        prefetch::{Share, share_place},
        stage::Stages,
    },
    parts::{
        accumulators::{Accumulators, lanes},
        epilogue::{Epilogue, Store},
        tile::{Extent, Tile},
    },
};

#[derive(CubeType)]
pub struct FmaMultiply<A: Numeric, R: Size> {
    accumulators: Accumulators<A, R>,
    unit_row: usize,
    unit_column: usize,
    #[cube(comptime)]
    units: Extent,
    #[cube(comptime)]
    left_transposed: bool,
}

#[cube]
impl<A: Numeric, R: Size> FmaMultiply<A, R> {
    /// Adds the product of a column of the left block, already loaded, and a row of the right.
    fn add_outer_product<S: Numeric>(
        &mut self,
        left: &Sequence<A>,
        right: &Stages<S, R>,
        row: usize,
    ) {
        #[unroll]
        for run in 0..comptime![self.accumulators.runs] {
            let index = right.index(row, run * comptime![self.units.columns] + self.unit_column);
            self.accumulators.add_products(left, run, Vector::cast_from(right.runs[index]));
        }
    }
}

#[cube]
impl<A: Numeric, R: Size> TileMultiply<R> for FmaMultiply<A, R> {
    fn start(#[comptime] blueprint: Blueprint) -> Self {
        let units = comptime![blueprint.multiply.teams];
        let along_runs = comptime![blueprint.store == Store::Columns];
        let grid = comptime![Share::keeping_runs(Block::new(units, 1), units.area(), along_runs)];
        let (unit_row, unit_column) = share_place(grid, 0);
        let accumulators = Accumulators::<A, R>::zeros(comptime![blueprint.multiply.share]);
        let left_transposed = comptime![blueprint.left_transposed()];
        FmaMultiply::<A, R> { accumulators, unit_row, unit_column, units, left_transposed }
    }

    fn accumulate<S: Numeric>(this: &mut Self, left: &Stages<S, R>, right: &Stages<S, R>) {
        let units = comptime![this.units];
        let run = R::value();
        if comptime![this.left_transposed] {
            #[unroll]
            for inner in 0..comptime![left.block.rows] {
                let mut column = Sequence::<A>::new();
                #[unroll]
                for rows in 0..comptime![this.accumulators.rows / run] {
                    let values = left.runs[left.index(inner, rows * units.rows + this.unit_row)];
                    #[unroll]
                    for lane in 0..run {
                        column.push(A::cast_from(values.extract(lane)));
                    }
                }
                this.add_outer_product::<S>(&column, right, inner);
            }
        } else {
            #[unroll]
            for channels in 0..comptime![left.block.runs] {
                let mut rows = Sequence::<Vector<A, R>>::new();
                #[unroll]
                for row in 0..comptime![this.accumulators.rows] {
                    let index = left.index(row * units.rows + this.unit_row, channels);
                    rows.push(Vector::cast_from(left.runs[index]));
                }
                #[unroll]
                for lane in 0..run {
                    let column = lanes::<A, R>(&rows, lane);
                    this.add_outer_product::<S>(&column, right, channels * run + lane);
                }
            }
        }
    }

    fn finish<E: Numeric, N: Size>(this: &Self, tile: &Tile, epilogue: &mut Epilogue<E, N>) {
        let run = R::value();
        let together = comptime![if this.left_transposed { run } else { 1 }];
        let place = (this.unit_row, this.unit_column);
        this.accumulators.store::<E, N>(tile, epilogue, place, this.units, together);
    }
}
