//! The compile-time shape of the Hopper kernel.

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

/// The side of a panel, in rows and in values.
pub const PANEL: usize = 64;
/// The values in 16 bytes.
pub const RUN: usize = 8;
pub const WARPGROUP: usize = 4 * WARP;
/// The warps of the two warpgroups that multiply. A third warpgroup loads.
pub const CONSUMERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pipeline {
    /// Each consumer warpgroup has half of its rows.
    pub tile: Extent,
    pub stages: usize,
    pub store: Store,
    /// Whether the left operand has a row for each step of K, as in a reduction.
    pub left_transposed: bool,
}

impl Pipeline {
    /// As many stages as fit, up to four.
    pub fn new(device: &Device, tile: Extent, store: Store, left_transposed: bool) -> Result<Self> {
        let staging = if store == Store::RowRuns { CONSUMERS * staging_size(RUN) * 4 } else { 0 };
        // There are also barriers, and stages start at multiples of 1,024 bytes.
        let bytes = |stages| stages * (tile.rows + tile.columns) * PANEL * 2 + staging + 2048;
        let fits = |&stages: &usize| bytes(stages) < device.hardware.max_shared_memory_size;
        let stages = [4, 3].into_iter().find(fits).unwrap_or(2);
        device.expect_shared_bytes(bytes(stages))?;
        Ok(Self { tile, stages, store, left_transposed })
    }

    pub fn tiling(&self) -> Tiling {
        Tiling { tile: self.tile, tile_k: PANEL, units: 3 * WARPGROUP }
    }
}
