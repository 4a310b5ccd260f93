//! Clearing and rounding only the sums that sparse points touch, by walking those points again.

use conv_core::{
    Result,
    internal::{Layout, Schedule, Strided, launch},
    sampling::{SumsLayout, Totals},
};
use cubecl::prelude::*;

use super::walk::{Walk, WalkShape};
use crate::footprint::{Geometry, Locator};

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
