//! The left operand of a TF32 reduction, which units transpose on its way to their registers.
//!
//! A box has a row of shared memory for each of 32 terms. A row has 32 channels, in runs of four
//! that its number swizzles.

use cubecl::prelude::*;

use super::{
    pipeline::{K_BLOCKS, PANEL},
    ptx,
    ring::Ring,
};
use crate::gemm::parts::fragments::WARP;

/// The channel that a row of the tile stands for. Eight rows take two runs of four that lie half a
/// row of shared memory apart, so that a warp's loads meet in no bank.
#[cube]
pub fn spread(row: usize) -> usize {
    row / 32 * 32 + row % 8 / 4 * 16 + row % 32 / 8 * 4 + row % 4
}

/// The box of the tile in which a consumer warp has its rows of one of its panels.
#[cube]
pub fn box_of(warp: usize, #[comptime] panel: usize, #[comptime] tile_rows: usize) -> usize {
    (warp / 4 * comptime![tile_rows / 2] + comptime![panel * PANEL] + warp % 4 * 16) / 32
}

/// Loads this unit's fragments of a panel from the box that starts at the stage's `first_row`, with
/// zeros after the first `terms` if a step `may_be_ragged`.
#[cube]
pub fn load_panel<E: Numeric>(
    ring: &Ring<E>,
    warp: usize,
    first_row: usize,
    terms: usize,
    #[comptime] may_be_ragged: bool,
    #[comptime] panel: usize,
) {
    let lane = UNIT_POS as usize % WARP;
    #[unroll]
    for word in 0..4usize {
        let channel = spread(warp % 2 * 16 + comptime![word % 2 * 8] + lane / 4);
        let term = comptime![word / 2 * 4] + lane % 4;
        let row = first_row + term;
        let first = ring.start() + row * 32 + (channel ^ (row % 8 * 4));
        let values = &ring.values[first..first + 1024];
        #[unroll]
        for k_block in 0..K_BLOCKS {
            let value = f32::cast_from(values[comptime![k_block * 256]].extract(0usize));
            let exists = comptime![!may_be_ragged] || term + comptime![k_block * 8] < terms;
            let register = comptime![4 * (panel * K_BLOCKS + k_block) + word];
            ptx::set_left(register, select(exists, value, 0.0f32));
        }
    }
}
