//! The passes before and after a scatter into workspace: clearing the sums, and rounding them once
//! into the input gradient.
//!
//! Where points are dense, both sweep every element and are bound by memory. Where they are
//! sparse, both walk the points again and visit only the sums that those touch.

use conv_core::{
    Result,
    internal::{CHANNEL, CellGrid, Cells, Dispatch, Strided, launch},
};
use cubecl::prelude::*;

use super::{
    sums::{SumsView, Totals},
    walk::{Walk, WalkShape},
};
use crate::{
    footprint::{Geometry, Locator},
    schedule::Schedule,
    view::View,
};

/// Rounds every sum into `grad_input`.
pub fn round_all(schedule: &mut Schedule, sums: &SumsView, grad_input: &View) -> Result<()> {
    let (sums, grad_input, layout) = (sums.clone(), grad_input.clone(), grad_input.layout);
    let axis = layout.lane_axis();
    let width = layout.vector_width(axis, 4);
    let cells = CellGrid::new(layout.shape, axis).with_runs(axis, width);
    let tensors = [&layout, &sums.words.layout];
    let dispatch = Dispatch::flat(schedule.device(), cells.count(), tensors, 0)?;
    // SAFETY: the sums have the gradient's shape, and the width divides the gradient's layout.
    schedule.push("round the sums", dispatch, move |client, dispatch| unsafe {
        launch!(round_sums, client, dispatch;
            sums.format.words(),
            width,
            cells.arg(),
            sums.plain_arg(),
            grad_input.bind(),
            axis,
            layout.dtype,
        );
    });
    Ok(())
}

/// Rounds the sums that the points touch into `grad_input`, or without one, clears them.
pub fn visit_touched(
    schedule: &mut Schedule,
    geometry: &Geometry,
    walk: WalkShape,
    sums: &SumsView,
    grad_input: Option<&View>,
) -> Result<()> {
    let (geometry, sums, grad_input) = (geometry.clone(), sums.clone(), grad_input.cloned());
    let tensors = [&geometry.points, &sums.words].into_iter().chain(&grad_input);
    let layouts = tensors.map(|tensor| &tensor.layout);
    let dispatch = walk.dispatch(schedule.device(), geometry.iterations(), layouts)?;
    let job =
        if grad_input.is_some() { "round the touched sums" } else { "clear the touched sums" };
    let dtype = grad_input.as_ref().unwrap_or(&sums.words).layout.dtype;
    // SAFETY: the sums and the gradient have the input's shape, to which each tap is clamped.
    schedule.push(job, dispatch, move |client, dispatch| unsafe {
        launch!(visit_sums, client, dispatch;
            sums.format.words(),
            walk.arg(),
            geometry.arg(),
            sums.plain_arg(),
            grad_input.as_ref().map(View::bind).into(),
            [dtype, geometry.points.layout.dtype],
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
