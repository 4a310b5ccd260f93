//! Numbering a GEMM's rows: one spatial tile after another, and in row-major order within each.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use crate::{
    gemm::problem::Problem,
    internal::{saturating_product, unravel},
};

/// A batch entry and a position.
#[derive(CubeType)]
pub struct Row {
    pub batch: usize,
    pub position: Sequence<usize>,
}

/// The rows of a batch, with each axis rounded up to whole spatial tiles.
#[derive(Clone, Copy, Debug)]
pub struct RowGrid {
    batch: usize,
    spatial_tiles: [usize; 3],
    pub spatial_tile: [usize; 3],
}

impl RowGrid {
    pub fn of(problem: &Problem, spatial_tile: [usize; 3]) -> Self {
        Self::new(problem.batch(), problem.row_extents(), spatial_tile)
    }

    pub fn new(batch: usize, extents: [usize; 3], spatial_tile: [usize; 3]) -> Self {
        let spatial_tiles = std::array::from_fn(|axis| extents[axis].div_ceil(spatial_tile[axis]));
        Self { batch, spatial_tiles, spatial_tile }
    }

    pub fn spatial_tiles(&self) -> usize {
        saturating_product(self.spatial_tiles).saturating_mul(self.batch)
    }

    pub fn count(&self) -> usize {
        saturating_product(self.spatial_tile).saturating_mul(self.spatial_tiles())
    }

    pub fn arg(&self) -> RowsLaunch {
        RowsLaunch::new(
            self.count(),
            self.spatial_tiles(),
            self.spatial_tiles.into(),
            self.spatial_tile,
        )
    }
}

#[derive(CubeType, CubeLaunch, Clone)]
#[expand(derive(Clone))]
pub struct Rows {
    pub count: usize,
    pub spatial_tiles: usize,
    tile_counts: Sequence<FastDivmod<usize>>,
    #[cube(comptime)]
    spatial_tile: [usize; 3],
}

#[cube]
impl Rows {
    /// Rows past the last repeat earlier ones, so that loads need no check for them.
    pub fn row(&self, index: usize) -> Row {
        let volume = comptime![self.spatial_tile.iter().product::<usize>()];
        let corner = self.corner(index / volume);
        let within = place_in(index % volume, self.spatial_tile);
        let mut position = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            position.push(corner.position[axis] + within[axis]);
        }
        Row { batch: corner.batch, position }
    }

    /// The first row of a spatial tile.
    pub fn corner(&self, spatial_tile: usize) -> Row {
        let digits = unravel(min(spatial_tile, self.spatial_tiles - 1), &self.tile_counts);
        let mut position = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            position.push(digits[comptime![axis + 1]] * comptime![self.spatial_tile[axis]]);
        }
        Row { batch: digits[0], position }
    }
}

/// The row-major coordinates of `index` in a box whose size is known at compile time.
#[cube]
pub fn place_in(index: usize, #[comptime] size: [usize; 3]) -> Sequence<usize> {
    let mut place = Sequence::new();
    place.push(index / comptime![size[1] * size[2]]);
    place.push(index / comptime![size[2]] % comptime![size[1]]);
    place.push(index % comptime![size[2]]);
    place
}
