//! One unit's share of a tile, summed in registers.

use cubecl::prelude::*;

use crate::gemm::{
    coordinates::Gather,
    epilogue::{Epilogue, OutputColumns},
    tile::{Extent, Tile},
};

#[derive(CubeType)]
pub struct Sums<A: Numeric, R: Size> {
    values: Array<Vector<A, R>>,
    #[cube(comptime)]
    pub rows: usize,
    #[cube(comptime)]
    pub runs: usize,
}

#[cube]
impl<A: Numeric, R: Size> Sums<A, R> {
    pub fn zeros(#[comptime] extent: Extent) -> Self {
        let run = R::value();
        let runs = comptime![extent.columns / run];
        let mut values = Array::new(comptime![extent.rows * runs]);
        #[unroll]
        for index in 0..comptime![extent.rows * runs] {
            values[index] = Vector::<A, R>::zero();
        }
        Sums::<A, R> { values, rows: extent.rows, runs }
    }

    /// Adds one channel of every row of `left`, times `right`, to one run of columns.
    pub fn add_products<N: Size>(
        &mut self,
        left: &Sequence<Vector<A, N>>,
        #[comptime] channel: usize,
        #[comptime] run: usize,
        right: Vector<A, R>,
    ) {
        #[unroll]
        for row in 0..self.rows {
            let index = comptime![row * self.runs + run];
            self.values[index] =
                fma(Vector::new(left[row].extract(channel)), right, self.values[index]);
        }
    }

    /// Stores the sums of the unit at `place` in a grid of `units`, whose rows and runs interleave.
    pub fn store<E: Numeric, N: Size>(
        &self,
        gather: &Gather,
        tile: &Tile,
        epilogue: &mut Epilogue<E, N>,
        place: (usize, usize),
        #[comptime] units: Extent,
    ) {
        let (unit_row, unit_column) = place;
        let mut columns = Sequence::<OutputColumns<A, R>>::new();
        #[unroll]
        for run in 0..self.runs {
            let first = tile.first_column + (run * units.columns + unit_column) * R::value();
            columns.push(epilogue.columns::<A, R>(gather, tile.group, first));
        }
        #[unroll]
        for row in 0..self.rows {
            let output_row = epilogue.tile_row(gather, tile, row * units.rows + unit_row);
            #[unroll]
            for run in 0..self.runs {
                epilogue.store::<A, R>(
                    &output_row,
                    &columns[run],
                    self.values[comptime![row * self.runs + run]],
                );
            }
        }
    }
}
