//! `output = activation(sum + bias + residual)`, rounded once. Every GEMM kernel ends here.

use cubecl::prelude::*;

use super::tile::Tile;
use crate::{
    gemm::{
        activation::{Activation, Activator},
        coordinates::{Phase, Row, RowGrid, Scatter, ScatterLaunch},
        precision::accumulator_type,
        problem::{Finish, Problem},
    },
    internal::{BATCH, Bindings, Device, Layout, Strided, WIDTH, accesses},
};

/// Which way the result lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    /// Neighbouring columns are neighbours, and an access may take several.
    Columns,
    /// Neighbouring rows are near, and an access takes one element.
    Rows,
    /// Neighbouring rows are neighbours, and an access takes several.
    RowRuns,
}

impl Store {
    /// For a kernel whose units can hold `row_run` neighbouring rows.
    pub fn of(problem: &Problem, row_run: usize) -> Self {
        match problem.output.lane_axis() {
            WIDTH if problem.row_store_width(row_run) > 1 => Self::RowRuns,
            WIDTH => Self::Rows,
            _ => Self::Columns,
        }
    }

    /// The elements of each access to the output, where a unit holds runs of `run`.
    pub fn width(self, device: &Device, problem: &Problem, run: usize) -> usize {
        let widest = run.min(device.widest_vector(problem.output.dtype));
        if self == Self::RowRuns {
            problem.row_store_width(widest)
        } else {
            problem.store_width(widest)
        }
    }
}

impl<E: Numeric, N: Size> FinisherLaunch<E, N> {
    pub fn of(on: &Bindings, finish: &Finish, dtype: ElemType) -> Self {
        Self::new(
            finish.bias.map(|bias| on.bind(&bias)).into(),
            finish.residual.map(|residual| on.bind(&residual)).into(),
            finish.nonlinearity.arg(accumulator_type(dtype)),
            finish.nan_flag.map(|flag| FlagLaunch::new(on.buffer(&flag, 1))).into(),
            finish.in_place,
        )
    }
}

impl<E: Numeric, N: Size> EpilogueLaunch<E, N> {
    /// Writes a gather's output, whose rows are numbered as `rows`.
    pub fn of(on: &Bindings, problem: &Problem, rows: RowGrid) -> Self {
        let finisher = FinisherLaunch::of(on, &problem.finish, problem.output.dtype);
        Self::new(ScatterLaunch::output(problem, rows), on.bind(&problem.output), finisher)
    }

    /// Writes a reduction's `target`, whose columns pad each tap's channels to a multiple of `block`.
    pub fn of_weight(on: &Bindings, problem: &Problem, target: &Layout, block: usize) -> Self {
        let finisher = FinisherLaunch::of(on, &Finish::default(), target.dtype);
        Self::new(ScatterLaunch::weight(problem, block), on.bind(target), finisher)
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Flag {
    word: Box<[Atomic<u32>]>,
}

/// A [`Finish`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Finisher<E: Numeric, N: Size> {
    bias: ComptimeOption<Strided<E, Const<1>>>,
    residual: ComptimeOption<Strided<E, N>>,
    activator: Activator,
    nan_flag: ComptimeOption<Flag>,
    #[cube(comptime)]
    in_place: bool,
}

#[cube]
impl<E: Numeric, N: Size> Finisher<E, N> {
    /// The biases of `R` channels that are `step` apart.
    pub fn biases<A: Numeric, R: Size>(&self, channel: usize, step: usize) -> Vector<A, R> {
        #[comptime]
        match &self.bias {
            ComptimeOption::Some(bias) => {
                bias.read::<A, R>(bias.channel_offset(channel, 0), step * bias.stride(BATCH))
            }
            ComptimeOption::None => Vector::<A, R>::zero(),
        }
    }

    /// The first `count` of those, and then zeros. Only neighbours are loaded quickly.
    pub fn first_biases<A: Numeric, R: Size>(
        &self,
        channel: usize,
        step: usize,
        count: usize,
    ) -> Vector<A, R> {
        let mut values = Vector::<A, R>::zero();
        #[comptime]
        if let ComptimeOption::Some(bias) = &self.bias {
            let (offset, step) = (bias.channel_offset(channel, 0), step * bias.stride(BATCH));
            if step == 1 {
                values = bias.read_first::<A, R>(offset, 1, count);
            } else {
                for lane in 0..min(count, R::value()) {
                    values.insert_dynamic(lane, bias.element::<A>(offset + lane * step));
                }
            }
        }
        values
    }

