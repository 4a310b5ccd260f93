//! The stages in shared memory, which producers and consumers go round in the same order.

use cubecl::prelude::{barrier::Barrier, *};

use super::pipeline::{CONSUMERS, Pipeline, ROW_BYTES};
use crate::gemm::parts::fragments::WARP;

#[derive(CubeType)]
pub struct Ring<E: Numeric> {
    pub values: Shared<[Vector<E, Const<1>>]>,
    /// For each stage, passed when its loads have landed.
    pub filled: Shared<[Barrier]>,
    /// For each stage, passed when every warp has finished reading it.
    emptied: Shared<[Barrier]>,
    /// This unit's stage, and whether it has gone round an odd number of times.
    pub stage: usize,
    parity: u32,
    #[cube(comptime)]
    pub pipeline: Pipeline,
}

#[cube]
impl<E: Numeric> Ring<E> {
    /// Every unit must call it.
    pub fn new(#[comptime] pipeline: Pipeline) -> Self {
        let size = comptime![pipeline.stages * pipeline.stage_size()];
        let ring = Ring::<E> {
            values: Shared::new_aligned_slice(size, 1024usize),
            filled: Shared::new_slice(pipeline.stages),
            emptied: Shared::new_slice(pipeline.stages),
            stage: 0,
            parity: 0,
            pipeline,
        };
        if UNIT_POS == 0 {
            #[unroll]
            for stage in 0..pipeline.stages {
                ring.filled[stage].init_manual(comptime![pipeline.form.producers() as u32]);
                ring.emptied[stage].init_manual(comptime![CONSUMERS as u32]);
            }
        }
        sync_async_proxy_shared();
        sync_cube();
        ring
    }

    /// Where this stage starts in `values`.
    pub fn start(&self) -> usize {
        self.stage * comptime![self.pipeline.stage_size()]
    }

    /// Waits until a producer may fill its part of this stage, and announces that part's `rows`.
    pub fn acquire(&self, rows: usize) {
        // A new barrier counts the phase before its first as complete.
        self.emptied[self.stage].wait_parity(self.parity ^ 1);
        self.filled[self.stage].arrive_and_expect_tx(1u32, (rows * ROW_BYTES) as u32);
    }

    /// Waits until this stage is filled.
    pub fn wait(&self) {
        self.filled[self.stage].wait_parity(self.parity);
        // Units leave a wait one by one, and must start a product together.
        sync_plane();
    }

    /// Hands this warp's stage before this one back to the producers.
    pub fn release_last(&self) {
        if (UNIT_POS as usize).is_multiple_of(WARP) {
            let last = select(self.stage == 0, comptime![self.pipeline.stages], self.stage) - 1;
            self.emptied[last].arrive();
        }
    }

    pub fn advance(&mut self) {
        self.stage += 1;
        if self.stage == comptime![self.pipeline.stages] {
            self.stage = 0;
            self.parity ^= 1;
        }
    }
}
