//! The compile-time shape of a GEMM kernel, and which tile each cube takes.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{
    coordinates::{Gather, Phase},
    problem::Problem,
};
use crate::internal::{saturating_product, unravel};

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

    pub const fn times(self, other: Self) -> Self {
        Self::new(self.rows * other.rows, self.columns * other.columns)
    }
}

/// How a cube multiplies its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Multiply {
    /// Each unit sums `sums` outputs straight from global memory.
    Registers { units: usize, sums: Extent },
    /// A grid of units, each summing `sums` outputs from shared memory.
    Fma { units: Extent, sums: Extent },
    /// A grid of planes, each summing `fragments` matrix fragments from shared memory.
    Cmma {
        planes: Extent,
        plane_size: usize,
        fragments: Extent,
        fragment: Extent,
        fragment_depth: usize,
    },
}

/// Everything that selects a compiled kernel, apart from types and vector widths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blueprint {
    pub multiply: Multiply,
    /// Channels in one step of the main loop.
    pub depth: usize,
    /// Elements in a vector of shared memory, packed weights or sums.
    pub run: usize,
    /// Whether the last step of a tap overhangs the channels.
    pub ragged_channels: bool,
    /// Whether neighbouring units should load neighbouring channels, rather than rows.
    pub load_along_channels: bool,
    /// The same for stores.
    pub store_along_channels: bool,
}

impl Blueprint {
    /// The outputs of one cube.
    pub fn tile(&self) -> Extent {
        match self.multiply {
            Multiply::Registers { units, sums } => Extent::new(units, 1).times(sums),
            Multiply::Fma { units, sums } => units.times(sums),
            Multiply::Cmma { planes, fragments, fragment, .. } => {
                planes.times(fragments).times(fragment)
            }
        }
    }

    pub fn units(&self) -> usize {
        match self.multiply {
            Multiply::Registers { units, .. } => units,
            Multiply::Fma { units, .. } => units.area(),
            Multiply::Cmma { planes, plane_size, .. } => planes.area() * plane_size,
        }
    }

    /// The part of the left matrix that one step stages.
    pub fn left(&self) -> Block {
        Block::new(Extent::new(self.tile().rows, self.depth), self.run)
    }

    /// The part of the weight that one step stages.
    pub fn right(&self) -> Block {
        Block::new(Extent::new(self.depth, self.tile().columns), self.run)
    }

    /// Shared memory in bytes, for operands staged in elements of `staged_size` bytes.
    pub fn shared_bytes(&self, staged_size: usize) -> usize {
        let stages = 2 * (self.left().size() + self.right().size()) * self.run * staged_size;
        match self.multiply {
            Multiply::Registers { .. } => 0,
            Multiply::Fma { .. } => stages,
            Multiply::Cmma { planes, fragment, .. } => {
                stages
                    + Block::new(planes.times(fragment), self.run).size()
                        * self.run
                        * size_of::<f32>()
            }
        }
    }
}

/// A row-major matrix in shared memory, measured in runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub rows: usize,
    pub runs: usize,
}

impl Block {
    pub fn new(extent: Extent, run: usize) -> Self {
        Self { rows: extent.rows, runs: extent.columns / run }
    }

    /// Odd, so that the same run of neighbouring rows falls in different banks.
    pub fn pitch(&self) -> usize {
        self.runs | 1
    }

    pub fn size(&self) -> usize {
        self.rows * self.pitch()
    }

    /// How many runs each of `units` must move to cover the block.
    pub fn turns(&self, units: usize) -> usize {
        (self.rows * self.runs).div_ceil(units)
    }
}

/// The row and run that this unit moves in one of its turns over a block.
///
/// Units past the end of the block repeat its start: both write the same value.
#[cube]
pub fn turn_place(
    #[comptime] block: Block,
    #[comptime] units: usize,
    #[comptime] along_runs: bool,
    turn: usize,
) -> (usize, usize) {
    let index = turn * units + UNIT_POS as usize;
    if along_runs {
        (index / block.runs % block.rows, index % block.runs)
    } else {
        (index % block.rows, index / block.rows % block.runs)
    }
}

/// The outputs of one cube.
#[derive(CubeType)]
pub struct Tile {
    pub group: usize,
    pub phase: Phase,
    pub first_row: usize,
    pub first_column: usize,
}

/// Numbers tiles by row, group, phase and column, so that cubes that run together share their
/// source in the cache.
#[derive(CubeType, CubeLaunch)]
pub struct Tiles {
    count: usize,
    inner_counts: Sequence<FastDivmod<usize>>,
}

fn tile_counts(problem: &Problem, tile: Extent) -> [usize; 6] {
    let [first, second, third] = problem.axes.map(|axis| axis.phases);
    let (rows, columns) =
        (problem.rows().div_ceil(tile.rows), problem.columns().div_ceil(tile.columns));
    [rows, problem.groups, first, second, third, columns]
}

pub fn tile_count(problem: &Problem, tile: Extent) -> usize {
    saturating_product(tile_counts(problem, tile))
}

impl TilesLaunch {
    pub fn of(problem: &Problem, tile: Extent) -> Self {
        let [_, inner @ ..] = tile_counts(problem, tile);
        Self::new(tile_count(problem, tile), inner.into())
    }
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
        for place in 2..5usize {
            phase.push(digits[place]);
        }
        Tile {
            group: digits[1],
            phase: gather.phase(&phase),
            first_row: digits[0] * tile.rows,
            first_column: digits[5] * tile.columns,
        }
    }
}
