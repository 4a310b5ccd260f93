//! Finishing a thread's sums, and storing them in a tensor of any layout.

use cubecl::prelude::*;

use super::{
    arrays::{uninitialised, write_lanes},
    lines::{Contiguous, Line, Lines, run_column},
    shuffles::transposed,
};
use crate::{
    gemm::{
        parts::{
            accumulators::Accumulators,
            epilogue::{Finisher, FinisherLaunch},
        },
        problem::Finish,
    },
    internal::{Bindings, Layout, Strided, instructions::prefetch},
};

/// A tensor that sums are stored in, and what is done to them first.
#[derive(CubeType, CubeLaunch)]
pub struct Destination<E: Numeric> {
    pub tensor: Strided<E, Const<1>>,
    pub finisher: Finisher<E, Const<1>>,
}

impl<E: Numeric> DestinationLaunch<E> {
    pub fn of(on: &Bindings, tensor: &Layout, finish: &Finish) -> Self {
        Self::new(on.bind(tensor), FinisherLaunch::of(on, finish, tensor.dtype))
    }
}

#[cube]
impl<E: Numeric> Destination<E> {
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

    /// The biases of a panel of `runs` vectors, whose `columns` are channels that lie `apart`.
    pub fn biases<A: Numeric, V: Size>(
        &self,
        channel: usize,
        apart: usize,
        columns: usize,
        #[comptime] runs: usize,
    ) -> Array<Vector<A, V>> {
        let mut biases = Array::<Vector<A, V>>::new(runs);
        for run in 0..runs {
            let column = run_column::<V>(run, columns);
            biases[run] = self.finisher.first_biases::<A, V>(
                channel + column * apart,
                apart,
                columns - column,
            );
        }
        biases
    }

    /// Finishes and stores the first `count` sums, which are neighbours in the tensor and in the residual.
    pub fn store<A: Numeric, V: Size>(
        &mut self,
        offset: usize,
        residual: usize,
        count: usize,
        sums: Vector<A, V>,
        biases: Vector<A, V>,
    ) {
        let residuals = self.finisher.first_residuals::<A, V>(residual, 1, count);
        let values = self.finisher.apply::<A, V>(sums, biases, residuals);
        self.tensor.write_first::<A, V>(offset, 1, values, count);
    }

    /// Starts to fetch where a panel's line will be stored, so that the stores find it in the cache.
    pub fn prefetch_line<V: Size>(&self, lines: &Lines, line: &Line, #[comptime] runs: usize) {
        if comptime![lines.contiguous == Contiguous::Columns] {
            for row in 0..line.rows {
                #[unroll]
                for run in 0..runs {
                    let offset = line.offset + row * lines.row + run * V::value();
                    prefetch::<Vector<E, Const<1>>>(self.tensor.vectors(), offset);
                }
            }
        }
    }

    /// Whether [`Self::store_tile`] suits this layout and this activation.
    pub fn takes_tiles(&self, lines: &Lines) -> comptime_type!(bool) {
        let is_short = self.finisher.is_short();
        comptime![is_short && lines.contiguous == Contiguous::Columns]
    }

    /// Finishes and stores a whole tile from the registers. Its line has at least a vector of columns.
    pub fn store_tile<A: Numeric, V: Size>(
        &mut self,
        lines: &Lines,
        line: &Line,
        tile: &Accumulators<A, V>,
        biases: &Array<Vector<A, V>>,
    ) {
        let mut columns = Sequence::<usize>::new();
        #[unroll]
        for run in 0..tile.runs {
            columns.push(run_column::<V>(run, line.columns));
        }
        let (mut offset, mut residual) = (line.offset, line.residual);
        #[unroll]
        for row in 0..tile.rows {
            #[unroll]
            for run in 0..tile.runs {
                let (column, sums) = (columns[run], tile.get(row, run));
                let count = V::value().runtime();
                self.store::<A, V>(offset + column, residual + column, count, sums, biases[run]);
            }
            offset += lines.row;
            residual += lines.residual_row;
        }
    }

