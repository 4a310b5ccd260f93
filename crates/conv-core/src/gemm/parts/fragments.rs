//! From the accumulators of `mma.sync` and `wgmma` to stores of 16 bytes.
//!
//! Of each fragment of 16 rows by 8 columns, a unit holds columns 2t and 2t + 1 in rows g and g + 8,
//! where g and t are its lane's quotient and remainder by 4. Either packing shuffles the weight's
//! columns so that those of a few fragments make a whole run, or neighbouring units exchange pairs.
//! Runs of rows cross units, and pass through a staging buffer in shared memory that each warp has
//! to itself.

use cubecl::prelude::*;

use super::{
    epilogue::{Epilogue, OutputLine, Store},
    tile::{Extent, Tile},
};

/// The units in a plane of an NVIDIA device.
pub const WARP: usize = 32;

/// The columns that a unit holds after an exchange.
pub const EXCHANGED_RUN: usize = 4;

/// A staging buffer holds 16 rows for each column. At this pitch a warp's writes meet in no bank.
const STAGING_PITCH: usize = 20;

/// The accumulators in one warp's staging buffer.
pub fn staging_size(run: usize) -> usize {
    4 * run * STAGING_PITCH
}

/// The column of the weight that a packed column holds.
#[cube]
pub fn unshuffled(packed: usize, #[comptime] run: usize) -> usize {
    let (chunk, within) = (packed / comptime![4 * run], packed % comptime![4 * run]);
    (chunk * 4 + within % 8 / 2) * run + within / 8 * 2 + within % 2
}

/// A warp's part of a tile.
#[derive(CubeType)]
pub struct Corner {
    /// The position in its cube of the unit that holds it.
    pub unit: usize,
    pub row: usize,
    pub column: usize,
    #[cube(comptime)]
    pub extent: Extent,
    /// From one fragment's first row to the next's.
    #[cube(comptime)]
    pub row_step: usize,
}

/// Stores a gather's pairs of accumulators, which go by fragment row, fragment column and then half.
#[cube]
pub fn store_fragments<A: Numeric, R: Size, E: Numeric, N: Size>(
    pairs: &Sequence<Vector<A, Const<2>>>,
    corner: &Corner,
    tile: &Tile,
    epilogue: &mut Epilogue<E, N>,
    #[comptime] store: Store,
    #[comptime] warps: usize,
    #[comptime] shuffled: bool,
) {
    if comptime![store == Store::RowRuns] {
        store_row_runs::<A, R, E, N>(pairs, corner, tile, epilogue, warps, shuffled);
    } else if shuffled {
        store_column_runs::<A, R, E, N>(pairs, corner, tile, epilogue, false);
    } else if comptime![store == Store::Columns] {
        store_column_runs::<A, Const<EXCHANGED_RUN>, E, N>(pairs, corner, tile, epilogue, true);
    } else {
        store_column_runs::<A, Const<2>, E, N>(pairs, corner, tile, epilogue, false);
    }
}

/// Stores runs of columns. A reduction's are not shuffled, so its runs are the pairs themselves.
///
/// A chunk is a run from each of four units, who may first have to exchange pairs.
#[cube]
pub fn store_column_runs<A: Numeric, R: Size, E: Numeric, N: Size>(
    pairs: &Sequence<Vector<A, Const<2>>>,
    corner: &Corner,
    tile: &Tile,
    epilogue: &mut Epilogue<E, N>,
    #[comptime] exchanges: bool,
) {
    let (lane, run, extent) = (corner.unit % WARP, R::value(), comptime![corner.extent]);
    let place = if exchanges { lane % 4 / 2 + lane % 2 * 2 } else { lane % 4 };
    let mut rows = Sequence::<OutputLine>::new();
    #[unroll]
    for row in 0..comptime![extent.rows / 8] {
        let first = comptime![row / 2 * corner.row_step + row % 2 * 8];
        rows.push(epilogue.tile_row(tile, corner.row + first + lane / 4));
    }
    #[unroll]
    for chunk in 0..comptime![extent.columns / (4 * run)] {
        if exchanges {
            // The units may have parted over the last chunk's stores.
            sync_plane();
        }
        let mut runs = Sequence::<Vector<A, R>>::new();
        #[unroll]
        for row in 0..rows.len() {
            let mut sums = Vector::<A, R>::empty();
            #[unroll]
            for column in 0..run {
                let fragment = comptime![row / 2 * extent.columns / 8 + (chunk * run + column) / 2];
                sums.insert(
                    column,
                    pairs[comptime![2 * fragment + row % 2]].extract(comptime![column % 2]),
                );
            }
            runs.push(if exchanges { exchanged::<A, R>(sums, lane) } else { sums });
        }
        let first = tile.first_column + corner.column + (chunk * 4 + place) * run;
        let columns = epilogue.columns::<A, R>(tile.group, first, false);
        #[unroll]
        for row in 0..rows.len() {
            epilogue.store::<A, R>(&rows[row], &columns, runs[row]);
        }
    }
}

