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
    /// The neighbouring rows that a unit takes in successive turns. More than one are transposed.
    depth: usize,
    /// Whether the grid leaves some of the cube's units out.
    leaves_units: bool,
}

/// Neighbouring units read at least this many neighbouring runs, which make whole sectors.
const LEAST_ACROSS: usize = 4;

impl Share {
    /// Each unit keeps its run, so what it knows of the run serves all its turns.
    pub fn keeping_runs(block: Block, units: usize, along_runs: bool) -> Self {
        Self::new(block, units, block.runs.min(units), along_runs)
    }

    /// Each unit keeps its row, as far as neighbours still read whole sectors together.
    pub fn keeping_rows(block: Block, units: usize, along_runs: bool) -> Self {
        let least = if along_runs { LEAST_ACROSS } else { 1 };
        Self::new(block, units, (units / block.rows).max(least).min(block.runs), along_runs)
    }

    /// Each unit takes squares of `run` rows by one run, and writes them transposed to `block`.
    pub fn transposing(block: Block, units: usize, along_runs: bool, run: usize) -> Self {
        let loaded = Extent::new(block.runs * run, block.rows / run);
        let grid = Extent::new(block.runs, (units / block.runs).min(loaded.columns));
        let leaves_units = grid.area() < units;
        Self { block: loaded, units: grid, along_runs, even: true, depth: run, leaves_units }
    }

    fn new(block: Block, units: usize, across: usize, along_runs: bool) -> Self {
        let grid = Extent::new(units / across, across);
        let even = grid.area() == units && block.rows.is_multiple_of(grid.rows);
        let block = Extent::new(block.rows, block.runs);
        Self { block, units: grid, along_runs, even, depth: 1, leaves_units: false }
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

/// The same where squares are transposed. After the neighbours that read a sector together, units
/// go along the rows, so that their writes meet in no bank.
#[cube]
fn square_place(#[comptime] share: Share, turn: usize) -> (usize, usize) {
    let (unit, grid) = (UNIT_POS as usize, comptime![share.units]);
    let across = comptime![if share.along_runs { LEAST_ACROSS.min(grid.columns) } else { 1 }];
    let run = unit / comptime![across * grid.rows] * across + unit % across;
    (
        unit / across % grid.rows * share.depth + turn % share.depth,
        turn / share.depth * grid.columns + run,
    )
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
        if comptime![self.share.depth > 1] {
            square_place(self.share, turn)
        } else {
            share_place(self.share, turn)
        }
    }

    /// Whether this unit has a share at all.
    pub fn takes_part(&self) -> bool {
        comptime![!self.share.leaves_units]
            || (UNIT_POS as usize) < comptime![self.share.units.area()]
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
        if comptime![self.share.depth > 1] {
            if self.takes_part() {
                self.stage_transposed(stages, step);
            }
        } else if comptime![!self.direct] {
            #[unroll]
            for turn in 0..self.turns() {
                let index = self.destination(&*stages, step, turn);
                stages.runs[index] = self.runs[turn];
            }
        }
    }

    fn stage_transposed(&self, stages: &mut Stages<S, R>, step: usize) {
        let side = comptime![self.share.depth];
        #[unroll]
        for square in 0..comptime![self.share.turns() / side] {
            let (row, run) = self.place(square * side);
            #[unroll]
            for lane in 0..side {
                let mut column = Vector::<S, R>::empty();
                #[unroll]
                for next in 0..side {
                    column.insert(next, self.runs[square * side + next].extract(lane));
                }
                let index = stages.destination(step, run * side + lane, row / side);
                stages.runs[index] = column;
            }
        }
    }
}
