//! Laying out a call's matrices in workspace.
//!
//! A row with many taps is cut into splits. Each split is a row of the axis's matrix, and a second
//! matrix, of ones, adds them in order. So no unit has a long loop, and a long sum does not drift.

use conv_core::{
    Result,
    internal::{Layout, Schedule, expect_within},
    tensor::Element,
};
use cubecl::prelude::*;

use super::{
    args::{Filter, ResizedAxis},
    bands::Band,
};

/// Positions are worked out in signed 32-bit words.
const LONGEST_AXIS: u64 = 1 << 30;
/// The most taps that are summed without a split. Partial sums then take under a tenth of the source's bytes.
const MOST_UNSPLIT: usize = 256;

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
    /// Its rows go by coordinate and then by split.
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
        for (table, axis) in axes[2..].iter_mut().zip(resized) {
            let Some(axis) = axis else { continue };
            expect_within("elements on a resized axis", axis.input.max(axis.output), LONGEST_AXIS)?;
            let mut place = |rows, taps| Band {
                rows,
                taps,
                first_start: take(&mut starts, rows, 1),
                first_weight: take(&mut weights, rows, taps),
            };
            let rows = if filter.transposed { axis.input } else { axis.output };
            let splits = split(axis.taps(filter));
            let band = place(rows.saturating_mul(splits.count), splits.length);
            let sums = if splits.count > 1 { place(rows, splits.count) } else { Band::default() };
            let total_splits = Splits::of(axis.forward_taps(filter));
            let totals = if filter.is_normalised() { axis.output } else { 0 };
            let first_total = take(&mut weights, totals, total_splits.count);
            *table = Some(Table { axis, splits, band, sums, first_total, total_splits });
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

    pub fn bands(&self) -> [Band; 5] {
        self.axes.map(|table| table.map_or_else(Band::default, |table| table.band))
    }

    pub fn sums(&self) -> [Band; 5] {
        self.axes.map(|table| table.map_or_else(Band::default, |table| table.sums))
    }
}

/// Makes a buffer longer by a matrix, and gives the place where that starts.
fn take(length: &mut usize, rows: usize, columns: usize) -> usize {
    std::mem::replace(length, length.saturating_add(rows.saturating_mul(columns)))
}
