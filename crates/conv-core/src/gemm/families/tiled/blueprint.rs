//! The compile-time shape of a GEMM kernel.

use super::loader::halo::Halo;
use crate::gemm::parts::fragments::staging_size;

/// The units in a plane of an NVIDIA device.
pub const WARP: usize = 32;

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

/// How a cube multiplies its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Multiply {
    /// A line of units, each summing `sums` outputs straight from global memory.
    Registers { units: Extent, sums: Extent },
    /// A grid of units, each summing `sums` outputs from shared memory.
    Fma { units: Extent, sums: Extent },
    /// A grid of planes, each summing `fragments` square matrix fragments from shared memory.
    Cmma { planes: Extent, plane_size: usize, fragments: Extent, side: usize, depth: usize },
    /// A grid of warps, each summing `sums` outputs with `mma.sync`.
    Mma { planes: Extent, sums: Extent },
    /// A column of two warpgroups, each summing `sums` outputs with `wgmma`, and a third that feeds them.
    Wgmma { sums: Extent },
}

impl Multiply {
    /// Of the two multiplies that keep plain sums in each unit.
    pub fn units_and_sums(self) -> (Extent, Extent) {
        match self {
            Self::Registers { units, sums } | Self::Fma { units, sums } => (units, sums),
            other => unreachable!("{other:?} keeps its sums in fragments"),
        }
    }

    /// The outputs of one cube.
    pub fn tile(self) -> Extent {
        match self {
            Self::Registers { units, sums } | Self::Fma { units, sums } => units.times(sums),
            Self::Cmma { planes, fragments, side, .. } => {
                planes.times(fragments).times(Extent::new(side, side))
            }
            Self::Mma { planes, sums } => planes.times(sums),
            Self::Wgmma { sums } => Extent::new(2, 1).times(sums),
        }
    }

    pub fn units(self) -> usize {
        match self {
            Self::Registers { units, .. } | Self::Fma { units, .. } => units.area(),
            Self::Cmma { planes, plane_size, .. } => planes.area() * plane_size,
            Self::Mma { .. } | Self::Wgmma { .. } => {
                (self.summing_warps() + 4 * usize::from(self.is_wgmma())) * WARP
            }
        }
    }

    pub fn is_wgmma(self) -> bool {
        matches!(self, Self::Wgmma { .. })
    }

    /// The warps that hold sums in NVIDIA's fragments, or 0 for another multiply.
    pub fn summing_warps(self) -> usize {
        match self {
            Self::Mma { planes, .. } => planes.area(),
            Self::Wgmma { .. } => 8,
            _ => 0,
        }
    }

    /// The same for a tile with its sides swapped. A warpgroup's rows are fixed.
    pub fn transposed(mut self) -> Self {
        if let Self::Registers { units: grid, sums: share }
        | Self::Fma { units: grid, sums: share }
        | Self::Mma { planes: grid, sums: share }
        | Self::Cmma { planes: grid, fragments: share, .. } = &mut self
        {
            (*grid, *share) = (grid.transposed(), share.transposed());
        }
        self
    }
}

/// How a cube walks the axis that it sums over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Walk {
    /// A tap at a time, and within it a block of channels at a time. A `ragged` last block
    /// overhangs the channels, and a `pointwise` phase has no second tap to count to.
    Taps { ragged: bool, pointwise: bool },
    /// Taps and channels as one axis, in which `span` neighbours share a tap.
    Folded { span: usize },
    /// A block of channels at a time, and within it all taps from one load.
    Halo(Halo),
    /// The rows of a reduction, whose right operand is the folded left matrix of a gather.
    Rows { span: usize, output_along_channels: bool },
}

/// Which way the result lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    /// Neighbouring columns are neighbours, and an access may take several.
    Columns,
    /// Neighbouring rows are near, and an access takes one element.
    Rows,
    /// Neighbouring rows are neighbours, and an access takes several.
    RowRuns,
}

/// Everything that selects a compiled kernel, apart from types and vector widths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blueprint {
    pub multiply: Multiply,
    pub walk: Walk,
    /// The part of the summed axis in one step of the main loop.
    pub tile_k: usize,
    /// Elements in a vector of shared memory, packed weights or sums.
    pub run: usize,
    /// Whether neighbouring units should load neighbouring source channels, rather than rows.
    pub load_along_channels: bool,
    pub store: Store,
    /// The copies of each block in shared memory: one is multiplied while the others are filled.
    pub stages: usize,
    /// Whether whole runs go from global to shared memory by `cp.async`, past the registers.
    pub copies_async: bool,
}

