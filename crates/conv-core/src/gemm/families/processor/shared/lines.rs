//! Moving a line of rows between a tensor and a thread's vectors, whose lanes are columns.
//!
//! Lanes past the last column hold zeros or repeat it, and are never stored.

use cubecl::prelude::*;

use super::shuffles::transposed;
use crate::{
    gemm::problem::Problem,
    internal::{CHANNEL, Layout, Strided, WIDTH},
};

/// Which neighbours are neighbours in memory too, so that one access can move a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Contiguous {
    Columns,
    /// Squares of rows and columns are then transposed in registers.
    Rows,
    Neither,
}

/// A tensor's strides from one row and from one column to the next.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    pub row: usize,
    pub column: usize,
}

impl Steps {
    /// Of an image, between positions `spacing` apart along the width and channels `apart`.
    pub fn of(image: &Layout, spacing: usize, apart: usize) -> Self {
        let row = image.strides[WIDTH].saturating_mul(spacing).min(image.index_bound());
        Self { row, column: image.strides[CHANNEL] * apart }
    }

    pub fn arg(self) -> LinesLaunch {
        self.beside(None)
    }

    /// For a gather's output and its residual, between channels that are `apart`.
    pub fn of_output(problem: &Problem, apart: usize) -> LinesLaunch {
        let steps = |image: Layout| Self::of(&image, problem.axes[2].phases, apart);
        steps(problem.output).beside(problem.finish.residual.map(steps))
    }

    pub fn beside(self, residual: Option<Self>) -> LinesLaunch {
        let other = residual.unwrap_or(self);
        let contiguous = match ((self.column, other.column), (self.row, other.row)) {
            ((1, 1), _) => Contiguous::Columns,
            (_, (1, 1)) => Contiguous::Rows,
            _ => Contiguous::Neither,
        };
        LinesLaunch::new(self.row, self.column, other.row, other.column, contiguous)
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Lines {
    pub row: usize,
    pub column: usize,
    pub residual_row: usize,
    pub residual_column: usize,
    #[cube(comptime)]
    pub contiguous: Contiguous,
}

/// Neighbouring rows, in one vector of columns or in a panel of them.
#[derive(CubeType)]
pub struct Line {
    pub rows: usize,
    /// The columns that exist from its first on, which may be more than it holds.
    pub columns: usize,
    /// Where the first element lies in the tensor, and in a residual.
    pub offset: usize,
    pub residual: usize,
    /// The thread's vector for the first row, and how far apart the rows' vectors lie.
    pub vector: usize,
    pub pitch: usize,
}

#[cube]
impl Lines {
    /// Packs a line into a panel of `runs` vectors. Where too few columns are left for them, either
    /// the vectors overlap as [`run_column`] has it, or each column keeps its place.
    pub fn load_panel<E: Numeric, A: Numeric, V: Size>(
        &self,
        tensor: &Strided<E, Const<1>>,
        line: &Line,
        runs: usize,
        vectors_overlap: bool,
        panel: &mut [Vector<A, V>],
    ) {
        let mut loaded = 0usize;
        if comptime![self.contiguous == Contiguous::Columns] {
            // Whole rows go in memory's order.
            if (line.columns >= V::value()) & vectors_overlap {
                for row in 0..line.rows {
                    for run in 0..runs {
                        let offset =
                            line.offset + row * self.row + run_column::<V>(run, line.columns);
                        panel[line.vector + row * line.pitch + run] =
                            tensor.read::<A, V>(offset, 1);
                    }
                }
                loaded = runs;
            }
        }
        for run in loaded..runs {
            let in_place = min(run * V::value(), line.columns - 1);
            let column = select(vectors_overlap, run_column::<V>(run, line.columns), in_place);
            self.load::<E, A, V>(tensor, &self.run(line, run, column), panel);
        }
    }

    /// The vector of a panel's line that starts at `column`.
    pub fn run(&self, line: &Line, run: usize, column: usize) -> Line {
        Line {
            rows: line.rows,
            columns: line.columns - column,
            offset: line.offset + column * self.column,
            residual: line.residual + column * self.residual_column,
            vector: line.vector + run,
            pitch: line.pitch,
        }
    }

    /// The `rows` of a line from its row `first` on.
    pub fn part(&self, line: &Line, first: usize, rows: usize) -> Line {
        Line {
            rows,
            columns: line.columns,
            offset: line.offset + first * self.row,
            residual: line.residual + first * self.residual_row,
            vector: line.vector + first * line.pitch,
            pitch: line.pitch,
        }
    }

    /// Loads a line of one vector.
    pub fn load<E: Numeric, A: Numeric, V: Size>(
        &self,
        tensor: &Strided<E, Const<1>>,
        line: &Line,
        vectors: &mut [Vector<A, V>],
    ) {
        let lanes = V::value();
        if comptime![self.contiguous == Contiguous::Columns] {
            for row in 0..line.rows {
                vectors[line.vector + row * line.pitch] =
                    tensor.read_first::<A, V>(line.offset + row * self.row, 1, line.columns);
            }
        } else if comptime![self.contiguous == Contiguous::Rows] {
            let columns = lane_offsets::<V>(line.offset, self.column, line.columns);
            for square in 0..line.rows.div_ceil(lanes) {
                let first = run_column::<V>(square, line.rows);
                let mut values = Sequence::<Vector<A, V>>::new();
                #[unroll]
                for lane in 0..lanes {
                    values.push(tensor.read_first::<A, V>(columns[lane] + first, 1, line.rows));
                }
                let rows = transposed::<A, V>(values);
                // From the last, so that a short line's last row overwrites those that do not exist.
                #[unroll]
                for later in 0..lanes {
                    let row = comptime![lanes - 1 - later];
                    vectors[line.vector + min(first + row, line.rows - 1) * line.pitch] = rows[row];
                }
            }
        } else {
            let columns = lane_offsets::<V>(line.offset, self.column, line.columns);
            for row in 0..line.rows {
                let mut values = Vector::<A, V>::empty();
                #[unroll]
                for lane in 0..lanes {
                    values.insert(lane, tensor.element::<A>(columns[lane] + row * self.row));
                }
                vectors[line.vector + row * line.pitch] = values;
            }
        }
    }
}

/// The first column of a panel's `run`th vector, where the panel has `columns` from its first on.
///
/// A vector that would overhang them overlaps the one before it instead, so that it is full.
#[cube]
pub fn run_column<V: Size>(run: usize, columns: usize) -> usize {
    min(run * V::value(), max(columns, V::value()) - V::value())
}

#[cube]
pub fn lane_offsets<V: Size>(first: usize, step: usize, columns: usize) -> Sequence<usize> {
    let mut offsets = Sequence::new();
    #[unroll]
    for lane in 0..V::value() {
        offsets.push(first + min(columns - 1, lane) * step);
    }
    offsets
}
