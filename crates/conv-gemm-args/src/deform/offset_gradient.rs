//! The gradients of the offset and the mask, from that of the patches.
//!
//! Both are linear in each corner's `Σ input · grad_patches` over an offset group's channels. A unit
//! has one tap of one position and adds up those products, so memory bounds the kernel.

use conv_core::{
    Result,
    internal::{CHANNEL, Layout, Schedule, Strided, launch},
};
use cubecl::prelude::*;

use super::{
    blocks::Block,
    taps::{Deformation, Sites},
};

pub fn gather_for_offset(
    schedule: &mut Schedule,
    deformation: &Deformation,
    block: &Block,
    [input, grad_patches]: [Layout; 2],
    gradients: [Option<Layout>; 2],
) -> Result<()> {
    let (device, input, groups) = (schedule.device, block.images_of(input), deformation.groups);
    let [grad_offset, grad_mask] = gradients.map(|whole| whole.map(|whole| block.of(whole)));
    let (run, sites) = (deformation.run(device, input.dtype), deformation.sites(block, 1));
    device.expect_loops_finish(deformation.channels / run + 2 * groups + 1)?;
    let tensors = [&input, &grad_patches].into_iter().chain(&grad_offset).chain(&grad_mask);
    let dispatch = sites.dispatch(device, sites.count(), tensors)?;
    // SAFETY: the sites are the block's own, each gradient has its operand's shape, the access
    // widths divide the layouts, and each corner is clamped to the input as an integer.
    schedule.push("gather for the offset and the mask", dispatch, move |on| unsafe {
        launch!(gather_products, on;
            run,
            input.vector_width(CHANNEL, run),
            sites.arg(on),
            on.bind(&input),
            on.bind(&grad_patches),
            grad_offset.map(|gradient| on.bind(&gradient)).into(),
            grad_mask.map(|gradient| on.bind(&gradient)).into(),
            groups,
            sites.types(input.dtype),
        );
    });
    Ok(())
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn gather_products<E: Numeric, O: Numeric, M: Numeric, R: Size, Load: Size>(
    sites: &Sites<O, M>,
    input: &Strided<E, Load>,
    grad_patches: &Strided<E, R>,
    grad_offset: &mut ComptimeOption<Strided<O, Const<1>>>,
    grad_mask: &mut ComptimeOption<Strided<M, Const<1>>>,
    groups: usize,
    #[define(E, O, M)] _types: [ElemType; 3],
) {
    let site = sites.claim();
    let source = site.among::<E, R>(grad_patches);
    for group in 0..groups {
        let footprint = sites.footprint(&site, group);
        let corners = footprint.all_corners();
        let mut sums = Array::<Vector<f32, R>>::new(corners.len());
        #[unroll]
        for corner in 0..corners.len() {
            sums[corner] = Vector::zero();
        }
        let first = group * sites.group_channels;
        for channel in range_stepped(first, first + sites.group_channels, R::value()) {
            let gradients = grad_patches.read::<f32, R>(source + channel, 1usize);
            let volume = input.channel_offset(site.batch, channel);
            #[unroll]
            for corner in 0..corners.len() {
                let values = corners.index(corner).read::<E, Load, R>(input, volume);
                sums[corner] = fma(gradients, values, sums[corner]);
            }
        }
        let mut products = Sequence::<f32>::new();
        #[unroll]
        for corner in 0..corners.len() {
            let counts = corners.index(corner).inside & footprint.samples;
            products.push(select(counts, sums[corner].vector_sum(), 0.0f32));
        }
        let (value, slopes) = footprint.value_and_slopes(&products);

        #[comptime]
        if let ComptimeOption::Some(grad_offset) = grad_offset {
            let mask = sites.mask(&site, group);
            #[unroll]
            for axis in 0..sites.rank {
                let target = site.within(&*grad_offset, sites.offset_channel(&site, group, axis));
                grad_offset.write::<f32, Const<1>>(
                    target,
                    0usize,
                    Vector::new(mask * slopes[axis]),
                );
            }
        }
        #[comptime]
        if let ComptimeOption::Some(grad_mask) = grad_mask {
            let target = site.within(&*grad_mask, sites.mask_channel(&site, group));
            grad_mask.write::<f32, Const<1>>(target, 0usize, Vector::new(value));
        }
    }
}