impl Blueprint {
    pub fn tile(&self) -> Extent {
        self.multiply.tile()
    }

    pub fn units(&self) -> usize {
        self.multiply.units()
    }

    /// The box of positions that a tile's rows fill, or one position where they are a plain range.
    pub fn spatial_tile(&self) -> [usize; 3] {
        if let Walk::Halo(halo) = self.walk { halo.spatial_tile } else { [1; 3] }
    }

    /// Whether the left block has a row for each step of the sum, as the right one has.
    pub fn left_transposed(&self) -> bool {
        matches!(self.walk, Walk::Rows { .. })
    }

    /// Whether packed columns are shuffled so that a unit's fragments make whole runs.
    pub fn shuffles_columns(&self) -> bool {
        self.multiply.summing_warps() > 0 && !self.left_transposed()
    }

    /// The most source channels that a gather's unit loads together.
    pub fn load_run(&self) -> usize {
        if let Multiply::Registers { .. } = self.multiply { self.tile_k } else { self.run }
    }

    /// The most elements of the result that a unit holds side by side.
    pub fn store_run(&self) -> usize {
        if self.multiply.summing_warps() > 0 && !self.shuffles_columns() { 2 } else { self.run }
    }

    /// The part of the left operand that is staged.
    pub fn left(&self) -> Block {
        let step = Extent::new(self.tile().rows, self.tile_k);
        match self.walk {
            Walk::Halo(halo) => {
                let block = Block::new(Extent::new(halo.positions(), self.tile_k), self.run);
                Block { pitch: halo.pitch, halo: Some(halo), ..block }
            }
            Walk::Rows { .. } => self.staged(step.transposed()),
            _ => self.staged(step),
        }
    }

    pub fn right(&self) -> Block {
        self.staged(Extent::new(self.tile_k, self.tile().columns))
    }

    fn staged(&self, extent: Extent) -> Block {
        let block = Block { copies: self.stages, ..Block::new(extent, self.run) };
        let swizzled = self.multiply.summing_warps() > 0;
        Block { swizzled, pitch: if swizzled { block.runs } else { block.pitch }, ..block }
    }

    /// Shared memory in bytes, for operands staged in elements of `staged_size` bytes.
    pub fn shared_bytes(&self, staged_size: usize) -> usize {
        let stages = || (self.left().total() + self.right().total()) * self.run * staged_size;
        let sheet = match self.multiply {
            Multiply::Registers { .. } => return 0,
            Multiply::Cmma { planes, side, .. } => {
                Block::new(planes.times(Extent::new(side, side)), self.run).total() * self.run
            }
            _ if self.store == Store::RowRuns => {
                self.multiply.summing_warps() * staging_size(self.run)
            }
            _ => 0,
        };
        // Warpgroups also have barriers, and stages that start at multiples of 1,024 bytes.
        stages() + sheet * size_of::<f32>() + if self.multiply.is_wgmma() { 2048 } else { 0 }
    }
}

/// Copies of a matrix in shared memory, measured in runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub rows: usize,
    pub runs: usize,
    pub pitch: usize,
    pub copies: usize,
    /// Whether each row's runs are permuted, in place of an odd pitch.
    pub swizzled: bool,
    /// Present where the rows are the positions of a halo, among which a tile's rows are spread.
    pub halo: Option<Halo>,
}

impl Block {
    pub fn new(extent: Extent, run: usize) -> Self {
        let runs = extent.columns / run;
        // An odd pitch puts the same run of neighbouring rows in different banks.
        Self { rows: extent.rows, runs, pitch: runs | 1, copies: 1, swizzled: false, halo: None }
    }

    pub fn size(&self) -> usize {
        self.rows * self.pitch
    }

    pub fn total(&self) -> usize {
        self.size() * self.copies
    }

    /// Runs from one row of the tile to the next along the width.
    pub fn row_pitch(&self) -> usize {
        self.pitch * self.halo.map_or(1, |halo| halo.row_steps[2])
    }

    /// How many runs each of `units` must move to cover the block.
    pub fn turns(&self, units: usize) -> usize {
        (self.rows * self.runs).div_ceil(units)
    }
}
