//! `output = activation(sum + bias + residual)`, rounded once. Every GEMM kernel ends here.

use cubecl::prelude::*;

use super::tile::Tile;
use crate::{
    gemm::{
        activation::Activator,
        coordinates::{Phase, Row, Scatter},
    },
    internal::{BATCH, CHANNEL, Strided, accesses},
};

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
    bias: ComptimeOption<Strided<E, Const<1>>>,
    residual: ComptimeOption<Strided<E, N>>,
    activator: Activator,
}

#[cube]
impl<E: Numeric, N: Size> Epilogue<E, N> {
    pub fn row(&self, group: usize, phase: &Phase, row: &Row, exists: bool) -> OutputLine {
        let place = self.scatter.row(group, phase, row);
        #[comptime]
        let residual_offset = match &self.residual {
            ComptimeOption::Some(residual) => {
                residual.channel_offset(place.batch, 0) + residual.spatial_offset(&place.position)
            }
            ComptimeOption::None => 0usize.runtime(),
        };
        let offset = self.output.channel_offset(place.batch, 0)
            + self.output.spatial_offset(&place.position);
        OutputLine { offset, residual_offset, position: place.position, exists }
    }

    /// A row counted from the tile's first. Each slice of a reduction has groups of its own.
    pub fn tile_row(&self, tile: &Tile, row: usize) -> OutputLine {
        let (index, group) = (tile.first_row + row, tile.slice * self.scatter.groups + tile.group);
        self.row(group, &tile.phase, &self.scatter.rows.row(index), index < self.scatter.rows.count)
    }

    /// `R` neighbouring columns of one group, or one column of `R` neighbouring groups.
    pub fn columns<A: Numeric, R: Size>(
        &self,
        group: usize,
        first: usize,
        #[comptime] across_groups: bool,
    ) -> OutputColumns<A, N> {
        let mut lines = Sequence::new();
        let mut biases = Sequence::new();
        #[unroll]
        for access in 0..accesses::<R, N>() {
            let lane = access * N::value();
            let own_group = if across_groups { group + lane } else { group };
            let column = if across_groups { first } else { first + lane };
            let exists = column < self.scatter.columns.count;
            let place = self.scatter.column(own_group, column);
            #[comptime]
            if let ComptimeOption::Some(bias) = &self.bias {
                // Moved rather than skipped, because Mesa 26 may load in a branch that no unit takes.
                let offset = bias.channel_offset(select(exists, place.channel, 0), 0);
                biases.push(bias.read::<A, N>(offset, bias.stride(BATCH)));
            }
            #[comptime]
            let residual_offset = match &self.residual {
                ComptimeOption::Some(residual) => {
                    place.channel * residual.stride(CHANNEL)
                        + residual.spatial_offset(&place.position)
                }
                ComptimeOption::None => 0usize.runtime(),
            };
            let offset = place.channel * self.output.stride(CHANNEL)
                + self.output.spatial_offset(&place.position);
            lines.push(OutputLine { offset, residual_offset, position: place.position, exists });
        }
        OutputColumns::<A, N> { lines, biases }
    }

    pub fn store<A: Numeric, R: Size>(
        &mut self,
        row: &OutputLine,
        columns: &OutputColumns<A, N>,
        sums: Vector<A, R>,
    ) {
        let width = N::value();
        #[unroll]
        for access in 0..columns.lines.len() {
            let column = &columns.lines[access];
            if row.exists & self.scatter.contains(&row.position, &column.position) & column.exists {
                let mut values = Vector::<A, N>::empty();
                #[unroll]
                for lane in 0..width {
                    values.insert(lane, sums.extract(comptime![access * width + lane]));
                }
                if comptime![self.bias.is_some()] {
                    values += columns.biases[access];
                }
                #[comptime]
                if let ComptimeOption::Some(residual) = &self.residual {
                    values +=
                        residual.read::<A, N>(row.residual_offset + column.residual_offset, 0);
                }
                let values = self.activator.apply::<A, N>(values);
                self.output.write::<A, N>(row.offset + column.offset, 0, values);
            }
        }
    }
}
