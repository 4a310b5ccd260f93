//! One unit's share of a tile, summed in registers.

use cubecl::prelude::*;

use super::{
    epilogue::{Epilogue, OutputColumns},
    tile::{Extent, Tile},
};

/// `left · right + sum`, fused where the type is a float.
#[cube]
pub fn multiply_add<A: Numeric, R: Size>(
    left: Vector<A, R>,
    right: Vector<A, R>,
    sum: Vector<A, R>,
) -> Vector<A, R> {
    let element = elem_type_of::<A>();
    if comptime![element.is_float()] { fma(left, right, sum) } else { left * right + sum }
}

/// One lane of each vector.
#[cube]
pub fn lanes<A: Numeric, N: Size>(
    vectors: &Sequence<Vector<A, N>>,
    #[comptime] lane: usize,
) -> Sequence<A> {
    let mut values = Sequence::new();
    #[unroll]
    for index in 0..vectors.len() {
        values.push(vectors[index].extract(lane));
    }
    values
}

#[derive(CubeType)]
pub struct Accumulators<A: Numeric, R: Size> {
    values: Array<Vector<A, R>>,
    #[cube(comptime)]
    pub rows: usize,
    #[cube(comptime)]
    pub runs: usize,
}

#[cube]
impl<A: Numeric, R: Size> Accumulators<A, R> {
    pub fn zeros(#[comptime] extent: Extent) -> Self {
        let run = R::value();
        let runs = comptime![extent.columns / run];
        let mut values = Array::new(comptime![extent.rows * runs]);
        #[unroll]
        for index in 0..comptime![extent.rows * runs] {
            values[index] = Vector::<A, R>::zero();
        }
        Accumulators::<A, R> { values, rows: extent.rows, runs }
    }

    /// Adds each row's value of `left`, times `right`, to one run of columns.
    pub fn add_products(
        &mut self,
        left: &Sequence<A>,
        #[comptime] run: usize,
        right: Vector<A, R>,
    ) {
        #[unroll]
        for row in 0..self.rows {
            let index = comptime![row * self.runs + run];
            self.values[index] =
                multiply_add::<A, R>(Vector::new(left[row]), right, self.values[index]);
        }
    }

    /// Adds `left`, times each run of `right`, to one row.
    pub fn add_row_products(
        &mut self,
        #[comptime] row: usize,
        left: Vector<A, R>,
        right: &Sequence<Vector<A, R>>,
    ) {
        #[unroll]
        for run in 0..self.runs {
            let index = comptime![row * self.runs + run];
            self.values[index] = multiply_add::<A, R>(left, right[run], self.values[index]);
        }
    }

    pub fn add_all(&mut self, other: &Accumulators<A, R>) {
        #[unroll]
        for index in 0..comptime![self.rows * self.runs] {
            self.values[index] += other.values[index];
        }
    }

    pub fn get(&self, #[comptime] row: usize, #[comptime] run: usize) -> Vector<A, R> {
        self.values[comptime![row * self.runs + run]]
    }

    pub fn row(&self, #[comptime] row: usize) -> Sequence<Vector<A, R>> {
        let mut runs = Sequence::new();
        #[unroll]
        for run in 0..self.runs {
            runs.push(self.get(row, run));
        }
        runs
    }

    /// Stores the sums of the unit at `place` in a grid of `units`.
    ///
    /// The units' runs interleave, and so do their rows, `together` at a time.
    pub fn store<E: Numeric, N: Size>(
        &self,
        tile: &Tile,
        epilogue: &mut Epilogue<E, N>,
        place: (usize, usize),
        #[comptime] units: Extent,
        #[comptime] together: usize,
    ) {
        let (unit_row, unit_column) = place;
        let mut columns = Sequence::<OutputColumns<A, N>>::new();
        #[unroll]
        for run in 0..self.runs {
            let first = tile.first_column + (run * units.columns + unit_column) * R::value();
            columns.push(epilogue.columns::<A, R>(tile.group, first, false));
        }
        #[unroll]
        for row in 0..self.rows {
            let first = (comptime![row / together * units.rows] + unit_row) * together;
            let line = epilogue.tile_row(tile, first + comptime![row % together]);
            #[unroll]
            for run in 0..self.runs {
                let sums = self.values[comptime![row * self.runs + run]];
                epilogue.store::<A, R>(&line, &columns[run], sums);
            }
        }
    }
}
