//! `patches[n, c, (p, k)] = mask[n, k, p] · Σ weight(corner) · input[n, c, corner]`
//!
//! On a GPU a unit has one run of a tap's channels, and neighbours share the tap. A processor's
//! thread takes all channels, so that it finds each footprint once. Memory bounds the kernel.

use conv_core::{
    Result,
    gemm::staging,
    internal::{CHANNEL, DeviceKind, Layout, Schedule, Strided, launch},
};
use cubecl::prelude::*;

use super::{
    blocks::Block,
    taps::{Deformation, Sites},
};

/// The input, or a channels-last copy if that gives vectors and there is room for it.
pub fn staged(schedule: &mut Schedule, deformation: &Deformation, input: Layout) -> Result<Layout> {
    let run = deformation.run(schedule.device, input.dtype);
    let pays = run > 1 && input.strides[CHANNEL] != 1 && input.bytes() <= schedule.room() / 2;
    if pays { staging::channels_last(schedule, "input", input) } else { Ok(input) }
}

pub fn sample(
    schedule: &mut Schedule,
    deformation: &Deformation,
    block: &Block,
    input: Layout,
    patches: Layout,
) -> Result<()> {
    let (device, input) = (schedule.device, block.images_of(input));
    let run = deformation.run(device, input.dtype);
    let share = if device.kind == DeviceKind::Processor { deformation.channels } else { run };
    let sites = deformation.sites(block, deformation.channels / share);
    let dispatch = sites.dispatch(device, sites.count(), [&input, &patches])?;
    // SAFETY: the sites are the block's own, the share and the run divide the channels, the access
    // widths divide the layouts, and each corner is clamped to the input as an integer.
    schedule.push("sample patches", dispatch, move |on| unsafe {
        launch!(sample_patches, on;
            run,
            input.vector_width(CHANNEL, run),
            sites.arg(on),
            on.bind(&input),
            on.bind(&patches),
            share,
            sites.types(input.dtype),
        );
    });
    Ok(())
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn sample_patches<E: Numeric, O: Numeric, M: Numeric, R: Size, Load: Size>(
    sites: &Sites<O, M>,
    input: &Strided<E, Load>,
    patches: &mut Strided<E, R>,
    share: usize,
    #[define(E, O, M)] _types: [ElemType; 3],
) {
    let site = sites.claim();
    let (target, length) = (site.among::<E, R>(&*patches), min(share, sites.group_channels));
    let start = site.share * share;
    let first_group = start / sites.group_channels;
    for index in 0..share / length {
        let (group, first) = (first_group + index, start + index * length);
        let (footprint, mask) = (sites.footprint(&site, group), sites.mask(&site, group));
        for channel in range_stepped(first, first + length, R::value()) {
            let volume = input.channel_offset(site.batch, channel);
            let values = footprint.interpolate::<E, Load, R>(input, volume);
            patches.write::<f32, R>(target + channel, 1usize, values * Vector::new(mask));
        }
    }
}
