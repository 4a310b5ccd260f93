//! What the kernels of a gather and of a reduction read.

use cubecl::prelude::*;

use super::{
    tile::Tile,
    weights::{PackedWeights, PackedWeightsLaunch},
};
use crate::{
    gemm::{
        coordinates::{Gather, GatherLaunch, Patch, PatchColumn, Phase, Row, RowGrid, Rows},
        problem::Problem,
    },
    internal::{Bindings, CHANNEL, Strided, accesses},
};

#[derive(CubeType, CubeLaunch)]
pub struct GatherOperands<E: Numeric, Load: Size, S: Numeric, R: Size> {
    pub gather: Gather,
    pub rows: Rows,
    pub source: Strided<E, Load>,
    pub weights: PackedWeights<S, R>,
    /// The channels that each split sums, or the taps and channels where those are folded.
    pub split_length: usize,
}

impl<E: Numeric, Load: Size, S: Numeric, R: Size> GatherOperandsLaunch<E, Load, S, R> {
    pub fn of(
        on: &Bindings,
        problem: &Problem,
        rows: RowGrid,
        weights: PackedWeightsLaunch<S, R>,
        split_length: usize,
    ) -> Self {
        Self::new(
            GatherLaunch::of(problem),
            rows.arg(),
            on.bind(&problem.source),
            weights,
            split_length,
        )
    }
}

#[cube]
impl<E: Numeric, Load: Size, S: Numeric, R: Size> GatherOperands<E, Load, S, R> {
    /// A row counted from the tile's first.
    pub fn patch(&self, tile: &Tile, row: usize) -> Patch {
        let place = self.rows.row(tile.first_row + row);
        self.gather.patch(&self.source.offsets, tile.group, &tile.phase, &place)
    }

    /// The first channel that a tile sums, and the one after its last.
    pub fn split(&self, tile: &Tile) -> (usize, usize) {
        split_range(tile, self.split_length, self.weights.channels)
    }

    /// The same of taps and channels as one axis.
    pub fn folded_split(&self, tile: &Tile) -> (usize, usize) {
        split_range(tile, self.split_length, tile.phase.tap_count() * self.weights.channels)
    }
}

/// A tile's part of `0..total`, where each has `length` or what is left.
#[cube]
pub fn split_range(tile: &Tile, length: usize, total: usize) -> (usize, usize) {
    let first = min(tile.split * length, total);
    (first, first + min(length, total - first))
}

/// The source and the output of a convolution, or of the one that is transposed.
#[derive(CubeType, CubeLaunch)]
pub struct ReductionOperands<E: Numeric, Load: Size, OutputLoad: Size> {
    pub gather: Gather,
    pub rows: Rows,
    pub source: Strided<E, Load>,
    pub output: Strided<E, OutputLoad>,
    /// The output channels of one group.
    pub outputs: usize,
    pub split_rows: usize,
}

impl<E: Numeric, Load: Size, OutputLoad: Size> ReductionOperandsLaunch<E, Load, OutputLoad> {
    pub fn of(on: &Bindings, problem: &Problem, rows: RowGrid, split_rows: usize) -> Self {
        let (source, output) = (on.bind(&problem.source), on.bind(&problem.output));
        Self::new(
            GatherLaunch::of(problem),
            rows.arg(),
            source,
            output,
            problem.outputs(),
            split_rows,
        )
    }
}

#[cube]
impl<E: Numeric, Load: Size, OutputLoad: Size> ReductionOperands<E, Load, OutputLoad> {
    /// The first row that a tile sums, and the one after its last.
    pub fn split(&self, tile: &Tile) -> (usize, usize) {
        split_range(tile, self.split_rows, self.rows.count)
    }

    pub fn output_offset(&self, group: usize, row: &Row, channel: usize) -> usize {
        self.output.channel_offset(row.batch, group * self.outputs + channel)
            + self.output.spatial_offset(&row.position)
    }
}

/// The columns of a run of the left matrix: one for each `span` elements, which share a tap.
#[cube]
pub fn run_columns<E: Numeric, N: Size, R: Size>(
    gather: &Gather,
    source: &Strided<E, N>,
    phase: &Phase,
    first: usize,
    #[comptime] span: usize,
) -> Sequence<PatchColumn> {
    let run = R::value();
    let mut columns = Sequence::new();
    #[unroll]
    for index in 0..comptime![run / span] {
        columns.push(gather.column(&source.offsets, phase, first + index * span));
    }
    columns
}

/// That run in one row, with zeros for padding and for what does not exist.
#[cube]
pub fn read_run<E: Numeric, N: Size, S: Numeric, R: Size>(
    gather: &Gather,
    source: &Strided<E, N>,
    patch: &Patch,
    row_exists: bool,
    columns: &Sequence<PatchColumn>,
) -> Vector<S, R> {
    let (width, count) = (N::value(), accesses::<R, N>());
    let together = comptime![count / columns.len()];
    let mut run = Vector::<S, R>::zero();
    #[unroll]
    for index in 0..columns.len() {
        let column = &columns[index];
        if row_exists & gather.holds(patch, column) {
            #[unroll]
            for access in 0..together {
                let channels = comptime![access * width] * source.stride(CHANNEL);
                let values =
                    source.read::<S, N>(patch.offset + column.tap.source_offset + channels, 0);
                #[unroll]
                for lane in 0..width {
                    run.insert(
                        comptime![(index * together + access) * width + lane],
                        values.extract(lane),
                    );
                }
            }
        }
    }
    run
}
