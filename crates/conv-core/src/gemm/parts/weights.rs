//! The right matrix: weights packed as `[group, (tap, channel), (merged phase, column)]`, or with
//! its last two axes swapped.
//!
//! Rows and columns are padded with zeros to the tile, and the elements already have the type that
//! the multiply takes, so the main loop loads whole vectors with no checks. The packing kernel has
//! a unit for each run, and is bound by memory.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::fragments::unshuffled;
use crate::{
    Error, Result,
    gemm::{
        coordinates::{Interleaved, InterleavedLaunch},
        problem::Problem,
    },
    internal::{
        BATCH, Bindings, CHANNEL, CellGrid, Cells, Dispatch, Layout, Schedule, Strided, launch,
        saturating_product,
    },
};

/// A weight where the caller keeps it, seen as one group's `[columns, channels, *kernel]`.
#[derive(CubeType, CubeLaunch)]
pub struct WeightInPlace<E: Numeric> {
    pub values: Strided<E, Const<1>>,
    pub group_stride: usize,
}

impl<E: Numeric> WeightInPlaceLaunch<E> {
    pub fn of(on: &Bindings, problem: &Problem) -> Self {
        Self::new(on.bind(&problem.weight), problem.weight_group_stride)
    }
}

/// All that decides a packed matrix's bytes, apart from the weight itself.
#[derive(Clone, Copy, Debug)]
pub struct WeightMatrix {
    pub dtype: ElemType,
    pub merged: [usize; 3],
    pub width_block: usize,
    pub phases_fastest: bool,
    /// Whether columns lie in the order that makes runs of NVIDIA's fragments.
    pub shuffled: bool,
    /// Whether the runs lie along K, so that each column is stored whole.
    pub k_major: bool,
    pub groups: usize,
    /// Rows for each tap, and in each group.
    pub channels: usize,
    pub rows: usize,
    pub columns: usize,
    pub run: usize,
}

impl WeightMatrix {
    /// Pads each tap's channels, all rows, and the columns, to multiples of `to`.
    pub fn new(problem: &Problem, to: [usize; 3], run: usize, dtype: ElemType) -> Self {
        let pad = |count: usize, to: usize| count.div_ceil(to).saturating_mul(to);
        let channels = pad(problem.channels(), to[0]);
        let rows = pad(saturating_product(problem.kernel()).saturating_mul(channels), to[1]);
        let (groups, columns) = (problem.groups, pad(problem.columns(), to[2]));
        let (merged, width_block) = (problem.merged(), problem.width_block);
        let (phases_fastest, shuffled, k_major) = (false, false, false);
        Self {
            dtype,
            merged,
            width_block,
            phases_fastest,
            shuffled,
            k_major,
            groups,
            channels,
            rows,
            columns,
            run,
        }
    }

    /// The lines of a group's matrix as it is stored, and the runs of each.
    fn lines_and_runs(&self) -> (usize, usize) {
        let (lines, length) =
            if self.k_major { (self.columns, self.rows) } else { (self.rows, self.columns) };
        (lines, length / self.run)
    }

    /// The problem by the routes that the matrix was made for.
    pub fn restate(&self, problem: &Problem) -> Result<Problem> {
        let problem = problem.with_merged_phases(self.merged.map(|phases| phases > 1));
        let problem = Problem {
            phases_fastest: self.phases_fastest,
            ..problem.with_width_blocks(self.width_block)
        };
        let takes_them = (problem.merged(), problem.width_block) == (self.merged, self.width_block);
        if takes_them { Ok(problem) } else { Err(Error::PackedForAnother) }
    }

