//! An operand's blocks in shared memory.

use cubecl::prelude::*;

use super::blueprint::Block;

/// The row and run that this unit moves in one of its turns over a block.
///
/// Units past the end of the block repeat its start: both write the same value.
#[cube]
pub fn turn_place(
    #[comptime] block: Block,
    #[comptime] units: usize,
    #[comptime] along_runs: bool,
    turn: usize,
) -> (usize, usize) {
    let inner = comptime![if along_runs { block.runs } else { block.rows }];
    let outer = comptime![block.rows * block.runs / inner];
    let unit = UNIT_POS as usize;
    // The short form shows the compiler that one coordinate is the same in every turn.
    let (slow, fast) = if comptime![units.is_multiple_of(inner)] {
        (turn * comptime![units / inner] + unit / inner, unit % inner)
    } else {
        ((turn * units + unit) / inner, (turn * units + unit) % inner)
    };
    if along_runs { (slow % outer, fast) } else { (fast, slow % outer) }
}

#[derive(CubeType)]
pub struct Stages<S: Numeric, R: Size> {
    pub runs: Shared<[Vector<S, R>]>,
    /// Where the next multiply's first row lies in `runs`.
    origin: Array<usize>,
    #[cube(comptime)]
    pub block: Block,
}

#[cube]
impl<S: Numeric, R: Size> Stages<S, R> {
    pub fn new(#[comptime] block: Block) -> Self {
        let mut origin = Array::new(1usize);
        origin[0] = 0;
        // Matrix loads need 32-byte alignment.
        let runs = Shared::new_aligned_slice(comptime![block.total()], 32usize);
        Stages::<S, R> { runs, origin, block }
    }

    pub fn move_to(&mut self, origin: usize) {
        self.origin[0] = origin;
    }

    /// Where one run of the next multiply's operand lies in `runs`.
    pub fn index(&self, row: usize, run: usize) -> usize {
        let line = match comptime![self.block.halo] {
            Some(halo) => super::feed::halo_position(row, halo),
            None => row,
        };
        self.origin[0] + line * self.block.pitch + run
    }
}

/// A unit's share of a block on its way from global to shared memory.
///
/// Loads are issued into it before a multiply and staged after, which hides their latency.
#[derive(CubeType)]
pub struct Carrier<S: Numeric, R: Size> {
    pub runs: Array<Vector<S, R>>,
    #[cube(comptime)]
    block: Block,
    #[cube(comptime)]
    units: usize,
    #[cube(comptime)]
    along_runs: bool,
}

#[cube]
impl<S: Numeric, R: Size> Carrier<S, R> {
    pub fn new(
        #[comptime] block: Block,
        #[comptime] units: usize,
        #[comptime] along_runs: bool,
    ) -> Self {
        Carrier::<S, R> {
            runs: Array::new(comptime![block.turns(units)]),
            block,
            units,
            along_runs,
        }
    }

    pub fn turns(&self) -> comptime_type!(usize) {
        comptime![self.block.turns(self.units)]
    }

    pub fn place(&self, turn: usize) -> (usize, usize) {
        turn_place(self.block, self.units, self.along_runs, turn)
    }

    /// Writes its runs to the copy that is not being multiplied, and makes that the next one.
    pub fn stage(&self, stages: &mut Stages<S, R>, step: usize) {
        stages.move_to(step % 2 * comptime![self.block.size()]);
        #[unroll]
        for turn in 0..self.turns() {
            let (row, run) = self.place(turn);
            let index = stages.index(row, run);
            stages.runs[index] = self.runs[turn];
        }
    }
}
