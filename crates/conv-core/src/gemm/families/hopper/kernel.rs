//! One unit fills shared memory through TMA, and two warpgroups multiply it.
//!
//! The two sides meet only at each stage's barriers. A stage is panels of 64 rows by 64 values, each
//! row 128 swizzled bytes. The kernel is bound by the L2 cache, which serves the source once a tap.

use cubecl::prelude::{barrier::Barrier, *};

use super::{
    pipeline::{CONSUMERS, PANEL, Pipeline, RUN, WARPGROUP},
    producers::{Producer, TmaGather, TmaReduction},
    ptx,
    ptx::Wgmma,
};
use crate::gemm::parts::{
    epilogue::Epilogue,
    fragments::{Corner, WARP, shared_address, store_column_runs, store_fragments},
    tile::{Extent, Tile, Tiles},
};

const PANEL_BYTES: usize = PANEL * PANEL * 2;

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn warpgroup_gather<E: Numeric, T: Numeric, Store: Size>(
    tiles: &Tiles,
    operands: &TmaGather<E>,
    epilogue: &mut Epilogue<T, Store>,
    #[comptime] pipeline: Pipeline,
    #[define(E, T)] _types: [ElemType; 2],
) {
    let tile = tiles.claim(&operands.gather, comptime![pipeline.tile]);
    sum_tile::<E, TmaGather<E>, T, Store>(operands, &tile, epilogue, pipeline);
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn warpgroup_reduction<E: Numeric, T: Numeric, Store: Size>(
    tiles: &Tiles,
    operands: &TmaReduction<E>,
    epilogue: &mut Epilogue<T, Store>,
    #[comptime] pipeline: Pipeline,
    #[define(E, T)] _types: [ElemType; 2],
) {
    let tile = tiles.claim(&operands.gather, comptime![pipeline.tile]);
    sum_tile::<E, TmaReduction<E>, T, Store>(operands, &tile, epilogue, pipeline);
}

/// The stages, each with the left operand's panels and then the right's.
#[derive(CubeType)]
struct Ring<E: Numeric> {
    values: Shared<[Vector<E, Const<1>>]>,
    /// Passed when a stage's loads have landed.
    filled: Sequence<Shared<Barrier>>,
    /// Passed when every warp has finished multiplying it.
    emptied: Sequence<Shared<Barrier>>,
    #[cube(comptime)]
    stage_size: usize,
}

#[cube]
fn sum_tile<E: Numeric, P: Producer<E>, T: Numeric, N: Size>(
    producer: &P,
    tile: &Tile,
    epilogue: &mut Epilogue<T, N>,
    #[comptime] pipeline: Pipeline,
) {
    let stage_size = comptime![(pipeline.tile.rows + pipeline.tile.columns) * PANEL];
    let values = Shared::new_aligned_slice(comptime![pipeline.stages * stage_size], 1024usize);
    let mut ring =
        Ring::<E> { values, filled: Sequence::new(), emptied: Sequence::new(), stage_size };
    #[unroll]
    for _ in 0..pipeline.stages {
        ring.filled.push(Barrier::shared_uninit());
        ring.emptied.push(Barrier::shared_uninit());
    }
    if UNIT_POS == 0 {
        #[unroll]
        for stage in 0..pipeline.stages {
            ring.filled[stage].init_manual(1u32);
            ring.emptied[stage].init_manual(comptime![CONSUMERS as u32]);
        }
    }
    sync_async_proxy_shared();
    sync_cube();

    let steps = P::steps(producer, tile);
    if (UNIT_POS as usize) < comptime![CONSUMERS * WARP] {
        ptx::setmaxnreg(true);
        consume::<E, T, N>(&ring, steps, tile, epilogue, pipeline);
    } else {
        ptx::setmaxnreg(false);
        if UNIT_POS as usize == comptime![CONSUMERS * WARP] {
            produce::<E, P>(&mut ring, producer, steps, tile, pipeline);
        }
    }
}

#[cube]
fn produce<E: Numeric, P: Producer<E>>(
    ring: &mut Ring<E>,
    producer: &P,
    steps: usize,
    tile: &Tile,
    #[comptime] pipeline: Pipeline,
) {
    let size = comptime![ring.stage_size];
    for round in 0..steps.div_ceil(pipeline.stages) {
        #[unroll]
        for stage in 0..pipeline.stages {
            let step = round * pipeline.stages + stage;
            if step < steps {
                if round > 0 {
                    ring.emptied[stage].wait_parity((round as u32 - 1) % 2);
                }
                let filled = &ring.filled[stage];
                filled.arrive_and_expect_tx(1u32, comptime![2 * size as u32]);
                let panels =
                    &mut ring.values[comptime![stage * size]..comptime![(stage + 1) * size]];
                P::load(producer, tile, step, filled, panels, comptime![pipeline.tile]);
            }
        }
    }
}

#[cube]
fn consume<E: Numeric, T: Numeric, N: Size>(
    ring: &Ring<E>,
    steps: usize,
    tile: &Tile,
    epilogue: &mut Epilogue<T, N>,
    #[comptime] pipeline: Pipeline,
) {
    let share = comptime![Extent::new(pipeline.tile.rows / 2, pipeline.tile.columns)];
    let (unit, dtype) = (UNIT_POS as usize, elem_type_of::<E>());
    let shape = comptime![Wgmma {
        columns: share.columns,
        dtype,
        left_transposed: pipeline.left_transposed
    }];
    // The broadcast shows the compiler that descriptors are the same for a whole warp.
    let warpgroup = plane_broadcast(UNIT_POS / WARPGROUP as u32, 0u32);
    let base = shared_address::<E, Const<1>>(&ring.values);
    let left = ptx::matrix_descriptor(
        base + warpgroup * comptime![(share.rows / PANEL * PANEL_BYTES) as u32],
    );
    let right =
        ptx::matrix_descriptor(base + comptime![(2 * share.rows / PANEL * PANEL_BYTES) as u32]);

    ptx::declare_accumulators(comptime![share.area() / WARPGROUP]);
    for round in 0..steps.div_ceil(pipeline.stages) {
        #[unroll]
        for stage in 0..pipeline.stages {
            let step = round * pipeline.stages + stage;
            if step < steps {
                ring.filled[stage].wait_parity(round as u32 % 2);
                // Units leave a wait one by one, and must start a product together.
                sync_plane();
                let shift = comptime![(2 * stage * ring.stage_size / 16) as u64];
                multiply_stage(left + shift, right + shift, comptime![share.rows / PANEL], shape);
                // This stage's products stay under way while the one before it is handed back.
                ptx::wgmma_wait(1usize);
                if (step > 0) & unit.is_multiple_of(WARP) {
                    ring.emptied[comptime![(stage + pipeline.stages - 1) % pipeline.stages]]
                        .arrive();
                }
            }
        }
    }
    sync_plane();
    ptx::wgmma_wait(0usize);

    let mut pairs = Sequence::<Vector<f32, Const<2>>>::new();
    #[unroll]
    for pair in 0..comptime![share.area() / WARPGROUP / 2] {
        let mut values = Vector::empty();
        values.insert(0usize, ptx::read_accumulator(comptime![2 * pair]));
        values.insert(1usize, ptx::read_accumulator(comptime![2 * pair + 1]));
        pairs.push(values);
    }
    // Each warp has 16 of a panel's rows.
    let row = unit / WARPGROUP * share.rows + unit % WARPGROUP / WARP * 16;
    let corner = Corner {
        row,
        column: 0,
        extent: comptime![Extent::new(share.rows / 4, share.columns)],
        row_step: PANEL,
    };
    if comptime![pipeline.left_transposed] {
        // Each panel is of one tap.
        store_column_runs::<f32, Const<2>, T, N>(
            &pairs,
            &corner,
            tile,
            epilogue,
            comptime![PANEL / 8],
        );
    } else {
        store_fragments::<f32, Const<RUN>, T, N>(
            &pairs,
            &corner,
            tile,
            epilogue,
            pipeline.store,
            CONSUMERS,
        );
    }
}

/// Starts the products of `panels` left panels with all the right ones. Descriptors count 16 bytes.
#[cube]
fn multiply_stage(left: u64, right: u64, #[comptime] panels: usize, #[comptime] shape: Wgmma) {
    ptx::wgmma_fence();
    #[unroll]
    for k_block in 0..comptime![PANEL / 16] {
        // 16 terms are 16 rows of a transposed panel, and 32 bytes of a row otherwise.
        let down = comptime![k_block * 128];
        let along = comptime![if shape.left_transposed { down } else { k_block * 2 }];
        #[unroll]
        for panel in 0..panels {
            let shift = comptime![(panel * PANEL_BYTES / 16 + along) as u64];
            ptx::wgmma(
                left + shift,
                right + comptime![down as u64],
                comptime![panel * shape.columns / 2],
                shape,
            );
        }
    }
    ptx::wgmma_commit();
}
