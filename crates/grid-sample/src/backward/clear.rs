//! Filling a tensor with zeros, a vector to a unit.

use conv_core::{
    Result,
    internal::{CellGrid, Cells, Dispatch, Layout, Strided, launch, widest_vector},
};
use cubecl::prelude::*;

use crate::{schedule::Schedule, view::View};

pub fn clear(schedule: &mut Schedule, tensor: &View) -> Result<()> {
    let (device, layout) = (schedule.device(), as_one_row(tensor.layout));
    let axis = layout.lane_axis();
    let width = layout.vector_width(axis, widest_vector(device, layout.dtype));
    let cells = CellGrid::new(layout.shape, axis).with_runs(axis, width);
    let dispatch = Dispatch::flat(device, cells.count(), [&layout], 0)?;
    let tensor = tensor.with_layout(layout);
    // SAFETY: the cells are the tensor's own, and the width divides its layout.
    schedule.push("clear", dispatch, move |client, dispatch| unsafe {
        launch!(fill_with_zeros, client, dispatch;
            width,
            cells.arg(),
            tensor.bind(),
            layout.dtype,
        );
    });
    Ok(())
}

/// An output without gaps as one row, whose length allows wider vectors than an odd width would.
fn as_one_row(layout: Layout) -> Layout {
    let count = layout.shape.iter().product();
    if layout.reach() != layout.start + count {
        return layout;
    }
    Layout::new(&[1, 1, count], &[0, 0, 1], layout.start, layout.dtype)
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