    /// Packs the weight of a problem that has been restated, into workspace.
    pub fn pack(self, schedule: &mut Schedule, problem: Problem) -> Result<Layout> {
        let elements = saturating_product([self.groups, self.rows, self.columns]);
        let packed = schedule.workspace(Layout::row(elements, self.dtype))?;
        // Units lie along the weight's own fastest axis, since reads move one element each.
        // A processor's caches make up for scattered reads better than for scattered writes.
        let along_runs =
            (problem.weight.strides[BATCH] == 1) != self.k_major || !schedule.device.is_gpu();
        let (lines, runs) = self.lines_and_runs();
        let shape = [self.groups * runs, lines, 1, 1, 1];
        let cells = CellGrid::new(shape, if along_runs { BATCH } else { CHANNEL });
        let dispatch =
            Dispatch::flat(schedule.device, cells.count(), [&packed], problem.index_bound())?;
        // SAFETY: `Operands` found the weight inside its buffer, the kernel reads only columns and
        // channels that exist, and `packed` has a run for every cell.
        schedule.push(format!("pack the weight as {}", self.dtype), dispatch, move |on| unsafe {
            launch!(pack_weights, on;
                self.run,
                cells.arg(),
                WeightInPlaceLaunch::of(on, &problem),
                WeightShapeLaunch::new(
                    InterleavedLaunch::always(problem.kernel(), self.channels),
                    InterleavedLaunch::of(self.merged, problem.outputs(), self.phases_fastest),
                    self.merged.into(),
                    problem.weight.spatial().into(),
                    problem.channels(),
                    runs,
                    self.shuffled,
                    self.k_major,
                    !(self.shuffled || self.k_major || self.phases_fastest) && problem.outputs().is_multiple_of(self.run),
                ),
                self.bind(on, &packed),
                [problem.weight.dtype, self.dtype],
            );
        });
        Ok(packed)
    }

    pub fn bind<S: Numeric, R: Size>(
        &self,
        on: &Bindings,
        packed: &Layout,
    ) -> PackedWeightsLaunch<S, R> {
        let (lines, runs) = self.lines_and_runs();
        PackedWeightsLaunch::new(
            on.buffer(packed, packed.index_bound()),
            lines,
            self.channels,
            runs,
        )
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct PackedWeights<S: Numeric, R: Size> {
    pub runs: Box<[Vector<S, R>]>,
    group_rows: usize,
    /// The rows of one tap.
    pub channels: usize,
    pub column_runs: usize,
}

#[cube]
impl<S: Numeric, R: Size> PackedWeights<S, R> {
    /// The index of the first run of one row of a group's matrix.
    pub fn row(&self, group: usize, row: usize) -> usize {
        (group * self.group_rows + row) * self.column_runs
    }
}

#[derive(CubeType, CubeLaunch)]
struct WeightShape {
    rows: Interleaved,
    columns: Interleaved,
    merged: Sequence<usize>,
    kernel: Sequence<usize>,
    channels: usize,
    by_line_runs: FastDivmod<usize>,
    #[cube(comptime)]
    shuffled: bool,
    #[cube(comptime)]
    k_major: bool,
    /// Whether a run is neighbouring outputs of one phase, so that its first place gives the others.
    #[cube(comptime)]
    whole_runs: bool,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn pack_weights<E: Numeric, S: Numeric, R: Size>(
    cells: &Cells,
    weight: &WeightInPlace<E>,
    shape: &WeightShape,
    packed: &mut PackedWeights<S, R>,
    #[define(E, S)] _types: [ElemType; 2],
) {
    let cell = cells.claim();
    let (group, run_number) = shape.by_line_runs.div_mod(cell.batch);
    let mut run = Vector::<S, R>::zero();
    #[unroll]
    for lane in 0..R::value() {
        let (before, after) = comptime![if shape.whole_runs { (0, lane) } else { (lane, 0) }];
        let along = run_number * R::value() + before;
        let along = if comptime![shape.shuffled] { unshuffled(along, R::value()) } else { along };
        let (k, index) =
            if comptime![shape.k_major] { (along, cell.channel) } else { (cell.channel, along) };
        let (row, column) = (shape.rows.place(k), shape.columns.place(index));
        let row_exists = (k < shape.rows.count) & (row.channel < shape.channels);
        let mut tap = Sequence::<usize>::new();
        let mut exists = row_exists & (index < shape.columns.count);
        #[unroll]
        for axis in 0..3usize {
            tap.push(row.position[axis] * shape.merged[axis] + column.position[axis]);
            exists &= tap[axis] < shape.kernel[axis];
        }
        let offset = group * weight.group_stride
            + weight.values.channel_offset(column.channel + after, row.channel)
            + weight.values.spatial_offset(&tap);
        if exists {
            run.insert(lane, weight.values.element::<S>(offset));
        }
    }
    let index = packed.row(group, cell.channel) + run_number;
    packed.runs[index] = run;
}
