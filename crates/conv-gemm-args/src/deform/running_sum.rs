//! The weight's gradient as a sum over blocks, which is kept in f32 and rounded once.

use conv_core::{
    Result,
    internal::{
        BATCH, CHANNEL, CellGrid, Cells, Dispatch, Layout, Schedule, Strided, WIDTH, launch,
    },
    sampling::{SumsLayout, add_in_place, round_all},
    tensor::Element,
};
use cubecl::prelude::*;

/// Writes to `target` the sum of what `write_term` writes for each part.
pub fn sum_over<T>(
    schedule: &mut Schedule,
    parts: &[T],
    target: Layout,
    write_term: impl Fn(&mut Schedule, &T, Layout) -> Result<()>,
) -> Result<()> {
    if let [only] = parts {
        return write_term(schedule, only, target);
    }
    // The order in which each kind of device holds a tile of the weight's gradient.
    let lane_axis = if schedule.device.is_gpu() { CHANNEL } else { BATCH };
    let layout = Layout::packed(target.shape, lane_axis, f32::TYPE);
    let (total, term) = (schedule.workspace(layout)?, schedule.workspace(layout)?);
    write_term(schedule, &parts[0], total)?;
    for part in &parts[1..] {
        write_term(schedule, part, term)?;
        add(schedule, total, term)?;
    }
    round_all(schedule, SumsLayout::of_floats(total), target)
}

/// For tensors without gaps that have the same strides.
fn add(schedule: &mut Schedule, total: Layout, term: Layout) -> Result<()> {
    let as_row = |tensor: Layout| tensor.with_axes(&[1, 1, tensor.index_bound()], &[0, 0, 1]);
    let (total, term) = (as_row(total), as_row(term));
    let run = total.vector_width(WIDTH, schedule.device.widest_run(total.dtype));
    let cells = CellGrid::new(total.shape, WIDTH).with_runs(WIDTH, run);
    let dispatch = Dispatch::flat(schedule.device, cells.count(), [&total], 0)?;
    // SAFETY: the cells are both tensors' own, and the run divides their length.
    schedule.push("add a block's part", dispatch, move |on| unsafe {
        launch!(add_term, on; run, cells.arg(), on.bind(&total), on.bind(&term));
    });
    Ok(())
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn add_term<R: Size>(cells: &Cells, total: &mut Strided<f32, R>, term: &Strided<f32, R>) {
    let offset = term.offset(&cells.claim());
    add_in_place(total, offset, 1.0f32, term.load(offset));
}
