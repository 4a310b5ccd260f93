//! Filling a tensor with zeros, a vector to a unit.

use cubecl::prelude::*;

use super::{CellGrid, Cells, Dispatch, Layout, Schedule, Strided, launch};
use crate::Result;

pub fn clear(schedule: &mut Schedule, job: &str, tensor: &Layout) -> Result<()> {
    let count = tensor.shape.iter().product();
    // A tensor without gaps is one row, whose length allows wider vectors than an odd width would.
    let is_dense = tensor.index_bound() == tensor.start + count;
    let tensor = if is_dense { tensor.with_axes(&[1, 1, count], &[0, 0, 1]) } else { *tensor };
    let axis = tensor.lane_axis();
    let width = tensor.vector_width(axis, schedule.device.widest_run(tensor.dtype));
    let cells = CellGrid::new(tensor.shape, axis).with_runs(axis, width);
    let dispatch = Dispatch::flat(schedule.device, cells.count(), [&tensor], 0)?;
    // SAFETY: the cells are the tensor's own, and the width divides its layout.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(fill_with_zeros, on; width, cells.arg(), on.bind(&tensor), tensor.dtype);
    });
    Ok(())
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn fill_with_zeros<E: Numeric, N: Size>(
    cells: &Cells,
    tensor: &mut Strided<E, N>,
    #[define(E)] _type: ElemType,
) {
    let offset = tensor.offset(&cells.claim());
    tensor.write::<E, N>(offset, 1usize, Vector::zero());
}
