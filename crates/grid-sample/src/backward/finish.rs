//! The passes before and after a scatter into workspace: clearing the sums, and rounding them once
//! into the input gradient.
//!
//! Where points are dense, both sweep every element and are bound by memory. Where they are
//! sparse, both walk the points again and visit only the sums that those touch.

use conv_core::{
    Result,
    internal::{CHANNEL, CellGrid, Cells, Dispatch, Layout, Schedule, Strided, launch},
};
use cubecl::prelude::*;

use super::{
    sums::{SumsLayout, Totals},
    walk::{Walk, WalkShape},
};
use crate::footprint::{Geometry, Locator};

/// Rounds every sum into `grad_input`.
pub fn round_all(schedule: &mut Schedule, sums: SumsLayout, grad_input: Layout) -> Result<()> {
    let axis = grad_input.lane_axis();
    let width = grad_input.vector_width(axis, 4);
    let cells = CellGrid::new(grad_input.shape, axis).with_runs(axis, width);
    let tensors = [&grad_input, &sums.words];
    let dispatch = Dispatch::flat(schedule.device, cells.count(), tensors, 0)?;
    // SAFETY: the sums have the gradient's shape, and the width divides the gradient's layout.
    schedule.push("round the sums", dispatch, move |on| unsafe {
        launch!(round_sums, on;
            sums.format.words(),
            width,
            cells.arg(),
            sums.plain_arg(on),
            on.bind(&grad_input),
            axis,
            grad_input.dtype,
        );
    });
    Ok(())
}

/// Rounds the sums that the points touch into `grad_input`, or without one, clears them.
pub fn visit_touched(
    schedule: &mut Schedule,
    geometry: Geometry,
    walk: WalkShape,
    sums: SumsLayout,
    grad_input: Option<Layout>,
) -> Result<()> {
    let tensors = [&geometry.points, &sums.words].into_iter().chain(&grad_input);

    let dispatch = walk.dispatch(schedule.device, geometry.iterations(), tensors)?;
    let job =
        if grad_input.is_some() { "round the touched sums" } else { "clear the touched sums" };
    let dtype = grad_input.unwrap_or(sums.words).dtype;
    // SAFETY: the sums and the gradient have the input's shape, to which each tap is clamped.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(visit_sums, on;
            sums.format.words(),
            walk.arg(),
            geometry.arg(on),
            sums.plain_arg(on),
            grad_input.map(|tensor| on.bind(&tensor)).into(),
            [dtype, geometry.points.dtype],
        );
    });
    Ok(())
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn round_sums<E: Numeric, Words: Size, N: Size>(
    cells: &Cells,
    totals: &Totals<Words>,
    grad_input: &mut Strided<E, N>,
    #[comptime] axis: usize,
    #[define(E)] _type: ElemType,
) {
    let cell = cells.claim();
    let first = totals.words.offset(&cell);
    let mut values = Vector::<f32, N>::empty();
    #[unroll]
    for lane in 0..N::value() {
        let channel = cell.channel + comptime![if axis == CHANNEL { lane } else { 0 }];
        let offset = first + lane * totals.words.stride(axis);
        values.insert(lane, totals.value(offset, totals.scale(cell.batch, channel)));
    }
    let offset = grad_input.offset(&cell);
    grad_input.write::<f32, N>(offset, 1usize, values);
}

/// Units that meet at a pixel all write the same bits there.
#[cube(launch_unchecked, address_type = "dynamic")]
fn visit_sums<E: Numeric, G: Numeric, Words: Size>(
    walk: &Walk,
    locator: &Locator<G>,
    totals: &mut Totals<Words>,
    grad_input: &mut ComptimeOption<Strided<E, Const<1>>>,
    #[define(E, G)] _types: [ElemType; 2],
) {
    let share = walk.claim();
    let (position, _exists) = walk.point(&share, 0usize);
    let footprint = locator.footprint(share.batch, &position);
    for channel in range_stepped(share.lane, walk.channels, walk.lanes) {
        let volume = totals.words.channel_offset(share.batch, channel);
        let scale = totals.scale(share.batch, channel);
        #[unroll(footprint.unrolled)]
        for layer in 0..footprint.layers {
            for corner in footprint.corners(layer) {
                let sum = volume + totals.words.spatial_offset(&corner.position);
                #[comptime]
                match grad_input {
                    ComptimeOption::Some(grad_input) => {
                        let value = Vector::new(totals.value(sum, scale));
                        let offset = grad_input.channel_offset(share.batch, channel)
                            + grad_input.spatial_offset(&corner.position);
                        grad_input.write::<f32, Const<1>>(offset, 0usize, value);
                    }
                    ComptimeOption::None => {
                        totals.words.write::<u32, Words>(sum, 1usize, Vector::zero());
                    }
                }
            }
        }
    }
}
