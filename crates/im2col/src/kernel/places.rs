//! Handing each unit a place in an image or among its windows, and finding a window's columns.

use std::ops::Range;

use conv_core::internal::{Bindings, Cell, Layout, Strided, WIDTH, flat_index, unravel};
use cubecl::{prelude::*, std::FastDivmod};

use crate::{order::Order, problem::Problem};

/// A range of the places of a batch, in row-major order, for each run of channels.
///
/// Neighbouring units take a `block` of places, then the next run. A block of 1 suits channels-last
/// tensors, a whole image suits channels-first ones, and a short one turns either into the other.
#[derive(Clone, Debug)]
pub struct PlaceGrid {
    pub range: Range<usize>,
    pub extents: [usize; 3],
    pub block: usize,
    pub runs: usize,
}

impl PlaceGrid {
    pub fn units(&self) -> usize {
        self.range.len().div_ceil(self.block).saturating_mul(self.block).saturating_mul(self.runs)
    }

    pub fn arg(&self) -> PlacesLaunch {
        let Range { start, end } = self.range;
        let digits = [self.runs, self.block].into();
        PlacesLaunch::new(start, end, self.block, self.runs, digits, self.extents.into())
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Places {
    first: usize,
    pub end: usize,
    block: usize,
    pub runs: usize,
    runs_and_block: Sequence<FastDivmod<usize>>,
    extents: Sequence<FastDivmod<usize>>,
}

#[cube]
impl Places {
    /// The unit's run, and the first of its `count` places. A unit past the last ends here.
    pub fn claim(&self, #[comptime] count: usize) -> (usize, usize) {
        let digits = unravel(flat_index(), &self.runs_and_block);
        let place = self.first + (digits[0] * self.block + digits[2]) * count;
        if place >= self.end {
            terminate!();
        }
        (digits[1], place)
    }

    /// A place's coordinates, where places lie `columns` apart along the width.
    pub fn cell(&self, place: usize, channel: usize, #[comptime] columns: usize) -> Cell {
        let digits = unravel(place, &self.extents);
        let mut position = Sequence::new();
        position.push(digits[1]);
        position.push(digits[2]);
        position.push(digits[3] * columns);
        Cell { batch: digits[0], channel, position }
    }
}

/// The columns of either order, under one of [`Problem`]'s views of them.
#[derive(CubeType, CubeLaunch)]
pub struct Columns<E: Numeric, N: Size> {
    pub tensor: Strided<E, N>,
    /// How far apart the rows of two images start. It is 0 where the batch has an axis of its own.
    batch_rows: usize,
    first_row: usize,
    pub rows: usize,
    height: usize,
    width: usize,
}

impl<E: Numeric, N: Size> ColumnsLaunch<E, N> {
    pub fn of(on: &Bindings, problem: &Problem, view: &Layout) -> Self {
        Self::new(
            on.bind(view),
            if problem.order == Order::Gemm { problem.positions() } else { 0 },
            problem.rows.start,
            view.shape[WIDTH],
            problem.axes[1].output,
            problem.axes[2].output,
        )
    }
}

#[cube]
impl<E: Numeric, N: Size> Columns<E, N> {
    /// The row that holds a window. One before the first wraps around, and so is past the last.
    pub fn row(&self, window: &Cell) -> usize {
        let at = &window.position;
        window.batch * self.batch_rows + (at[0] * self.height + at[1]) * self.width + at[2]
            - self.first_row
    }

    pub fn offset(&self, window: &Cell, tap: usize) -> usize {
        self.tensor.channel_offset(window.batch, window.channel)
            + tap * self.tensor.stride(2usize)
            + self.row(window) * self.tensor.stride(WIDTH)
    }
}
