//! A persistent kernel in which one warpgroup fills shared memory through TMA, and two multiply it.
//!
//! The two sides meet only at each stage's barriers, so the producers run on into the next tile
//! while the consumers store. The kernel is bound by the L2 cache, which serves the source once a tap.

use cubecl::prelude::*;

use super::{
    pipeline::{CONSUMERS, K_BLOCKS, PANEL, Pipeline, ROW_BYTES, WARPGROUP},
    ptx,
    ptx::Wgmma,
    results::{Partials, store_tile},
    ring::Ring,
    scheduler::Scheduler,
};
use crate::gemm::{
    coordinates::Gather,
    parts::{
        epilogue::Epilogue,
        fragments::{Corner, WARP, shared_address},
        tile::{Extent, Tile},
    },
};

#[cube]
pub trait Producer<E: Numeric>: CubeType {
    fn steps(this: &Self, tile: &Tile) -> usize;

    /// Issues one `warp`'s loads for a range of steps, and leaves the ring after them.
    fn produce(
        this: &Self,
        gather: &Gather,
        tile: &Tile,
        steps: (usize, usize),
        warp: usize,
        ring: &mut Ring<E>,
    );

    /// Moves what a consumer `warp` multiplies from registers there, out of a stage that is filled.
    fn load_registers(this: &Self, tile: &Tile, step: usize, warp: usize, ring: &Ring<E>);
}

#[cube]
pub fn persistent<E: Numeric, P: Producer<E>, T: Numeric, N: Size>(
    scheduler: &Scheduler,
    gather: &Gather,
    producer: &P,
    partials: &mut ComptimeOption<Partials>,
    epilogue: &mut Epilogue<T, N>,
    #[comptime] pipeline: Pipeline,
) {
    let mut ring = Ring::<E>::new(pipeline);
    // The broadcast shows the compiler that what follows from it is the same for a whole warp.
    let warp = plane_broadcast(UNIT_POS / WARP as u32, 0u32) as usize;
    if warp < CONSUMERS {
        ptx::setmaxnreg(true);
        ptx::declare_registers(comptime![pipeline.tile.area() / 2 / WARPGROUP]);
        for item in range_stepped(CUBE_POS, scheduler.items, CUBE_COUNT) {
            let tile = scheduler.item_tile(item, gather);
            let steps = scheduler.item_steps(item, P::steps(producer, &tile));
            let pairs = consume::<E, P>(producer, &tile, steps, warp, &mut ring);
            // Each warp has 16 of a panel's rows.
            let extent =
                comptime![Extent::new(pipeline.tile.rows / CONSUMERS, pipeline.tile.columns)];
            let row = warp / 4 * comptime![pipeline.tile.rows / 2] + warp % 4 * 16;
            let corner =
                Corner { unit: ptx::unit_position(), row, column: 0, extent, row_step: PANEL };
            #[comptime]
            match partials {
                ComptimeOption::Some(partials) => {
                    if item < scheduler.whole_tiles {
                        store_tile::<T, N>(
                            &pairs,
                            &corner,
                            &tile,
                            epilogue,
                            pipeline.form,
                            CONSUMERS,
                        );
                    } else {
                        partials.write(item - scheduler.whole_tiles, &pairs, &corner);
                    }
                }
                ComptimeOption::None => {
                    store_tile::<T, N>(&pairs, &corner, &tile, epilogue, pipeline.form, CONSUMERS)
                }
            }
        }
    } else {
        ptx::setmaxnreg(false);
        let produces = warp < comptime![CONSUMERS + pipeline.form.producers()];
        if produces & (UNIT_POS as usize).is_multiple_of(WARP) {
            for item in range_stepped(CUBE_POS, scheduler.items, CUBE_COUNT) {
                let tile = scheduler.item_tile(item, gather);
                let steps = scheduler.item_steps(item, P::steps(producer, &tile));
                P::produce(producer, gather, &tile, steps, warp - CONSUMERS, &mut ring);
            }
        }
    }
}

/// Sums a range of steps, and returns this unit's pairs of accumulators.
#[cube]
fn consume<E: Numeric, P: Producer<E>>(
    producer: &P,
    tile: &Tile,
    steps: (usize, usize),
    warp: usize,
    ring: &mut Ring<E>,
) -> Sequence<Vector<f32, Const<2>>> {
    let (first, end) = steps;
    let pipeline = comptime![ring.pipeline];
    let (rows, in_registers) = comptime![(pipeline.tile.rows, pipeline.form.left_in_registers())];
    let accumulators = comptime![pipeline.tile.area() / 2 / WARPGROUP];
    let base = shared_address::<E, Const<1>>(&ring.values);

    sync_plane();
    ptx::clear_accumulators(accumulators);
    for step in first..end {
        ring.wait();
        P::load_registers(producer, tile, step, warp, &*ring);
        let stage =
            base + (ring.stage * comptime![(rows + pipeline.tile.columns) * ROW_BYTES]) as u32;
        let left =
            ptx::matrix_descriptor(stage + (warp / 4 * comptime![rows / 2 * ROW_BYTES]) as u32);
        let right = ptx::matrix_descriptor(stage + comptime![(rows * ROW_BYTES) as u32]);
        multiply_stage(left, right, comptime![rows / 2 / PANEL], comptime![Wgmma::of(pipeline)]);
        if in_registers {
            // The next step overwrites the registers. The other warpgroup keeps the tensor cores busy.
            ptx::wgmma_wait(0usize);
            ring.advance();
            ring.release_last();
        } else {
            // This stage's products stay under way while the one before it is handed back.
            ptx::wgmma_wait(1usize);
            if step > first {
                ring.release_last();
            }
            ring.advance();
        }
    }
    sync_plane();
    ptx::wgmma_wait(0usize);
    if comptime![!in_registers] && first < end {
        ring.release_last();
    }
    // One unit released the stage, and the epilogue needs the whole warp.
    sync_plane();

    let mut pairs = Sequence::new();
    #[unroll]
    for pair in 0..comptime![accumulators / 2] {
        let mut values = Vector::<f32, Const<2>>::empty();
        values.insert(0usize, ptx::read_accumulator(comptime![2 * pair]));
        values.insert(1usize, ptx::read_accumulator(comptime![2 * pair + 1]));
        pairs.push(values);
    }
    pairs
}

/// Starts the products of `panels` left panels with the right operand. Descriptors count 16 bytes.
#[cube]
pub fn multiply_stage(left: u64, right: u64, #[comptime] panels: usize, #[comptime] shape: Wgmma) {
    ptx::wgmma_fence();
    #[unroll]
    for k_block in 0..K_BLOCKS {
        // An instruction's terms are 16 rows of a transposed operand, and 32 bytes of a row otherwise.
        let (left_shift, right_shift) = comptime![{
            let shift = |transposed| k_block * if transposed { ROW_BYTES } else { 2 };
            (shift(shape.form.is_reduction()), shift(shape.form.right_transposed))
        }];
        #[unroll]
        for panel in 0..panels {
            let right = right + comptime![right_shift as u64];
            let first = comptime![panel * shape.columns / 2];
            if comptime![shape.form.left_in_registers()] {
                ptx::wgmma_from_registers(
                    comptime![4 * (panel * K_BLOCKS + k_block)],
                    right,
                    first,
                    shape,
                );
            } else {
                let left = left + comptime![(panel * PANEL * ROW_BYTES / 16 + left_shift) as u64];
                ptx::wgmma(left, right, first, shape);
            }
        }
    }
    ptx::wgmma_commit();
}
