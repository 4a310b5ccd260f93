//! Laying out a call's matrices in workspace.
//!
//! A row with many taps is cut into splits. Each split is a row of the axis's matrix, and a second
//! matrix, of ones, adds them in order. So no unit has a long loop, and a long sum does not drift.
//!
//! A long signal's matrix is several times as large as the signal, so it is written and applied a block
//! of rows at a time.

use conv_core::{
    Result,
    internal::{Layout, Schedule, expect_within},
    tensor::Element,
};
use cubecl::prelude::*;

use super::{
    args::{Filter, ResizedAxis},
    bands::{Band, Pass},
};

/// Positions are worked out in signed 32-bit words.
const LONGEST_AXIS: u64 = 1 << 30;
/// The most taps that are summed without a split. Partial sums then take under a tenth of the source's bytes.
const MOST_UNSPLIT: usize = 256;
/// The most weights in a block of rows. They take 8 MiB, and still give a GPU's units a row each.
const BLOCK_WEIGHTS: usize = 1 << 21;

/// What the launches between two tensors do to a set of axes.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Weigh([bool; 5]),
    AddSplits([bool; 5]),
}

/// A sum over `taps`, as `count` sums of `length` at most.
#[derive(Clone, Copy, Debug, CubeType, CubeLaunch)]
pub struct Splits {
    pub taps: usize,
    pub count: usize,
    pub length: usize,
}

impl Splits {
    /// The splits follow from the taps alone, so every device adds in the same order. There are
    /// never more of them than each has taps, which keeps the loop that adds them short too.
    pub fn of(taps: usize) -> Self {
        let count = taps.div_ceil(MOST_UNSPLIT).min(taps.isqrt());
        Self { taps, count, length: taps.div_ceil(count) }
    }

    pub fn whole(taps: usize) -> Self {
        Self { taps, count: 1, length: taps }
    }

    pub fn arg(&self) -> SplitsLaunch {
        SplitsLaunch::new(self.taps, self.count, self.length)
    }
}

/// What one resized axis keeps in workspace.
#[derive(Clone, Copy, Debug)]
pub struct Table {
    pub axis: ResizedAxis,
    pub splits: Splits,
    /// The matrix's rows, which go by coordinate and then by split, and the block of them in workspace.
    rows: usize,
    pub band: Band,
    /// The matrix that adds the splits, which has no taps if there is only one.
    pub sums: Band,
    /// A normalised filter's total for each output lies among the weights, by split and then by output.
    pub first_total: usize,
    pub total_splits: Splits,
}

/// The tables of a call, by the axis of a [`Layout`].
#[derive(Clone, Copy, Debug)]
pub struct Tables {
    axes: [Option<Table>; 5],
    pub starts: Layout,
    pub weights: Layout,
}

impl Tables {
    /// `split` says how to cut a row of so many taps.
    pub fn new(
        resized: [Option<ResizedAxis>; 3],
        filter: Filter,
        split: fn(usize) -> Splits,
    ) -> Result<Self> {
        let (mut axes, mut starts, mut weights) = ([None; 5], 0, 0);
        // No tensor has two axes that are long enough to need blocks.
        let length = |axis: &ResizedAxis| axis.input.max(axis.output);
        let longest = (0..3).max_by_key(|&index| resized[index].as_ref().map(length));
        for (index, axis) in resized.into_iter().enumerate() {
            let Some(axis) = axis else { continue };
            expect_within("elements on a resized axis", length(&axis), LONGEST_AXIS)?;
            let mut place = |rows, taps| Band {
                first_row: 0,
                rows,
                taps,
                first_start: take(&mut starts, rows, 1),
                first_weight: take(&mut weights, rows, taps),
            };
            let coordinates = if filter.transposed { axis.input } else { axis.output };
            let splits = split(axis.taps(filter));
            let rows = coordinates.saturating_mul(splits.count);
            // A power of two keeps every block's vectors aligned.
            let block = 1 << (BLOCK_WEIGHTS / splits.length).max(1).ilog2();
            let band =
                place(if Some(index) == longest { rows.min(block) } else { rows }, splits.length);
            let sums =
                if splits.count > 1 { place(coordinates, splits.count) } else { Band::default() };
            let total_splits = Splits::of(axis.forward_taps(filter));
            let totals = if filter.is_normalised() { axis.output } else { 0 };
            let first_total = take(&mut weights, totals, total_splits.count);
            axes[index + 2] =
                Some(Table { axis, splits, rows, band, sums, first_total, total_splits });
        }
        let (starts, weights) = (Layout::row(starts, u32::TYPE), Layout::row(weights, f32::TYPE));
        Ok(Self { axes, starts, weights })
    }

    pub fn bytes(&self) -> usize {
        self.starts.bytes().saturating_add(self.weights.bytes())
    }

    pub fn in_workspace(self, schedule: &mut Schedule) -> Result<Self> {
        let starts = schedule.workspace(self.starts)?;
        Ok(Self { starts, weights: schedule.workspace(self.weights)?, ..self })
    }

    pub fn resized(&self) -> impl Iterator<Item = &Table> {
        self.axes.iter().flatten()
    }

    pub fn pass(&self, step: Step) -> Pass {
        Pass(std::array::from_fn(|axis| match (step, self.axes[axis]) {
            (Step::Weigh(axes), Some(table)) if axes[axis] => table.band,
            (Step::AddSplits(axes), Some(table)) if axes[axis] => table.sums,
            _ => Band::default(),
        }))
    }

    pub fn shape_after(&self, step: Step, before: [usize; 5]) -> [usize; 5] {
        std::array::from_fn(|axis| match (step, self.axes[axis]) {
            (Step::Weigh(axes), Some(table)) if axes[axis] => table.rows,
            (Step::AddSplits(axes), Some(table)) if axes[axis] => table.rows / table.splits.count,
            _ => before[axis],
        })
    }

    /// The same tables with the next block of rows that this step applies, if there is one.
    pub fn next_block(mut self, step: Step) -> Option<Self> {
        let Step::Weigh(axes) = step else { return None };
        let end = |band: &Band| band.first_row + band.rows;
        let weighed = self.axes.iter_mut().zip(axes).filter(|&(_, is_weighed)| is_weighed);
        let Table { rows, band, .. } = weighed
            .filter_map(|(table, _)| table.as_mut())
            .find(|table| end(&table.band) < table.rows)?;
        band.first_row = end(band);
        band.rows = band.rows.min(*rows - band.first_row);
        Some(self)
    }
}

/// Makes a buffer longer by a matrix, and gives the place where that starts.
fn take(length: &mut usize, rows: usize, columns: usize) -> usize {
    std::mem::replace(length, length.saturating_add(rows.saturating_mul(columns)))
}
