//! Which tile each cube takes.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use crate::{
    gemm::{
        coordinates::{Gather, Phase},
        problem::Problem,
    },
    internal::{CellGrid, saturating_product, unravel},
};

/// Rows and columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    pub rows: usize,
    pub columns: usize,
}

impl Extent {
    pub const fn new(rows: usize, columns: usize) -> Self {
        Self { rows, columns }
    }

    pub const fn area(self) -> usize {
        self.rows * self.columns
    }

    pub const fn transposed(self) -> Self {
        Self::new(self.columns, self.rows)
    }

    pub const fn times(self, other: Self) -> Self {
        Self::new(self.rows * other.rows, self.columns * other.columns)
    }
}

/// The outputs of one cube.
#[derive(CubeType)]
pub struct Tile {
    /// Which part of K it sums, under split-K.
    pub split: usize,
    pub group: usize,
    pub phase: Phase,
    pub first_row: usize,
    pub first_column: usize,
}

/// Numbers tiles by split, row, group, phase and column, so that cubes that run together share
/// their source in the cache.
#[derive(Clone, Copy, Debug)]
pub struct TileGrid([usize; 7]);

impl TileGrid {
    pub fn new(problem: &Problem, matrix: Extent, tile: Extent) -> Self {
        let [first, second, third] = problem.axes.map(|axis| axis.phases);
        let (rows, columns) =
            (matrix.rows.div_ceil(tile.rows), matrix.columns.div_ceil(tile.columns));
        Self([1, rows, problem.groups, first, second, third, columns])
    }

    pub fn with_splits(mut self, splits: usize) -> Self {
        self.0[0] = splits;
        self
    }

    pub fn count(&self) -> usize {
        saturating_product(self.0)
    }

    pub fn arg(&self) -> TilesLaunch {
        let [_, inner @ ..] = self.0;
        TilesLaunch::new(self.count(), inner.into())
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Tiles {
    count: usize,
    inner_counts: Sequence<FastDivmod<usize>>,
}

#[cube]
impl Tiles {
    /// This cube's tile. A cube past the last tile ends here.
    pub fn claim(&self, gather: &Gather, #[comptime] tile: Extent) -> Tile {
        if CUBE_POS >= self.count {
            terminate!();
        }
        self.tile(CUBE_POS, gather, tile.rows, tile.columns)
    }

    /// The tile with this number, where each has `rows` by `columns`.
    pub fn tile(&self, index: usize, gather: &Gather, rows: usize, columns: usize) -> Tile {
        let digits = unravel(index, &self.inner_counts);
        let mut phase = Sequence::new();
        #[unroll]
        for place in 3..6usize {
            phase.push(digits[place]);
        }
        Tile {
            split: digits[0],
            group: digits[2],
            phase: gather.phase(&phase),
            first_row: digits[1] * rows,
            first_column: digits[6] * columns,
        }
    }
}

/// A cell for each spatial tile of each phase, with a spatial tile's phases side by side.
pub fn phased_cells(problem: &Problem, channels: usize, spatial_tile: [usize; 3]) -> CellGrid {
    let mut shape = [problem.batch(), channels, 0, 0, 0];
    for (index, axis) in problem.axes.iter().enumerate() {
        shape[index + 2] =
            saturating_product([axis.rows().div_ceil(spatial_tile[index]), axis.phases]);
    }
    CellGrid::new(shape, problem.output.lane_axis())
}
