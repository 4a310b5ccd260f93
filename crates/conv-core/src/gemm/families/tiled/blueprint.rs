//! The compile-time shape of the kernel, and of its blocks in shared memory.

use super::{
    halo::Halo,
    shapes::{Instruction, Multiply, TileShape},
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
    /// A row for each step of K, as the right block has. A reduction's is so.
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
        let with_stages = |stages| Self {
            multiply,
            operand,
            tile_k,
            run,
            run_bytes: run * dtype.size(),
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
        self.operand == Left::Transposed
    }

    pub fn left(&self) -> Block {
        let step = Extent::new(self.tile().rows, self.tile_k);
        match self.operand {
            Left::Patches => self.staged(step),
            Left::Transposed => self.staged(step.transposed()),
            Left::Halo(halo) => {
                let block = Block::new(Extent::new(halo.positions(), self.tile_k), self.run);
                let copies = if halo.steps_ahead.is_some() { 2 } else { 1 };
                Block { pitch: halo.pitch, copies, halo: Some(halo), ..block }
            }
        }
    }

    pub fn right(&self) -> Block {
        self.staged(Extent::new(self.step_taps() * self.tile_k, self.tile().columns))
    }

    /// The multiplies between two barriers.
    pub fn step_taps(&self) -> usize {
        self.left().halo.map_or(1, |halo| halo.step_taps)
    }

    /// One cooperative matrix from each plane, on its way to the epilogue.
    pub fn cmma_staging(&self) -> Extent {
        self.multiply.teams.times(Extent::new(self.multiply.side, self.multiply.side))
    }

    pub fn shared_bytes(&self) -> usize {
        let staging = match self.multiply.instruction {
            Instruction::Cmma => Block::new(self.cmma_staging(), self.run).total() * self.run,
            _ if self.store == Store::RowRuns => {
                self.multiply.teams.area() * staging_size(self.run)
            }
            _ => 0,
        };
        (self.left().total() + self.right().total()) * self.run_bytes + staging * size_of::<f32>()
    }

    fn staged(&self, extent: Extent) -> Block {
        let block = Block { copies: self.stages, ..Block::new(extent, self.run) };
        let swizzled = self.multiply.is_mma();
        Block { swizzled, pitch: if swizzled { block.runs } else { block.pitch }, ..block }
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
