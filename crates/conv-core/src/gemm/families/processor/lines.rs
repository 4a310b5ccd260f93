//! Moving a line of rows between a tensor and a thread's vectors, whose lanes are columns.
//!
//! Lanes past the last column repeat it, so they compute and store the same values again.

use cubecl::prelude::*;

use crate::{
    gemm::{
        parts::epilogue::{Finisher, FinisherLaunch},
        problem::{Finish, Problem},
    },
    internal::{Bindings, CHANNEL, Layout, Strided, WIDTH},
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
        let row = image.strides[WIDTH].saturating_mul(spacing).min(image.reach());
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

    fn beside(self, residual: Option<Self>) -> LinesLaunch {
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
    contiguous: Contiguous,
}

/// A tensor that sums are stored in, and what is done to them first.
#[derive(CubeType, CubeLaunch)]
pub struct Destination<E: Numeric, N: Size> {
    pub tensor: Strided<E, N>,
    pub finisher: Finisher<E, N>,
}

/// The elements of each access to a gather's output, in which `channels` at a time are neighbours.
///
/// LLVM joins single elements too, but on some hosts only into half a register, and twice as many
/// stores then wait for memory.
pub fn store_width(problem: &Problem, channels: usize, lanes: usize) -> usize {
    let mut images = problem.finish.residual.iter().chain([&problem.output]);
    let is_aligned = images.all(|image| image.vector_width(CHANNEL, lanes) == lanes);
    if is_aligned && channels.is_multiple_of(lanes) { lanes } else { 1 }
}

impl<E: Numeric, N: Size> DestinationLaunch<E, N> {
    pub fn of(on: &Bindings, tensor: &Layout, finish: &Finish) -> Self {
        Self::new(on.bind(tensor), FinisherLaunch::of(on, finish, tensor.dtype))
    }
}

#[cube]
impl<E: Numeric, N: Size> Destination<E, N> {
    /// An element's offset in the tensor and in the residual, or twice in the tensor if there is none.
    pub fn offsets(
        &self,
        batch: usize,
        channel: usize,
        position: &Sequence<usize>,
    ) -> (usize, usize) {
        let offset =
            self.tensor.channel_offset(batch, channel) + self.tensor.spatial_offset(position);
        if self.finisher.has_residual() {
            (offset, self.finisher.residual_offset(batch, channel, position))
        } else {
            (offset, offset)
        }
    }
}

/// Some rows of one vector of columns.
#[derive(CubeType)]
pub struct Line {
    pub rows: usize,
    /// The columns that exist from the vector's first on, which may be more than it has lanes.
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
    pub fn load<E: Numeric, N: Size, A: Numeric, V: Size>(
        &self,
        tensor: &Strided<E, N>,
        line: &Line,
        vectors: &mut [Vector<A, V>],
    ) {
        let lanes = V::value();
        let width = N::value();
        let columns = lane_offsets::<V>(line.offset, self.column, line.columns);
        if self.moves_vectors::<V>(line) {
            if comptime![self.contiguous == Contiguous::Columns] {
                for row in 0..line.rows {
                    vectors[line.vector + row * line.pitch] =
                        tensor.read::<A, V>(line.offset + row * self.row, 1);
                }
            } else if comptime![self.contiguous == Contiguous::Rows] {
                for square in 0..line.rows.div_ceil(lanes) {
                    // The last square overlaps the one before it.
                    let first = min(square * lanes, line.rows - lanes);
                    let mut values = Sequence::<Vector<A, V>>::new();
                    #[unroll]
                    for lane in 0..lanes {
                        values.push(tensor.read::<A, V>(columns[lane] + first, 1));
                    }
                    let rows = self.transposed::<A, V>(values);
                    #[unroll]
                    for row in 0..lanes {
                        vectors[line.vector + (first + row) * line.pitch] = rows[row];
                    }
                }
            }
        } else if comptime![width == 1] {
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

    /// Finishes a line of sums and stores it.
    pub fn store<E: Numeric, N: Size, A: Numeric, V: Size>(
        &self,
        target: &mut Destination<E, N>,
        line: &Line,
        sums: &[Vector<A, V>],
        biases: Vector<A, V>,
    ) {
        let lanes = V::value();
        let width = N::value();
        let columns = lane_offsets::<V>(line.offset, self.column, line.columns);
        let residuals = lane_offsets::<V>(line.residual, self.residual_column, line.columns);
        if self.moves_vectors::<V>(line) {
            if comptime![self.contiguous == Contiguous::Columns] {
                for row in 0..line.rows {
                    let residuals = target
                        .finisher
                        .residuals::<A, V>(line.residual + row * self.residual_row, 1);
                    let values = target.finisher.apply::<A, V>(
                        sums[line.vector + row * line.pitch],
                        biases,
                        residuals,
                    );
                    target.tensor.write::<A, V>(line.offset + row * self.row, 1, values);
                }
            } else if comptime![self.contiguous == Contiguous::Rows] {
                for square in 0..line.rows.div_ceil(lanes) {
                    let first = min(square * lanes, line.rows - lanes);
                    let mut rows = Sequence::<Vector<A, V>>::new();
                    #[unroll]
                    for row in 0..lanes {
                        rows.push(sums[line.vector + (first + row) * line.pitch]);
                    }
                    let by_column = self.transposed::<A, V>(rows);
                    #[unroll]
                    for lane in 0..lanes {
                        let residuals =
                            target.finisher.residuals::<A, V>(residuals[lane] + first, 1);
                        let bias = Vector::<A, V>::new(biases.extract(lane));
                        let values =
                            target.finisher.apply::<A, V>(by_column[lane], bias, residuals);
                        target.tensor.write::<A, V>(columns[lane] + first, 1, values);
                    }
                }
            }
        } else if comptime![width == 1] {
            for row in 0..line.rows {
                let mut gathered = Vector::<A, V>::empty();
                #[unroll]
                for lane in 0..lanes {
                    let offset = residuals[lane] + row * self.residual_row;
                    gathered.insert(
                        lane,
                        target.finisher.residuals::<A, Const<1>>(offset, 0).extract(0usize),
                    );
                }
                let values = target.finisher.apply::<A, V>(
                    sums[line.vector + row * line.pitch],
                    biases,
                    gathered,
                );
                #[unroll]
                for lane in 0..lanes {
                    let value = Vector::<A, Const<1>>::new(values.extract(lane));
                    target.tensor.write::<A, Const<1>>(columns[lane] + row * self.row, 0, value);
                }
            }
        }
    }

    /// A square of vectors with its rows and columns swapped, in a shuffle for each row and halving.
    fn transposed<A: Numeric, V: Size>(
        &self,
        square: Sequence<Vector<A, V>>,
    ) -> Sequence<Vector<A, V>> {
        // Rows are contiguous, so this is 0. Subtracting it hides each step from LLVM, which would
        // otherwise fold all of them into gathers of single elements.
        let (zero, lanes) = (Vector::<A, V>::new(A::cast_from(self.row - 1)), V::value());
        let mut rows = Array::<Vector<A, V>>::new(lanes);
        #[unroll]
        for row in 0..lanes {
            rows[row] = square[row];
        }
        #[unroll]
        for step in 0..comptime![lanes.ilog2() as usize] {
            let side = comptime![1 << step];
            #[unroll]
            for row in 0..lanes {
                if comptime![row & side == 0] {
                    let (upper, lower) = (rows[row] - zero, rows[comptime![row + side]] - zero);
                    rows[row] = butterfly::<A, V>(upper, lower, side, 0usize);
                    rows[comptime![row + side]] = butterfly::<A, V>(upper, lower, side, side);
                }
            }
        }
        let mut columns = Sequence::new();
        #[unroll]
        for row in 0..lanes {
            columns.push(rows[row]);
        }
        columns
    }

    /// Whether a panel with this many columns can move a whole row at a time, in memory's order.
    pub fn moves_rows<V: Size>(&self, columns: usize) -> bool {
        if comptime![self.contiguous == Contiguous::Columns] {
            columns >= V::value()
        } else {
            false.runtime()
        }
    }

    fn moves_vectors<V: Size>(&self, line: &Line) -> bool {
        match comptime![self.contiguous] {
            Contiguous::Columns => line.columns >= V::value(),
            Contiguous::Rows => line.rows >= V::value(),
            Contiguous::Neither => false.runtime(),
        }
    }
}

/// The biases of the `columns` channels from `channel` on, which are `apart`.
#[cube]
pub fn column_biases<E: Numeric, N: Size, A: Numeric, V: Size>(
    finisher: &Finisher<E, N>,
    channel: usize,
    apart: usize,
    columns: usize,
) -> Vector<A, V> {
    let channels = lane_offsets::<V>(channel, apart, columns);
    let mut biases = Vector::<A, V>::empty();
    #[unroll]
    for lane in 0..V::value() {
        biases.insert(lane, finisher.biases::<A, Const<1>>(channels[lane], 0).extract(0usize));
    }
    biases
}

/// The first column of a panel's `run`th vector, where the panel has `columns` from its first on.
///
/// A vector that would overhang them overlaps the one before it instead, so that it is full.
#[cube]
pub fn run_column<V: Size>(run: usize, columns: usize) -> usize {
    min(run * V::value(), max(columns, V::value()) - V::value())
}

#[cube]
fn lane_offsets<V: Size>(first: usize, step: usize, columns: usize) -> Sequence<usize> {
    let mut offsets = Sequence::new();
    #[unroll]
    for lane in 0..V::value() {
        offsets.push(first + min(columns - 1, lane) * step);
    }
    offsets
}

/// The sum of each vector's lanes, in the lane of its number. Lanes past the last vector repeat it.
#[cube]
pub fn sums_of_lanes<A: Numeric, V: Size>(vectors: Sequence<Vector<A, V>>) -> Vector<A, V> {
    let (count, lanes) = (vectors.len(), V::value());
    let mut sums = Array::<Vector<A, V>>::new(count);
    #[unroll]
    for index in 0..count {
        sums[index] = vectors[index];
    }
    #[unroll]
    for step in 0..comptime![lanes.ilog2() as usize] {
        let side = comptime![1usize << step];
        let left = comptime![count.div_ceil(side)];
        #[unroll]
        for pair in 0..comptime![left.div_ceil(2)] {
            let upper = sums[comptime![2 * pair]];
            let lower = sums[comptime![(2 * pair + 1).min(left - 1)]];
            sums[pair] = butterfly::<A, V>(upper, lower, side, 0usize)
                + butterfly::<A, V>(upper, lower, side, side);
        }
    }
    let mut values = Vector::<A, V>::empty();
    #[unroll]
    for lane in 0..lanes {
        values.insert(lane, sums[0].extract(comptime![lane.min(count - 1)]));
    }
    values
}

/// Two rows with the upper right and lower left of each of their squares of `2 · side` swapped.
#[cube]
fn butterfly<A: Numeric, V: Size>(
    upper: Vector<A, V>,
    lower: Vector<A, V>,
    #[comptime] side: usize,
    #[comptime] row: usize,
) -> Vector<A, V> {
    let mut values = Vector::<A, V>::empty();
    #[unroll]
    for lane in 0..V::value() {
        let from = if comptime![lane & side == 0] { upper } else { lower };
        values.insert(lane, from.extract(comptime![lane & !side | row & side]));
    }
    values
}