    /// Finishes and stores a panel's line, in memory's order where the layout has one.
    pub fn store_line<A: Numeric, V: Size>(
        &mut self,
        lines: &Lines,
        line: &Line,
        sums: &[Vector<A, V>],
        biases: &Array<Vector<A, V>>,
        #[comptime] runs: usize,
    ) {
        if comptime![lines.contiguous == Contiguous::Columns] {
            if line.columns >= V::value() {
                self.store_rows::<A, V>(lines, line, V::value().runtime(), sums, biases, runs);
            } else {
                self.store_rows::<A, V>(lines, line, line.columns, sums, biases, 1usize);
            }
        } else {
            for run in 0..min(line.columns.div_ceil(V::value()), runs) {
                let vector = lines.run(line, run, run_column::<V>(run, line.columns));
                if comptime![lines.contiguous == Contiguous::Rows] {
                    self.store_transposed::<A, V>(lines, &vector, sums, biases[run]);
                } else {
                    self.scatter::<A, V>(lines, &vector, sums, biases[run]);
                }
            }
        }
    }

    /// Stores `count` lanes of each of a row's `runs`.
    fn store_rows<A: Numeric, V: Size>(
        &mut self,
        lines: &Lines,
        line: &Line,
        count: usize,
        sums: &[Vector<A, V>],
        biases: &Array<Vector<A, V>>,
        #[comptime] runs: usize,
    ) {
        for row in 0..line.rows {
            #[unroll]
            for run in 0..runs {
                let column = run_column::<V>(run, line.columns);
                self.store::<A, V>(
                    line.offset + row * lines.row + column,
                    line.residual + row * lines.residual_row + column,
                    count,
                    sums[line.vector + row * line.pitch + run],
                    biases[run],
                );
            }
        }
    }

    #[allow(clippy::collapsible_if, reason = "the outer test decides what is compiled")]
    fn store_transposed<A: Numeric, V: Size>(
        &mut self,
        lines: &Lines,
        line: &Line,
        sums: &[Vector<A, V>],
        biases: Vector<A, V>,
    ) {
        let lanes = V::value();
        let mut by_column = uninitialised::<Vector<A, V>>(lanes);
        // Picking a lane from the vector would store it again for each column.
        let mut bias_of = uninitialised::<A>(lanes);
        write_lanes::<A, V>(&mut bias_of, 0usize, biases);
        for square in 0..line.rows.div_ceil(lanes) {
            let first = run_column::<V>(square, line.rows);
            let mut rows = Sequence::<Vector<A, V>>::new();
            #[unroll]
            for row in 0..lanes {
                rows.push(sums[line.vector + min(first + row, line.rows - 1) * line.pitch]);
            }
            let columns = transposed::<A, V>(rows);
            let (offset, residual) = (line.offset + first, line.residual + first);
            // Stores straight from the registers are faster, but an activation would be compiled for each.
            let is_whole = (line.rows >= lanes) & (line.columns >= lanes);
            let mut left = min(line.columns, lanes);
            if self.finisher.only_adds_bias() {
                if is_whole {
                    #[unroll]
                    for lane in 0..lanes {
                        let (offset, bias) =
                            (offset + lane * lines.column, Vector::new(bias_of[lane]));
                        self.store::<A, V>(offset, offset, lanes.runtime(), columns[lane], bias);
                    }
                    left = 0;
                }
            }
            if left > 0 {
                #[unroll]
                for lane in 0..lanes {
                    by_column[lane] = columns[lane];
                }
                for lane in 0..left {
                    self.store::<A, V>(
                        offset + lane * lines.column,
                        residual + lane * lines.residual_column,
                        line.rows,
                        by_column[lane],
                        Vector::new(bias_of[lane]),
                    );
                }
            }
        }
    }

    fn scatter<A: Numeric, V: Size>(
        &mut self,
        lines: &Lines,
        line: &Line,
        sums: &[Vector<A, V>],
        biases: Vector<A, V>,
    ) {
        for row in 0..line.rows {
            let residual = line.residual + row * lines.residual_row;
            let residuals = self.finisher.first_residuals::<A, V>(
                residual,
                lines.residual_column,
                line.columns,
            );
            let row_sums = sums[line.vector + row * line.pitch];
            let values = self.finisher.apply::<A, V>(row_sums, biases, residuals);
            self.tensor.write_first::<A, V>(
                line.offset + row * lines.row,
                lines.column,
                values,
                line.columns,
            );
        }
    }
}
