//! The output and the bias as GEMM matrices: sums get their bias here, and are rounded once.

use cubecl::prelude::*;

use super::{
    coordinates::{Gather, Phase, Row},
    problem::Problem,
    tile::Tile,
};
use crate::{
    internal::{CHANNEL, Strided, StridedLaunch},
    tensor::TensorHandle,
};

/// Where a row of the GEMM goes.
#[derive(CubeType)]
pub struct OutputRow {
    offset: usize,
    /// A tile can overhang the last row, and a phase's last position the output.
    exists: bool,
}

/// A run of columns, with what the epilogue adds to it.
#[derive(CubeType)]
pub struct OutputColumns<A: Numeric, R: Size> {
    offset: usize,
    count: usize,
    bias: Vector<A, R>,
}

#[derive(CubeType, CubeLaunch)]
pub struct Epilogue<E: Numeric, N: Size> {
    output: Strided<E, N>,
    bias: ComptimeOption<Strided<E, Const<1>>>,
}

impl<E: Numeric, N: Size> EpilogueLaunch<E, N> {
    pub fn bind(problem: &Problem, output: &TensorHandle, bias: Option<&TensorHandle>) -> Self {
        let bias =
            bias.zip(problem.bias.as_ref()).map(|(bias, layout)| StridedLaunch::bind(bias, layout));
        Self::new(StridedLaunch::bind(output, &problem.output), bias.into())
    }
}

#[cube]
impl<E: Numeric, N: Size> Epilogue<E, N> {
    pub fn row(&self, gather: &Gather, phase: &Phase, row: &Row) -> OutputRow {
        let mut position = Sequence::new();
        let mut exists = true;
        #[unroll]
        for axis in 0..3usize {
            let coordinate = row.position[axis] * gather.axes.index(axis).phases
                + phase.axes.index(axis).residue;
            exists &= coordinate < gather.axes.index(axis).output;
            position.push(coordinate);
        }
        let offset =
            self.output.channel_offset(row.batch, 0) + self.output.spatial_offset(&position);
        OutputRow { offset, exists }
    }

    /// A row counted from the tile's first.
    pub fn tile_row(&self, gather: &Gather, tile: &Tile, row: usize) -> OutputRow {
        let index = tile.first_row + row;
        let place = self.row(gather, &tile.phase, &gather.row(index));
        OutputRow { offset: place.offset, exists: place.exists & (index < gather.rows) }
    }

    pub fn columns<A: Numeric, R: Size>(
        &self,
        gather: &Gather,
        group: usize,
        first: usize,
    ) -> OutputColumns<A, R> {
        let channel = group * gather.columns + first;
        let count = gather.columns - min(first, gather.columns);
        let mut bias = Vector::<A, R>::zero();
        #[comptime]
        if let ComptimeOption::Some(biases) = &self.bias {
            #[unroll]
            for lane in 0..R::value() {
                // Clamped rather than skipped, because Mesa 26 may load in a branch that no unit takes.
                let column = min(first + lane, gather.columns - 1);
                bias.insert(
                    lane,
                    biases.element::<A>(biases.channel_offset(group * gather.columns + column, 0)),
                );
            }
        }
        OutputColumns::<A, R> { offset: channel * self.output.stride(CHANNEL), count, bias }
    }

    pub fn store<A: Numeric, R: Size>(
        &mut self,
        row: &OutputRow,
        columns: &OutputColumns<A, R>,
        sums: Vector<A, R>,
    ) {
        if row.exists {
            let step = self.output.stride(CHANNEL);
            self.output.write_first::<A, R>(
                row.offset + columns.offset,
                step,
                sums + columns.bias,
                columns.count,
            );
        }
    }
}
