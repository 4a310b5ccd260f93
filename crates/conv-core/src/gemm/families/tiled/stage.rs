//! An operand's blocks in shared memory.

use cubecl::prelude::*;

use super::{blueprint::Block, halo::halo_position, ptx};
use crate::{gemm::parts::fragments::shared_address, internal::Strided};

#[derive(CubeType)]
pub struct Stages<S: Numeric, R: Size> {
    pub runs: Shared<[Vector<S, R>]>,
    /// Where the next multiply's first row lies in `runs`.
    origin: Array<usize>,
    /// Of `runs`, for asynchronous copies.
    address: u32,
    #[cube(comptime)]
    pub block: Block,
}

#[cube]
impl<S: Numeric, R: Size> Stages<S, R> {
    pub fn new(#[comptime] block: Block, #[comptime] copies_async: bool) -> Self {
        let mut origin = Array::new(1usize);
        origin[0] = 0;
        // Matrix loads need 32-byte alignment, and a swizzle a whole row of banks.
        let alignment = comptime![if block.swizzled { 128usize } else { 32 }];
        let runs = Shared::new_aligned_slice(comptime![block.total()], alignment);
        let address = if copies_async { shared_address::<S, R>(&runs) } else { 0u32.runtime() };
        Stages::<S, R> { runs, origin, address, block }
    }

    /// Makes a step's copy the one to multiply. A halo's loader moves it itself.
    pub fn turn_to(&mut self, step: usize) {
        if comptime![self.block.halo.is_none()] {
            self.origin[0] = self.copy_for(step);
        }
    }

    pub fn move_to(&mut self, origin: usize) {
        self.origin[0] = origin;
    }

    pub fn next_tap(&mut self) {
        let runs = comptime![self.block.tap_step.unsigned_abs()];
        if comptime![self.block.tap_step < 0] {
            self.origin[0] -= runs;
        } else {
            self.origin[0] += runs;
        }
    }

    /// Where one run of the next multiply's operand lies in `runs`.
    pub fn index(&self, row: usize, run: usize) -> usize {
        let line = match comptime![self.block.halo] {
            Some(halo) => halo_position(row, halo),
            None => row,
        };
        self.origin[0] + self.within_copy(line, run)
    }

    /// Where one run of a step's block is to be written.
    pub fn destination(&self, step: usize, row: usize, run: usize) -> usize {
        self.copy_for(step) + self.within_copy(row, run)
    }

    /// Starts to copy a run of the source there, or zeros if it is not `inside`.
    pub fn copy_async<E: Numeric, N: Size>(
        &mut self,
        index: usize,
        source: &Strided<E, N>,
        offset: usize,
        inside: bool,
    ) {
        let from = select(inside, offset, 0) / N::value();
        ptx::cp_async::<E, N>(source.vectors(), from, self.address_of(index), inside);
    }

    pub fn address_of(&self, index: usize) -> u32 {
        self.address + index as u32 * 16
    }

    fn copy_for(&self, step: usize) -> usize {
        step % self.block.copies * comptime![self.block.size()]
    }

    fn within_copy(&self, row: usize, run: usize) -> usize {
        // Eight runs fill the banks. The swizzle sends a run of any eight rows to all eight, and
        // four runs of two rows, or two of four, too.
        let span = comptime![self.block.runs.min(8)];
        let turn = if comptime![span == 8] {
            row % 2 * 4 + row / 2 % 2 * 2 + row / 4 % 2
        } else {
            row / comptime![8 / span] % span
        };
        let place = if comptime![self.block.swizzled] { run ^ turn } else { run };
        row * self.block.pitch + place
    }
}
