//! Finishing a thread's sums, and storing them in a tensor of any layout.

use cubecl::prelude::*;

use super::{
    lines::{Contiguous, Line, Lines, lane_offsets, run_column},
    shuffles::transposed,
};
use crate::{
    gemm::{
        parts::epilogue::{Finisher, FinisherLaunch},
        problem::{Finish, Problem},
    },
    internal::{Bindings, CHANNEL, Layout, Strided},
};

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
            let channels = lane_offsets::<V>(channel + column * apart, apart, columns - column);
            let mut values = Vector::<A, V>::empty();
            #[unroll]
            for lane in 0..V::value() {
                let bias = self.finisher.biases::<A, Const<1>>(channels[lane], 0);
                values.insert(lane, bias.extract(0usize));
            }
            biases[run] = values;
        }
        biases
    }

    /// Finishes and stores sums that are neighbours in the tensor and in the residual.
    pub fn store<A: Numeric, V: Size>(
        &mut self,
        offset: usize,
        residual: usize,
        sums: Vector<A, V>,
        biases: Vector<A, V>,
    ) {
        let residuals = self.finisher.residuals::<A, V>(residual, 1);
        let values = self.finisher.apply::<A, V>(sums, biases, residuals);
        self.tensor.write::<A, V>(offset, 1, values);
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
        let width = N::value();
        if lines.moves_rows::<V>(line.columns) {
            for row in 0..line.rows {
                #[unroll]
                for run in 0..runs {
                    let column = run_column::<V>(run, line.columns);
                    self.store::<A, V>(
                        line.offset + row * lines.row + column,
                        line.residual + row * lines.residual_row + column,
                        sums[line.vector + row * line.pitch + run],
                        biases[run],
                    );
                }
            }
        } else if comptime![width == 1] {
            for run in 0..min(line.columns.div_ceil(V::value()), runs) {
                let vector = lines.run(line, run, run_column::<V>(run, line.columns));
                if !lines.moves_vectors::<V>(&vector) {
                    self.scatter::<A, V>(lines, &vector, sums, biases[run]);
                } else if comptime![lines.contiguous == Contiguous::Rows] {
                    self.store_transposed::<A, V>(lines, &vector, sums, biases[run]);
                }
            }
        }
    }

    fn store_transposed<A: Numeric, V: Size>(
        &mut self,
        lines: &Lines,
        line: &Line,
        sums: &[Vector<A, V>],
        biases: Vector<A, V>,
    ) {
        let lanes = V::value();
        let columns = lane_offsets::<V>(line.offset, lines.column, line.columns);
        let residuals = lane_offsets::<V>(line.residual, lines.residual_column, line.columns);
        for square in 0..line.rows.div_ceil(lanes) {
            let first = min(square * lanes, line.rows - lanes);
            let mut rows = Sequence::<Vector<A, V>>::new();
            #[unroll]
            for row in 0..lanes {
                rows.push(sums[line.vector + (first + row) * line.pitch]);
            }
            let by_column = transposed::<A, V>(rows, lines.row - 1);
            #[unroll]
            for lane in 0..lanes {
                let bias = Vector::<A, V>::new(biases.extract(lane));
                self.store::<A, V>(
                    columns[lane] + first,
                    residuals[lane] + first,
                    by_column[lane],
                    bias,
                );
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
        let columns = lane_offsets::<V>(line.offset, lines.column, line.columns);
        let residuals = lane_offsets::<V>(line.residual, lines.residual_column, line.columns);
        for row in 0..line.rows {
            let mut gathered = Vector::<A, V>::empty();
            #[unroll]
            for lane in 0..V::value() {
                let offset = residuals[lane] + row * lines.residual_row;
                let residual = self.finisher.residuals::<A, Const<1>>(offset, 0);
                gathered.insert(lane, residual.extract(0usize));
            }
            let row_sums = sums[line.vector + row * line.pitch];
            let values = self.finisher.apply::<A, V>(row_sums, biases, gathered);
            #[unroll]
            for lane in 0..V::value() {
                let value = Vector::<A, Const<1>>::new(values.extract(lane));
                self.tensor.write::<A, Const<1>>(columns[lane] + row * lines.row, 0, value);
            }
        }
    }
}
