//! Writing the banded matrices. A unit writes one row of each.
//!
//! A normalised filter's totals are found first, once for each output, because a row of the
//! transposed matrix needs those of several outputs.

use conv_core::{
    Result,
    internal::{Dispatch, Schedule, flat_index, launch},
};
use cubecl::prelude::*;

use super::{
    args::Filter,
    bands::Band,
    filter::FilteredAxis,
    tables::{Splits, Table, Tables},
};

/// The steps of a bisection over an axis, and the tests that end it and the loop after it.
const SEARCH_ITERATIONS: usize = 34;

pub fn schedule_totals(schedule: &mut Schedule, filter: Filter, tables: Tables) -> Result<()> {
    let weights = tables.weights;
    let totalling = dispatch(
        schedule,
        &tables,
        |table| table.axis.output * table.total_splits.count,
        |table| table.total_splits.length + 1,
    )?;
    // SAFETY: the workspace has a place for every split of every total, and a unit stops at each axis's last.
    schedule.push("total each output's weights", totalling, move |on| unsafe {
        launch!(total_weights, on; arg(&tables, filter), on.buffer(&weights, weights.index_bound()));
    });
    if tables.resized().any(|table| table.total_splits.count > 1) {
        let adding = dispatch(
            schedule,
            &tables,
            |table| table.axis.output,
            |table| table.total_splits.count,
        )?;
        // SAFETY: it reads and writes the same places, and a unit stops at each axis's last output.
        schedule.push("add the totals' splits", adding, move |on| unsafe {
            launch!(add_totals, on; arg(&tables, filter), on.buffer(&weights, weights.index_bound()));
        });
    }
    Ok(())
}

pub fn schedule_weights(schedule: &mut Schedule, filter: Filter, tables: Tables) -> Result<()> {
    let (starts, weights) = (tables.starts, tables.weights);
    let weighing = dispatch(
        schedule,
        &tables,
        |table| table.band.rows,
        |table| table.band.taps + SEARCH_ITERATIONS,
    )?;
    // SAFETY: the workspace has a place for every tap of every row, and a unit stops at each axis's last row.
    schedule.push("weigh each axis", weighing, move |on| unsafe {
        launch!(weigh_axes, on;
            arg(&tables, filter),
            on.buffer(&starts, starts.index_bound()),
            on.buffer(&weights, weights.index_bound()),
        );
    });
    Ok(())
}

/// A launch in which each unit takes its share of every axis in turn.
fn dispatch(
    schedule: &Schedule,
    tables: &Tables,
    units: fn(&Table) -> usize,
    iterations: fn(&Table) -> usize,
) -> Result<Dispatch> {
    let iterations = tables.resized().map(iterations).fold(0, usize::saturating_add);
    schedule.device.expect_loops_finish(iterations)?;
    let units = tables.resized().map(units).max().unwrap_or(0);
    Dispatch::flat(schedule.device, units, [&tables.starts, &tables.weights], 0)
}

fn arg(tables: &Tables, filter: Filter) -> SequenceArg<WeighedAxis> {
    let of_axis = |table: &Table| {
        WeighedAxisLaunch::new(
            table.axis.arg(filter),
            table.splits.arg(),
            table.band.arg(),
            table.sums.arg(),
            table.first_total,
            table.total_splits.arg(),
        )
    };
    tables.resized().map(of_axis).collect()
}

/// A [`Table`] on the device.
#[derive(CubeType, CubeLaunch)]
struct WeighedAxis {
    axis: FilteredAxis,
    splits: Splits,
    band: Band,
    sums: Band,
    first_total: usize,
    total_splits: Splits,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn total_weights(tables: &Sequence<WeighedAxis>, weights: &mut [f32]) {
    let unit = flat_index();
    #[unroll]
    for index in 0..tables.len() {
        let table = tables.index(index);
        let (axis, splits) = (&table.axis, &table.total_splits);
        let (split, output) = (unit / axis.output, unit % axis.output);
        if split < splits.count {
            let first = axis.first_input(output);
            let mut total = 0.0f32;
            for tap in split * splits.length..min((split + 1) * splits.length, splits.taps) {
                total += axis.weight(output, first + tap);
            }
            weights[table.first_total + unit] = total;
        }
    }
}

/// Leaves each output's total in the place of its first split.
#[cube(launch_unchecked, address_type = "dynamic")]
fn add_totals(tables: &Sequence<WeighedAxis>, weights: &mut [f32]) {
    let output = flat_index();
    #[unroll]
    for index in 0..tables.len() {
        let table = tables.index(index);
        if output < table.axis.output {
            let place = table.first_total + output;
            let mut total = weights[place];
            for split in 1..table.total_splits.count {
                total += weights[place + split * table.axis.output];
            }
            weights[place] = total;
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn weigh_axes(tables: &Sequence<WeighedAxis>, starts: &mut [u32], weights: &mut [f32]) {
    let row = flat_index();
    #[unroll]
    for index in 0..tables.len() {
        let table = tables.index(index);
        if row < table.band.rows {
            table.write_row(row, starts, weights);
        }
    }
}

#[cube]
impl WeighedAxis {
    fn write_row(&self, row: usize, starts: &mut [u32], weights: &mut [f32]) {
        let (axis, splits, band, sums) = (&self.axis, &self.splits, &self.band, &self.sums);
        let filter = comptime![axis.filter];
        let in_matrix = band.first_row + row;
        let (coordinate, split) = (in_matrix / splits.count, in_matrix % splits.count);
        let first = if comptime![filter.transposed] {
            min(axis.first_output(coordinate), axis.output - splits.taps)
        } else {
            axis.first_input(coordinate)
        };
        // A split that would overhang starts earlier, and the taps that it then shares weigh nothing.
        let first_own = first + split * splits.length;
        let start = min(first_own, first + splits.taps - splits.length);
        starts[band.first_start + row] = start as u32;
        for tap in 0..band.taps {
            let column = start + tap;
            let output = if comptime![filter.transposed] { column } else { coordinate };
            let input = if comptime![filter.transposed] { coordinate } else { column };
            let mut weight = axis.weight(output, input);
            if comptime![filter.is_normalised()] {
                weight /= weights[self.first_total + output];
            }
            weights[band.first_weight + tap * band.rows + row] =
                select(column < first_own, 0.0f32, weight);
        }
        if splits.count > 1 {
            weights[sums.first_weight + split * sums.rows + coordinate] = 1.0;
            if split == 0 {
                starts[sums.first_start + coordinate] = in_matrix as u32;
            }
        }
    }
}