/// Of its pairs from two fragments, an even unit trades the second for its neighbour's first. Each
/// then has four neighbouring columns.
#[cube]
fn exchanged<A: Numeric, R: Size>(pairs: Vector<A, R>, lane: usize) -> Vector<A, R> {
    let (is_even, mut run) = (lane.is_multiple_of(2), Vector::<A, R>::empty());
    #[unroll]
    for column in 0..2usize {
        let (first, second) = (pairs.extract(column), pairs.extract(comptime![column + 2]));
        let received = plane_shuffle_xor(select(is_even, second, first), 1u32);
        run.insert(column, select(is_even, first, received));
        run.insert(comptime![column + 2], select(is_even, received, second));
    }
    run
}

#[cube]
fn store_row_runs<A: Numeric, R: Size, E: Numeric, N: Size>(
    pairs: &Sequence<Vector<A, Const<2>>>,
    corner: &Corner,
    tile: &Tile,
    epilogue: &mut Epilogue<E, N>,
    #[comptime] warps: usize,
    #[comptime] shuffled: bool,
) {
    let (lane, run, extent) = (corner.unit % WARP, R::value(), comptime![corner.extent]);
    let mut staging =
        Shared::<[A]>::new_aligned_slice(comptime![warps * staging_size(run)], 16usize);
    let own = corner.unit / WARP * comptime![staging_size(run)];
    // Blocks are innermost, so that a chunk's offsets are done with before the next one's take registers.
    #[unroll]
    for chunk in 0..comptime![extent.columns / (4 * run)] {
        #[unroll]
        for block in 0..comptime![extent.rows / 16] {
            #[unroll]
            for sum in 0..comptime![2 * run] {
                let pair = comptime![block * extent.columns / 4 + chunk * run + sum / 2];
                let column = comptime![sum / 4 * 8 + sum % 2] + lane % 4 * 2;
                let row = comptime![sum / 2 % 2 * 8] + lane / 4;
                staging[own + column * STAGING_PITCH + row] =
                    pairs[pair].extract(comptime![sum % 2]);
            }
            sync_plane();
            #[unroll]
            for turn in 0..2usize {
                let (column, row) = ((turn * WARP + lane) * run / 16, lane * run % 16);
                let mut sums = Vector::<A, R>::empty();
                #[unroll]
                for next in 0..run {
                    sums.insert(next, staging[own + column * STAGING_PITCH + row + next]);
                }
                let column = if shuffled { unshuffled(column, run) } else { column };
                let column = tile.first_column + corner.column + chunk * 4 * run + column;
                epilogue.store_rows::<A, R>(
                    tile,
                    corner.row + block * comptime![corner.row_step] + row,
                    column,
                    sums,
                );
            }
            sync_plane();
        }
    }
}

/// The address by which NVIDIA's instructions name a place in shared memory.
#[cube]
pub fn shared_address<S: Numeric, R: Size>(stages: &Shared<[Vector<S, R>]>) -> u32 {
    let address: u64;
    gpu_asm!(
        "cvta.to.shared.u64 {address}, {pointer};",
        address = out(_) address, pointer = mem_in(_) stages.as_slice().as_ptr(), options(explicit_mem),
    );
    address as u32
}
