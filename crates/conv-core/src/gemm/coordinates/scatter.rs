//! Where each element of a GEMM's result lies in its tensor.

use cubecl::prelude::*;

use super::{Interleaved, InterleavedLaunch, Phase, Place, Row, RowGrid, Rows};
use crate::gemm::problem::Problem;

#[derive(CubeType, CubeLaunch, Clone)]
#[expand(derive(Clone))]
pub struct ScatterAxis {
    pub output: usize,
    spacing: usize,
    crop: usize,
}

/// An element lies at the sum of its row's place and its column's.
#[derive(CubeType, CubeLaunch, Clone)]
#[expand(derive(Clone))]
pub struct Scatter {
    pub axes: Sequence<ScatterAxis>,
    pub rows: Rows,
    pub columns: Interleaved,
    /// The channels that exist, of those that `columns` counts.
    pub channels: usize,
    /// How far a split of partial sums lies from the one before it, along axis 0.
    pub split_batches: usize,
    /// How far a group lies from the one before it, along axis 0 and along axis 1.
    pub group_batches: usize,
    pub group_channels: usize,
    /// Whether columns move the position, so that a row alone cannot be found inside or outside.
    #[cube(comptime)]
    pub columns_overhang: bool,
}

impl ScatterLaunch {
    /// The output of a gather.
    pub fn output(problem: &Problem, rows: RowGrid) -> Self {
        let axes =
            problem.axes.map(|axis| ScatterAxisLaunch::new(axis.output, axis.spacing(), axis.crop));
        let overhangs = problem.axes.iter().any(|axis| {
            axis.merged > 1 && (axis.crop > 0 || !axis.output.is_multiple_of(axis.merged))
        });
        let outputs = problem.outputs();
        let columns = InterleavedLaunch::of(problem.merged(), outputs, problem.phases_fastest);
        Self::new(axes.into(), rows.arg(), columns, outputs, problem.batch(), 0, outputs, overhangs)
    }

    /// The weight of a convolution, with a row for each output channel and K as its columns, in
    /// which each tap's channels are padded to a multiple of `block`.
    pub fn weight(problem: &Problem, block: usize) -> Self {
        let axes = problem.kernel().map(|kernel| ScatterAxisLaunch::new(kernel, 0, 0));
        let rows = RowGrid::new(problem.outputs(), [1; 3], [1; 3]);
        let columns =
            InterleavedLaunch::always(problem.kernel(), problem.channels().next_multiple_of(block));
        let (channels, outputs) = (problem.channels(), problem.outputs());
        Self::new(
            axes.into(),
            rows.arg(),
            columns,
            channels,
            problem.groups * outputs,
            outputs,
            0,
            false,
        )
    }
}

#[cube]
impl Scatter {
    /// The place of a row's first column, which wraps below zero where the crop removes it.
    pub fn row(&self, group: usize, phase: &Phase, row: &Row) -> Row {
        let mut position = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            let map = &self.axes[axis];
            position
                .push(row.position[axis] * map.spacing + phase.axes.index(axis).residue - map.crop);
        }
        Row { batch: group * self.group_batches + row.batch, position }
    }

    pub fn column(&self, group: usize, index: usize) -> Place {
        let place = self.columns.place(index);
        Place { channel: group * self.group_channels + place.channel, position: place.position }
    }

    pub fn has_column(&self, index: usize) -> bool {
        (index < self.columns.count) & (self.columns.place(index).channel < self.channels)
    }

    /// Whether a row's place, moved by a column's, is in the tensor.
    pub fn contains(&self, row: &Sequence<usize>, column: &Sequence<usize>) -> bool {
        let mut inside = true;
        #[unroll]
        for axis in 0..3usize {
            let shift =
                if comptime![self.columns_overhang] { column[axis] } else { 0usize.runtime() };
            inside &= row[axis] + shift < self.axes.index(axis).output;
        }
        inside
    }
}
