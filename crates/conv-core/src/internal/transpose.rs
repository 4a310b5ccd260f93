//! A copy that changes a tensor's fastest axis. The kernel is bound by memory.
//!
//! A unit loads a few runs along the source's fastest axis, and stores them as runs along the
//! target's. Neighbouring units lie along both axes, so both sides move whole sectors.

use cubecl::prelude::*;

use super::{CellGrid, Cells, Dispatch, Layout, Schedule, Strided, WIDTH, flat_index, launch};
use crate::Result;

/// The most units side by side along the target's fastest axis.
const MOST_ACROSS: usize = 8;
/// A block of 16 by 16 bytes does not fit the registers.
const LONGEST_RUN: usize = 8;

/// For tensors whose fastest axes are `axis` and the width.
pub(super) fn transpose(
    schedule: &mut Schedule,
    job: &str,
    [source, target]: [Layout; 2],
    axis: usize,
) -> Result<()> {
    let (device, length) = (schedule.device, target.shape[WIDTH]);
    let widest = device.widest_vector(target.dtype).min(LONGEST_RUN);
    let (load, store) = (source.vector_width(axis, widest), target.vector_width(WIDTH, widest));
    let across = (length / store).next_power_of_two().min(MOST_ACROSS);
    let cells = CellGrid::new(target.shape, axis).with_runs(axis, load);
    let cells = cells.with_runs(WIDTH, across * store);
    let units = cells.count().saturating_mul(across);
    let dispatch = Dispatch::flat(device, units, [&source, &target], 0)?;
    // SAFETY: the cells are the tensors' own, the widths divide their layouts, and a unit past the
    // last cell or the end of its row does nothing.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(transpose_blocks, on;
            load,
            store,
            cells.arg(),
            on.bind(&source),
            on.bind(&target),
            length,
            (axis, across),
            target.dtype,
        );
    });
    Ok(())
}

/// `shape` is the source's fastest axis, and the units that share a cell.
#[cube(launch_unchecked, address_type = "dynamic")]
fn transpose_blocks<E: Numeric, Load: Size, Store: Size>(
    cells: &Cells,
    source: &Strided<E, Load>,
    target: &mut Strided<E, Store>,
    row_length: usize,
    #[comptime] shape: (usize, usize),
    #[define(E)] _type: ElemType,
) {
    let (axis, across) = comptime![shape];
    let (cell, shift) = (cells.claim_among(across), flat_index() % across * Store::value());
    if cell.position[2] + shift < row_length {
        let (from, to) =
            (source.offset(&cell), target.offset(&cell) + shift * target.stride(WIDTH));
        let mut runs = Sequence::<Vector<E, Load>>::new();
        #[unroll]
        for row in 0..Store::value() {
            runs.push(source.load(from + (shift + row) * source.stride(WIDTH)));
        }
        #[unroll]
        for column in 0..Load::value() {
            let mut values = Vector::<E, Store>::empty();
            #[unroll]
            for row in 0..Store::value() {
                values.insert(row, runs[row].extract(column));
            }
            let offset = to + column * target.stride(axis);
            target.write::<E, Store>(offset, 0, values);
        }
    }
}
