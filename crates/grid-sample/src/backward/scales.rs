//! Finding each channel's largest `grad_output`, which scales its sums in fixed point.

use conv_core::{
    Result,
    internal::{Layout, Schedule, Strided, launch},
    sampling::{Exponents, finite_exponent, raise_exponent},
};
use cubecl::prelude::*;

use super::walk::{Walk, WalkShape};

pub fn measure(
    schedule: &mut Schedule,
    Exponents { words, .. }: Exponents,
    grad_output: Layout,
    lanes: usize,
) -> Result<()> {
    let walk = WalkShape::new(&grad_output, lanes).with_long_shares(schedule, 2);
    let dispatch = walk.dispatch(schedule.device, 2, [&grad_output, &words])?;
    // SAFETY: the walk stays within `grad_output`, which has a word for each of its channels.
    schedule.push("find each channel's scale", dispatch, move |on| unsafe {
        launch!(largest_exponents, on;
            walk.arg(),
            on.bind(&grad_output),
            on.buffer(&words, words.index_bound()),
            grad_output.dtype,
        );
    });
    Ok(())
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn largest_exponents<E: Numeric>(
    walk: &Walk,
    grad_output: &Strided<E, Const<1>>,
    exponents: &mut [Atomic<u32>],
    #[define(E)] _type: ElemType,
) {
    let share = walk.claim();
    for channel in range_stepped(share.lane, walk.channels, walk.lanes) {
        let volume = grad_output.channel_offset(share.batch, channel);
        let mut largest = 0u32;
        for step in 0..walk.steps() {
            let (position, _exists) = walk.point(&share, step);
            let value = grad_output.element::<f32>(volume + grad_output.spatial_offset(&position));
            largest = max(largest, finite_exponent(value));
        }
        raise_exponent(&exponents[share.batch * walk.channels + channel], largest);
    }
}