    /// How far a place lies from the residual's first element.
    pub fn residual_offset(
        &self,
        batch: usize,
        channel: usize,
        position: &Sequence<usize>,
    ) -> usize {
        #[comptime]
        match &self.residual {
            ComptimeOption::Some(residual) => residual.offsets.distance(batch, channel, position),
            ComptimeOption::None => 0usize.runtime(),
        }
    }

    pub fn has_residual(&self) -> comptime_type!(bool) {
        comptime![self.residual.is_some()]
    }

    pub fn only_adds_bias(&self) -> comptime_type!(bool) {
        comptime![self.residual.is_none() && self.activator.activation == Activation::Identity]
    }

    pub fn is_short(&self) -> comptime_type!(bool) {
        comptime![!self.activator.activation.is_transcendental()]
    }

    /// The residual's run at such a distance, with its elements `step` apart.
    pub fn residuals<A: Numeric, R: Size>(&self, offset: usize, step: usize) -> Vector<A, R> {
        self.first_residuals::<A, R>(offset, step, R::value().runtime())
    }

    /// The first `count` elements of that run, and then zeros.
    pub fn first_residuals<A: Numeric, R: Size>(
        &self,
        offset: usize,
        step: usize,
        count: usize,
    ) -> Vector<A, R> {
        #[comptime]
        match &self.residual {
            ComptimeOption::Some(residual) => {
                residual.read_first::<A, R>(residual.channel_offset(0, 0) + offset, step, count)
            }
            ComptimeOption::None => Vector::<A, R>::zero(),
        }
    }

    /// The residual of the run at `offset` in an output, wherever it lies. A kernel that writes each
    /// element once can take it from that output.
    pub fn residuals_for<A: Numeric, R: Size>(
        &self,
        output: &Strided<E, N>,
        offset: usize,
        residual_offset: usize,
    ) -> Vector<A, R> {
        if comptime![self.in_place] {
            output.read::<A, R>(offset, 0)
        } else {
            self.residuals::<A, R>(residual_offset, 0)
        }
    }

    pub fn apply<A: Numeric, R: Size>(
        &self,
        sums: Vector<A, R>,
        biases: Vector<A, R>,
        residuals: Vector<A, R>,
    ) -> Vector<A, R> {
        let mut values = sums;
        if comptime![self.bias.is_some()] {
            values += biases;
        }
        if comptime![self.residual.is_some() || self.in_place] {
            values += residuals;
        }
        #[comptime]
        if let ComptimeOption::Some(flag) = &self.nan_flag {
            let nans = Vector::<f32, R>::cast_from(values).is_nan();
            let mut has_nan = false;
            #[unroll]
            for lane in 0..R::value() {
                has_nan |= nans.extract(lane);
            }
            if has_nan {
                flag.word[0].store(1);
            }
        }
        self.activator.apply::<A, R>(values)
    }
}

/// What a row or a column adds to an element's place in the output and in the residual.
#[derive(CubeType)]
pub struct OutputLine {
    offset: usize,
    residual_offset: usize,
    position: Sequence<usize>,
    exists: bool,
}

/// A run of columns, as one line and one vector of biases for each access.
#[derive(CubeType)]
pub struct OutputColumns<A: Numeric, N: Size> {
    lines: Sequence<OutputLine>,
    biases: Sequence<Vector<A, N>>,
}

#[derive(CubeType, CubeLaunch)]
pub struct Epilogue<E: Numeric, N: Size> {
    pub scatter: Scatter,
    output: Strided<E, N>,
    finisher: Finisher<E, N>,
}

#[cube]
impl<E: Numeric, N: Size> Epilogue<E, N> {
    pub fn row(&self, group: usize, phase: &Phase, row: &Row, exists: bool) -> OutputLine {
        let place = self.scatter.row(group, phase, row);
        OutputLine {
            offset: self.output.channel_offset(place.batch, 0)
                + self.output.spatial_offset(&place.position),
            residual_offset: self.finisher.residual_offset(place.batch, 0, &place.position),
            position: place.position,
            exists,
        }
    }

    /// A row counted from the tile's first.
    pub fn tile_row(&self, tile: &Tile, row: usize) -> OutputLine {
        let index = tile.first_row + row;
        let place = self.scatter.rows.row(index);
        let place = Row {
            batch: tile.split * self.scatter.split_batches + place.batch,
            position: place.position,
        };
        self.row(tile.group, &tile.phase, &place, index < self.scatter.rows.count)
    }

