//! Which tile each cube takes.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use crate::{
    gemm::{
        coordinates::{Gather, Phase},
        families::tiled::blueprint::Extent,
        problem::Problem,
    },
    internal::{saturating_product, unravel},
};

/// The outputs of one cube.
#[derive(CubeType)]
pub struct Tile {
    /// Which part of a reduction it sums. A gather has one.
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
        let digits = unravel(CUBE_POS, &self.inner_counts);
        let mut phase = Sequence::new();
        #[unroll]
        for place in 3..6usize {
            phase.push(digits[place]);
        }
        Tile {
            split: digits[0],
            group: digits[2],
            phase: gather.phase(&phase),
            first_row: digits[1] * tile.rows,
            first_column: digits[6] * tile.columns,
        }
    }
}
