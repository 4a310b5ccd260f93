//! The units that share a window: finding each one's taps, and merging what they found.

use conv_core::internal::{Cell, CellGrid, Cells, flat_index, is_processor};
use cubecl::{prelude::*, std::FastDivmod};

use super::running::Running;
use crate::reduction::Reduction;

/// How teams sit in a cube. Every count is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seating {
    pub units: usize,
    /// The units of one cube that share a window.
    pub size: usize,
    /// Whether neighbouring units share a window, rather than the same taps of neighbouring cells.
    pub side_by_side: bool,
}

impl Seating {
    pub fn teams(&self) -> usize {
        self.units / self.size
    }

    /// The distance between a team's units.
    fn spacing(&self) -> usize {
        if self.side_by_side { 1 } else { self.teams() }
    }
}

/// A window's members, who lie over its taps as a grid with `columns` columns.
#[derive(Clone, Copy, Debug)]
pub struct TeamShape {
    pub seating: Seating,
    /// The cubes that share a window.
    pub parts: usize,
    pub columns: usize,
}

impl TeamShape {
    pub fn rows(&self) -> usize {
        self.seating.size * self.parts / self.columns
    }

    pub fn cubes(&self, cells: &CellGrid) -> usize {
        cells.count().div_ceil(self.seating.teams()).saturating_mul(self.parts)
    }

    pub fn arg(&self, cells: &CellGrid) -> TeamsLaunch {
        let Self { seating, parts, columns } = *self;
        let rows = self.rows();
        TeamsLaunch::new(cells.arg(), cells.count(), parts, parts, rows, columns, columns, seating)
    }
}

/// A unit's place in its team.
#[derive(CubeType)]
pub struct Member {
    pub cell: Cell,
    pub cell_number: usize,
    /// The number of its team's partial result, among all teams'.
    pub partial: usize,
    /// Its first row of taps, and its first access in each row.
    pub row: usize,
    pub column: usize,
    /// Whether it is the one that ends up with the team's result.
    pub leads: bool,
    seat: usize,
}

#[derive(CubeType, CubeLaunch)]
pub struct Teams {
    cells: Cells,
    cell_count: usize,
    parts: usize,
    by_parts: FastDivmod<usize>,
    pub rows: usize,
    pub columns: usize,
    by_columns: FastDivmod<usize>,
    #[cube(comptime)]
    seating: Seating,
}

#[cube]
impl Teams {
    /// A unit past the last cell repeats it, since it must reach every barrier, but never leads.
    pub fn join(&self) -> Member {
        let (unit, seating) = (UNIT_POS as usize, comptime![self.seating]);
        let teams = comptime![seating.teams()];
        let seat = unit / comptime![seating.spacing()] % seating.size;
        let team = if seating.side_by_side { unit / seating.size } else { unit % teams };
        let processor = is_processor();
        let (number, part) = if comptime![processor && seating.size == 1] {
            self.by_parts.div_mod(flat_index())
        } else {
            let (group, part) = self.by_parts.div_mod(CUBE_POS);
            (group * teams + team, part)
        };
        let cell_number = min(number, self.cell_count - 1);
        let (row, column) = self.by_columns.div_mod(part * seating.size + seat);
        Member {
            cell: self.cells.cell(cell_number),
            cell_number,
            partial: cell_number * self.parts + part,
            row,
            column,
            leads: (seat == 0) & (number < self.cell_count),
            seat,
        }
    }

    /// Merges a team's states into its leader's, by halves, in the same order on every run.
    pub fn merge<A: Float, P: Int, R: Size>(
        &self,
        member: &Member,
        running: &mut Running<A, P, R>,
    ) {
        let (unit, seating) = (UNIT_POS as usize, comptime![self.seating]);
        if comptime![seating.size > 1] {
            let indexed = comptime![running.reduction == Reduction::Argmax];
            let mut totals = Shared::<[Vector<A, R>]>::new_slice(seating.units);
            let mut indices = Shared::<[Vector<P, R>]>::new_slice(comptime![if indexed {
                seating.units
            } else {
                1
            }]);
            #[unroll]
            for round in 0..comptime![seating.size.ilog2() as usize] {
                let half = comptime![seating.size >> (round + 1)];
                // Each unit writes its own place once, so one barrier a round is enough.
                if member.seat / half == 1 {
                    totals[unit] = running.total(0usize);
                    if indexed {
                        indices[unit] = running.indices[0];
                    }
                }
                sync_cube();
                if member.seat < half {
                    let other = unit + comptime![half * seating.spacing()];
                    let index = if indexed { indices[other] } else { running.indices[0] };
                    running.merge(totals[other], index);
                }
            }
        }
    }
}
