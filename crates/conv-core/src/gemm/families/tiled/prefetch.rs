//! A unit's share of a block on its way from global to shared memory.

use cubecl::prelude::*;

use super::{
    blueprint::{Block, Blueprint},
    stage::Stages,
};
use crate::{gemm::parts::tile::Extent, internal::Strided};

/// Which row and run of a block each unit moves in each of its turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Share {
    /// Rows and runs: of the block, and of the grid of units that steps over it.
    block: Extent,
    units: Extent,
    /// Whether neighbouring units take neighbouring runs, rather than rows.
    along_runs: bool,
    /// Whether no unit falls past the last row in any turn.
    even: bool,
}

impl Share {
    /// Each unit keeps its run, so what it knows of the run serves all its turns.
    pub fn keeping_runs(block: Block, units: usize, along_runs: bool) -> Self {
        Self::new(block, units, block.runs.min(units), along_runs)
    }

    /// Each unit keeps its row, as far as neighbours still read whole sectors together.
    pub fn keeping_rows(block: Block, units: usize, along_runs: bool) -> Self {
        let least = if along_runs { 4 } else { 1 };
        Self::new(block, units, (units / block.rows).max(least).min(block.runs), along_runs)
    }

    fn new(block: Block, units: usize, across: usize, along_runs: bool) -> Self {
        let grid = Extent::new(units / across, across);
        let even = grid.area() == units && block.rows.is_multiple_of(grid.rows);
        Self { block: Extent::new(block.rows, block.runs), units: grid, along_runs, even }
    }

    pub fn turns(&self) -> usize {
        self.block.rows.div_ceil(self.units.rows) * (self.block.columns / self.units.columns)
    }
}

/// The row and run of a turn. Units past the last row repeat the first: both write the same value.
#[cube]
pub fn share_place(#[comptime] share: Share, turn: usize) -> (usize, usize) {
    let unit = UNIT_POS as usize;
    let (row, run) = if comptime![share.along_runs] {
        (unit / share.units.columns, unit % share.units.columns)
    } else {
        (unit % share.units.rows, unit / share.units.rows)
    };
    let across = comptime![share.block.columns / share.units.columns];
    let (row, run) =
        (turn / across * share.units.rows + row, turn % across * share.units.columns + run);
    if comptime![share.even] { (row, run) } else { (row % share.block.rows, run) }
}

/// Whether runs of `E` that are read `N` at a time can skip the registers on their way to stages of `S`.
#[cube]
pub fn copies_directly<E: Numeric, N: Size, S: Numeric>(
    #[comptime] blueprint: Blueprint,
) -> comptime_type!(bool) {
    let (stored, staged, width) = (elem_type_of::<E>(), elem_type_of::<S>(), N::value());
    comptime![blueprint.copies_async && stored == staged && width == blueprint.run]
}

/// Loads are issued into a prefetch before a multiply and staged after it, which hides their
/// latency. A direct one holds nothing: its copies land in shared memory by themselves.
#[derive(CubeType)]
pub struct Prefetch<S: Numeric, R: Size> {
    pub runs: Array<Vector<S, R>>,
    #[cube(comptime)]
    share: Share,
    #[cube(comptime)]
    pub direct: bool,
}

#[cube]
impl<S: Numeric, R: Size> Prefetch<S, R> {
    pub fn new(#[comptime] share: Share, #[comptime] direct: bool) -> Self {
        Prefetch::<S, R> { runs: Array::new(comptime![share.turns()]), share, direct }
    }

    pub fn turns(&self) -> comptime_type!(usize) {
        comptime![self.share.turns()]
    }

    pub fn place(&self, turn: usize) -> (usize, usize) {
        share_place(self.share, turn)
    }

    pub fn destination(&self, stages: &Stages<S, R>, step: usize, turn: usize) -> usize {
        let (row, run) = self.place(turn);
        stages.destination(step, row, run)
    }

    /// Takes on a turn's run: the first `count` channels at `offset`, and zeros after them.
    pub fn load<E: Numeric, N: Size>(
        &mut self,
        stages: &mut Stages<S, R>,
        step_and_turn: (usize, usize),
        source: &Strided<E, N>,
        offset: usize,
        count: usize,
    ) {
        let (step, turn) = step_and_turn;
        if comptime![self.direct] {
            let index = self.destination(&*stages, step, turn);
            stages.copy_async::<E, N>(index, source, offset, count > 0);
        } else {
            self.runs[turn] = source.read_first::<S, R>(offset, source.stride(1usize), count);
        }
    }

    /// Writes what it holds to a step's copy.
    pub fn stage(&self, stages: &mut Stages<S, R>, step: usize) {
        if comptime![!self.direct] {
            #[unroll]
            for turn in 0..self.turns() {
                let index = self.destination(&*stages, step, turn);
                stages.runs[index] = self.runs[turn];
            }
        }
    }
}
