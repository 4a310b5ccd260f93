//! The compile-time shape of the Hopper kernel.

use cubecl::prelude::ElemType;

use crate::{
    Result,
    gemm::parts::{
        epilogue::Store,
        fragments::{WARP, staging_size},
        tile::Extent,
        tiling::Tiling,
    },
    internal::Device,
};

/// The length of a row of shared memory, which is also the span of its swizzle.
pub const ROW_BYTES: usize = 128;
/// The instructions that sum one stage.
pub const K_BLOCKS: usize = ROW_BYTES / 32;
/// The rows of one `wgmma`.
pub const PANEL: usize = 64;
pub const WARPGROUP: usize = 4 * WARP;
/// The warps of the two warpgroups that multiply. A third warpgroup loads.
pub const CONSUMERS: usize = 8;
/// Small tiles take more stages than large ones to cover the latency of a load.
const MOST_STAGES: usize = 6;

/// The part of K in a stage, which is also the values in a row of shared memory.
pub fn stage_k(dtype: ElemType) -> usize {
    ROW_BYTES / dtype.size()
}

/// What the kernel computes, apart from its tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub dtype: ElemType,
    /// How a gather stores. A reduction has none: its tile is the transpose of the weight's, with a
    /// row for each tap and channel, and its left operand has a row for each step of K.
    pub store: Option<Store>,
    /// Whether the right operand has a row for each step of K, which only 16-bit values can.
    pub right_transposed: bool,
}

impl Form {
    pub fn is_reduction(&self) -> bool {
        self.store.is_none()
    }

    /// `wgmma` cannot transpose TF32, so the units do that on the way to their registers.
    pub fn left_in_registers(&self) -> bool {
        self.is_reduction() && self.dtype.size() == 4
    }

    /// The values in 16 bytes.
    pub fn run(&self) -> usize {
        16 / self.dtype.size()
    }

    /// Whether a tile's sums fit the registers, and its columns whole loads and stores.
    pub fn allows(&self, tile: Extent) -> bool {
        let most_sums = if self.is_reduction() { 128 } else { 192 };
        tile.area() <= most_sums * 2 * WARPGROUP && tile.columns.is_multiple_of(self.column_step())
    }

    fn column_step(&self) -> usize {
        match (self.right_transposed, self.is_reduction()) {
            (true, _) => PANEL,
            (false, true) => 16,
            (false, false) => 32,
        }
    }

    /// The warps that issue loads. A reduction has many in each step.
    pub fn producers(&self) -> usize {
        if self.is_reduction() { 4 } else { 2 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pipeline {
    pub form: Form,
    /// Each consumer warpgroup has half of its rows.
    pub tile: Extent,
    pub stages: usize,
}

impl Pipeline {
    /// As many stages as fit.
    pub fn new(device: &Device, form: Form, tile: Extent) -> Result<Self> {
        let warps = if form.store == Some(Store::RowRuns) { CONSUMERS } else { 0 };
        // There are also barriers, and stages start at multiples of 1,024 bytes.
        let rest = warps * staging_size(form.run()) * size_of::<f32>() + 2048;
        let stage = (tile.rows + tile.columns) * ROW_BYTES;
        let fitting = device.hardware.max_shared_memory_size.saturating_sub(rest) / stage;
        let stages = fitting.clamp(2, MOST_STAGES);
        device.expect_shared_bytes(stages * stage + rest)?;
        Ok(Self { form, tile, stages })
    }

    /// The tile in the result's own rows and columns.
    pub fn result_tile(&self) -> Extent {
        if self.form.is_reduction() { self.tile.transposed() } else { self.tile }
    }

    pub fn tiling(&self) -> Tiling {
        Tiling { tile: self.result_tile(), tile_k: self.k(), units: 3 * WARPGROUP }
    }

    pub fn k(&self) -> usize {
        stage_k(self.form.dtype)
    }

    /// The values of a stage's left operand, which comes first, and of a whole stage.
    pub fn left_size(&self) -> usize {
        self.tile.rows * self.k()
    }

    pub fn stage_size(&self) -> usize {
        (self.tile.rows + self.tile.columns) * self.k()
    }
}
