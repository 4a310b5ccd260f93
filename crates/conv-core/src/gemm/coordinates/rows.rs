//! Numbering a GEMM's rows: brick by brick, and in row-major order within a brick.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use crate::internal::{saturating_product, unravel};

/// A batch entry and a position.
#[derive(CubeType)]
pub struct Row {
    pub batch: usize,
    pub position: Sequence<usize>,
}

/// The rows of a batch, with each axis rounded up to whole bricks.
#[derive(Clone, Copy, Debug)]
pub struct RowGrid {
    batch: usize,
    bricks: [usize; 3],
    brick: [usize; 3],
}

impl RowGrid {
    pub fn new(batch: usize, extents: [usize; 3], brick: [usize; 3]) -> Self {
        let bricks = std::array::from_fn(|axis| extents[axis].div_ceil(brick[axis]));
        Self { batch, bricks, brick }
    }

    pub fn bricks(&self) -> usize {
        saturating_product(self.bricks).saturating_mul(self.batch)
    }

    pub fn count(&self) -> usize {
        saturating_product(self.brick).saturating_mul(self.bricks())
    }

    pub fn arg(&self) -> RowsLaunch {
        RowsLaunch::new(self.count(), self.bricks(), self.bricks.into(), self.brick)
    }
}

#[derive(CubeType, CubeLaunch, Clone)]
#[expand(derive(Clone))]
pub struct Rows {
    pub count: usize,
    pub bricks: usize,
    brick_counts: Sequence<FastDivmod<usize>>,
    #[cube(comptime)]
    brick: [usize; 3],
}

#[cube]
impl Rows {
    /// Rows past the last repeat earlier ones, so that loads need no check for them.
    pub fn row(&self, index: usize) -> Row {
        let volume = comptime![self.brick.iter().product::<usize>()];
        let corner = self.corner(index / volume);
        let within = place_in(index % volume, self.brick);
        let mut position = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            position.push(corner.position[axis] + within[axis]);
        }
        Row { batch: corner.batch, position }
    }

    /// The first row of a brick.
    pub fn corner(&self, brick: usize) -> Row {
        let digits = unravel(min(brick, self.bricks - 1), &self.brick_counts);
        let mut position = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            position.push(digits[comptime![axis + 1]] * comptime![self.brick[axis]]);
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
