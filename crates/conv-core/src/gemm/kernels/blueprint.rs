//! The compile-time shape of a GEMM kernel.

use super::feed::Halo;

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
}

impl Multiply {
    /// The outputs of one cube.
    pub fn tile(self) -> Extent {
        match self {
            Self::Registers { units, sums } | Self::Fma { units, sums } => units.times(sums),
            Self::Cmma { planes, fragments, side, .. } => {
                planes.times(fragments).times(Extent::new(side, side))
            }
        }
    }

    pub fn units(self) -> usize {
        match self {
            Self::Registers { units, .. } | Self::Fma { units, .. } => units.area(),
            Self::Cmma { planes, plane_size, .. } => planes.area() * plane_size,
        }
    }

    pub fn transposed(mut self) -> Self {
        let (Self::Registers { units: grid, sums: share }
        | Self::Fma { units: grid, sums: share }
        | Self::Cmma { planes: grid, fragments: share, .. }) = &mut self;
        (*grid, *share) = (grid.transposed(), share.transposed());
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

/// Everything that selects a compiled kernel, apart from types and vector widths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blueprint {
    pub multiply: Multiply,
    pub walk: Walk,
    /// The part of the summed axis in one step of the main loop.
    pub depth: usize,
    /// Elements in a vector of shared memory, packed weights or sums.
    pub run: usize,
    /// Whether neighbouring units should load neighbouring source channels, rather than rows.
    pub load_along_channels: bool,
    /// The same for stores.
    pub store_along_channels: bool,
}

impl Blueprint {
    pub fn tile(&self) -> Extent {
        self.multiply.tile()
    }

    pub fn units(&self) -> usize {
        self.multiply.units()
    }

    /// The box of positions that a tile's rows fill, or one position where they are a plain range.
    pub fn brick(&self) -> [usize; 3] {
        if let Walk::Halo(halo) = self.walk { halo.brick } else { [1; 3] }
    }

    /// Whether the left block has a row for each step of the sum, as the right one has.
    pub fn left_transposed(&self) -> bool {
        matches!(self.walk, Walk::Rows { .. })
    }

    /// The part of the left operand that is staged.
    pub fn left(&self) -> Block {
        let step = Extent::new(self.tile().rows, self.depth);
        match self.walk {
            Walk::Halo(halo) => {
                let runs = self.depth / self.run;
                Block {
                    rows: halo.positions(),
                    runs,
                    pitch: halo.pitch,
                    copies: 1,
                    halo: Some(halo),
                }
            }
            Walk::Rows { .. } => Block::new(step.transposed(), self.run).doubled(),
            _ => Block::new(step, self.run).doubled(),
        }
    }

    pub fn right(&self) -> Block {
        Block::new(Extent::new(self.depth, self.tile().columns), self.run).doubled()
    }

    /// Shared memory in bytes, for operands staged in elements of `staged_size` bytes.
    pub fn shared_bytes(&self, staged_size: usize) -> usize {
        let stages = || (self.left().total() + self.right().total()) * self.run * staged_size;
        match self.multiply {
            Multiply::Registers { .. } => 0,
            Multiply::Fma { .. } => stages(),
            Multiply::Cmma { planes, side, .. } => {
                let sheet = Block::new(planes.times(Extent::new(side, side)), self.run);
                stages() + sheet.total() * self.run * size_of::<f32>()
            }
        }
    }
}

/// Copies of a row-major matrix in shared memory, measured in runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub rows: usize,
    pub runs: usize,
    pub pitch: usize,
    pub copies: usize,
    /// Present where the rows are the positions of a halo, among which a tile's rows are spread.
    pub halo: Option<Halo>,
}

impl Block {
    pub fn new(extent: Extent, run: usize) -> Self {
        let runs = extent.columns / run;
        // An odd pitch puts the same run of neighbouring rows in different banks.
        Self { rows: extent.rows, runs, pitch: runs | 1, copies: 1, halo: None }
    }

    /// With a second copy to fill while the first is multiplied.
    fn doubled(self) -> Self {
        Self { copies: 2, ..self }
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