    /// The same in a weight that is not split, where a row is a filter and needs no division.
    pub fn filter_row(&self, tile: &Tile, row: usize) -> OutputLine {
        let (filter, mut position) = (tile.first_row + row, Sequence::new());
        #[unroll]
        for _ in 0..3usize {
            position.push(0usize);
        }
        let offset =
            self.output.channel_offset(tile.group * self.scatter.group_batches + filter, 0);
        OutputLine {
            offset,
            residual_offset: 0,
            position,
            exists: filter < self.scatter.rows.count,
        }
    }

    /// `R` neighbouring columns of one group, or one column of `R` neighbouring groups.
    pub fn columns<A: Numeric, R: Size>(
        &self,
        group: usize,
        first: usize,
        #[comptime] across_groups: bool,
    ) -> OutputColumns<A, N> {
        let mut columns = OutputColumns::<A, N> { lines: Sequence::new(), biases: Sequence::new() };
        #[unroll]
        for access in 0..accesses::<R, N>() {
            let lane = access * N::value();
            if across_groups {
                self.push_column::<A>(&mut columns, group + lane, first, 1);
            } else {
                self.push_column::<A>(&mut columns, group, first + lane, 1);
            }
        }
        columns
    }

    /// Stores a run of columns in one row.
    pub fn store<A: Numeric, R: Size>(
        &mut self,
        row: &OutputLine,
        columns: &OutputColumns<A, N>,
        sums: Vector<A, R>,
    ) {
        #[unroll]
        for access in 0..columns.lines.len() {
            self.write::<A, R>(row, &columns.lines[access], columns.biases[access], sums, access);
        }
    }

    /// Whether the output has a NaN in the first of these columns.
    pub fn holds_nan<A: Numeric>(&self, row: &OutputLine, columns: &OutputColumns<A, N>) -> bool {
        let column = &columns.lines[0];
        let exists = row.exists & self.scatter.contains(&row.position, &column.position);
        let value = self.output.element::<f32>(select(exists, row.offset + column.offset, 0));
        exists & value.is_nan()
    }

    /// Stores a run of rows, counted from the tile's first, in one column.
    pub fn store_rows<A: Numeric, R: Size>(
        &mut self,
        tile: &Tile,
        first: usize,
        column: usize,
        sums: Vector<A, R>,
    ) {
        let mut columns = OutputColumns::<A, N> { lines: Sequence::new(), biases: Sequence::new() };
        self.push_column::<A>(&mut columns, tile.group, column, 0);
        #[unroll]
        for access in 0..accesses::<R, N>() {
            let row = self.tile_row(tile, first + access * N::value());
            self.write::<A, R>(&row, &columns.lines[0], columns.biases[0], sums, access);
        }
    }

    /// Adds an access whose lanes are `step` channels apart.
    fn push_column<A: Numeric>(
        &self,
        columns: &mut OutputColumns<A, N>,
        group: usize,
        column: usize,
        step: usize,
    ) {
        let (place, exists) = (self.scatter.column(group, column), self.scatter.has_column(column));
        // Moved rather than skipped, because Mesa 26 may load in a branch that no unit takes.
        columns.biases.push(self.finisher.biases::<A, N>(select(exists, place.channel, 0), step));
        columns.lines.push(OutputLine {
            offset: self.output.offsets.distance(0, place.channel, &place.position),
            residual_offset: self.finisher.residual_offset(0, place.channel, &place.position),
            position: place.position,
            exists,
        });
    }

    fn write<A: Numeric, R: Size>(
        &mut self,
        row: &OutputLine,
        column: &OutputLine,
        biases: Vector<A, N>,
        sums: Vector<A, R>,
        #[comptime] access: usize,
    ) {
        if row.exists & self.scatter.contains(&row.position, &column.position) & column.exists {
            let width = N::value();
            let mut values = Vector::<A, N>::empty();
            #[unroll]
            for lane in 0..width {
                values.insert(lane, sums.extract(comptime![access * width + lane]));
            }
            let offset = row.offset + column.offset;
            let residual_offset = row.residual_offset + column.residual_offset;
            let residuals =
                self.finisher.residuals_for::<A, N>(&self.output, offset, residual_offset);
            let values = self.finisher.apply::<A, N>(values, biases, residuals);
            self.output.write::<A, N>(offset, 0, values);
        }
    }
}
