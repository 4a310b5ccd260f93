//! The compile-time shape of the kernel, and of its blocks in shared memory.

use super::{
    halo::Halo,
    shapes::{Instruction, MATRIX_ALIGNMENT, Multiply, TileShape},
};
use crate::{
    gemm::{
        parts::{epilogue::Store, fragments::staging_size, tile::Extent, tiling::Tiling},
        problem::Problem,
    },
    internal::{CHANNEL, Device},
};

/// What the left block holds in each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Left {
    /// The tile's rows, by a step of K.
    Patches,
    /// All that a spatial tile's taps read, by a step of the channels.
    Halo(Halo),
    /// A reduction's, which is loaded with a row for each step of K, as the right block is.
    Transposed,
}

/// Everything that selects a compiled kernel, apart from its loader, types and vector widths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blueprint {
    pub multiply: Multiply,
    pub operand: Left,
    /// The part of K in one multiply.
    pub tile_k: usize,
    /// Elements in a vector of shared memory, packed weights or accumulators, and their bytes.
    pub run: usize,
    run_bytes: usize,
    /// Whether both blocks have K as their fastest axis. Without `ldmatrix`, a cooperative matrix is
    /// otherwise gathered an element at a time.
    pub k_major: bool,
    /// Whether neighbouring units should load neighbouring source channels, rather than rows.
    pub load_along_channels: bool,
    pub store: Store,
    /// The copies of each block in shared memory: one is multiplied while the others are filled.
    pub stages: usize,
    /// Whether whole runs go from global to shared memory by `cp.async`, past the registers.
    pub copies_async: bool,
}

impl Blueprint {
    pub fn new(device: &Device, problem: &Problem, shape: TileShape, operand: Left) -> Self {
        let TileShape { multiply, tile_k, dtype, run } = shape;
        let store = match operand {
            Left::Transposed => Store::Columns,
            _ => Store::of(problem, if multiply.is_mma() { run } else { 1 }),
        };
        let copies_async = device.features.copy_async;
        // A gather's weight is packed so, and a reduction's operands are transposed in registers.
        let has_ldmatrix = !device.features.matmul.ldmatrix.is_empty();
        let transposes = dtype.size() == 2 && !has_ldmatrix && !copies_async;
        let k_major = multiply.is_cmma() && (operand != Left::Transposed || transposes);
        let with_stages = |stages| Self {
            multiply,
            operand,
            tile_k,
            run,
            run_bytes: run * dtype.size(),
            k_major,
            load_along_channels: problem.source.lane_axis() == CHANNEL,
            store,
            stages,
            copies_async,
        };
        // Three stages are worth a multiprocessor's second cube. A fourth must leave room for two more.
        let deepens = copies_async && !matches!(operand, Left::Halo(_));
        let fits = |this: &Self| {
            let cubes = if this.stages > 3 { 3 } else { 1 };
            deepens && cubes * this.shared_bytes() < device.hardware.max_shared_memory_size
        };
        [4, 3].map(with_stages).into_iter().find(fits).unwrap_or(with_stages(2))
    }

    pub fn tile(&self) -> Extent {
        self.multiply.tile()
    }

    pub fn units(&self) -> usize {
        self.multiply.units()
    }

    pub fn tiling(&self) -> Tiling {
        Tiling { tile: self.tile(), tile_k: self.tile_k, units: self.units() }
    }

    /// How far its loads run ahead, for the end of a launch's job.
    pub fn remark(&self) -> String {
        match self.operand {
            Left::Halo(halo) if halo.steps_ahead.is_some() => ", loaded ahead".into(),
            _ if self.stages > 2 => format!(", {} stages deep", self.stages),
            _ => String::new(),
        }
    }

    pub fn left_transposed(&self) -> bool {
        self.operand == Left::Transposed && !self.k_major
    }

    pub fn left(&self) -> Block {
        let step = Extent::new(self.tile().rows, self.tile_k);
        let Left::Halo(halo) = self.operand else {
            return self.staged(if self.left_transposed() { step.transposed() } else { step });
        };
        let block = Block::new(Extent::new(halo.positions(), self.tile_k), self.run);
        let copies = if halo.steps_ahead.is_some() { 2 } else { 1 };
        let tap_step = halo.tap_step * halo.pitch as isize;
        Block { pitch: halo.pitch, copies, halo: Some(halo), tap_step, ..block }
    }

    pub fn right(&self) -> Block {
        let step = Extent::new(self.step_taps() * self.tile_k, self.tile().columns);
        let block = self.staged(if self.k_major { step.transposed() } else { step });
        let tap_step =
            if self.k_major { self.tile_k / self.run } else { self.tile_k * block.pitch };
        Block { tap_step: tap_step as isize, ..block }
    }

    /// The multiplies between two barriers.
    pub fn step_taps(&self) -> usize {
        self.left().halo.map_or(1, |halo| halo.step_taps)
    }

    pub fn shared_bytes(&self) -> usize {
        let staging = match self.multiply.instruction {
            Instruction::Cmma => {
                Block::new(self.multiply.cmma_staging(), self.run).total() * self.run
            }
            _ if self.store == Store::RowRuns => {
                self.multiply.teams.area() * staging_size(self.run)
            }
            _ => 0,
        };
        (self.left().total() + self.right().total()) * self.run_bytes + staging * size_of::<f32>()
    }

    fn staged(&self, extent: Extent) -> Block {
        let block = Block { copies: self.stages, ..Block::new(extent, self.run) };
        match self.multiply.instruction {
            Instruction::Fma => block,
            Instruction::Cmma => {
                Block { pitch: odd_pitch(block.runs, MATRIX_ALIGNMENT / self.run_bytes), ..block }
            }
            Instruction::Mma => {
                Block { swizzled: true, pitch: block.runs.next_power_of_two(), ..block }
            }
        }
    }
}

/// The least odd number of `alignment`s that holds a row of `runs`. It puts the same run of
/// neighbouring rows in different banks.
pub fn odd_pitch(runs: usize, alignment: usize) -> usize {
    (runs.div_ceil(alignment) | 1) * alignment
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
    /// From what one tap of a step multiplies to what the next does.
    pub tap_step: isize,
}

impl Block {
    pub fn new(extent: Extent, run: usize) -> Self {
        let (rows, runs) = (extent.rows, extent.columns / run);
        let pitch = odd_pitch(runs, 1);
        Self { rows, runs, pitch, copies: 1, swizzled: false, halo: None, tap_step: 0 }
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
