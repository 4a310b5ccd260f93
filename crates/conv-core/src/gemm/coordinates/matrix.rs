//! A tensor as a batch of matrices, in the form of a CubeCL layout.

use cubecl::prelude::*;
use cubecl_std::{
    FastDivmod,
    tensor::layout::{Coords1d, Layout, LayoutExpand},
};

use super::{Gather, Phase, Scatter};
use crate::internal::{Offsets, unravel};

/// A batch of the GEMM, a row and a column.
pub type Coordinates = (usize, usize, usize);

/// One of a problem's three tensors, as a matrix for each group and phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Rows by taps and channels.
    Source,
    /// The same, transposed.
    SourceTransposed,
    /// Taps and channels by output channels.
    Weight,
    /// Rows by output channels.
    Output,
}

#[derive(CubeType, CubeLaunch, Clone)]
#[expand(derive(Clone))]
pub struct MatrixMap {
    gather: Gather,
    scatter: Scatter,
    phase_counts: Sequence<FastDivmod<usize>>,
    offsets: Offsets,
    weight_group_stride: usize,
    shape: Sequence<usize>,
    #[cube(comptime)]
    role: Role,
}

#[cube]
impl MatrixMap {
    fn in_source(&self, group: usize, phase: &Phase, row: usize, column: usize) -> (usize, bool) {
        let patch = self.gather.patch(&self.offsets, group, phase, &self.scatter.rows.row(row));
        let column = self.gather.column(&self.offsets, phase, column);
        (patch.offset + column.tap.source_offset, self.gather.holds(&patch, &column))
    }

    fn in_weight(&self, group: usize, phase: &Phase, row: usize, column: usize) -> (usize, bool) {
        let row = self.gather.column(&self.offsets, phase, row);
        let filter = group * self.weight_group_stride + self.offsets.channel(column, row.channel);
        (filter + self.offsets.spatial(&row.tap.position), row.exists)
    }

    fn in_output(&self, group: usize, phase: &Phase, row: usize, column: usize) -> (usize, bool) {
        let row = self.scatter.row(group, phase, &self.scatter.rows.row(row));
        let column = self.scatter.column(group, column);
        let offset =
            self.offsets.channel(row.batch, column.channel) + self.offsets.spatial(&row.position);
        (offset, self.scatter.contains(&row.position, &column.position))
    }
}

#[cube]
impl Layout for MatrixMap {
    type Coordinates = Coordinates;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, position: Self::Coordinates) -> usize {
        let (offset, _) = self.to_source_pos_checked(position);
        offset
    }

    fn to_source_pos_checked(&self, position: Self::Coordinates) -> (usize, bool) {
        let (batch, row, column) = position;
        let digits = unravel(batch, &self.phase_counts);
        let mut numbers = Sequence::new();
        #[unroll]
        for place in 1..4usize {
            numbers.push(digits[place]);
        }
        let (group, phase) = (digits[0], self.gather.phase(&numbers));
        let (offset, exists) = match comptime![self.role] {
            Role::Source => self.in_source(group, &phase, row, column),
            Role::SourceTransposed => self.in_source(group, &phase, column, row),
            Role::Weight => self.in_weight(group, &phase, row, column),
            Role::Output => self.in_output(group, &phase, row, column),
        };
        let exists =
            exists & (batch < self.shape[0]) & (row < self.shape[1]) & (column < self.shape[2]);
        // A checked read loads before it masks.
        (select(exists, offset, 0), exists)
    }

    fn shape(&self) -> Self::Coordinates {
        (self.shape[0], self.shape[1], self.shape[2])
    }

    fn is_in_bounds(&self, position: Self::Coordinates) -> bool {
        let (_, exists) = self.to_source_pos_checked(position);
        exists
    }
}
