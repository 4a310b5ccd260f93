//! `grad_input[n, c, corner] += weight(corner) · mask[n, k, p] · grad_patches[n, c, (p, k)]`
//!
//! On a GPU a unit has one channel of one tap, and its atomics bound the kernel. A processor's thread
//! owns some channels of one image and walks all its taps in order, so it needs no atomics.

use std::ops::Range;

use conv_core::{
    Result,
    internal::{
        CHANNEL, DeviceKind, Layout, Schedule, Strided, dividing_width, flat_index, launch,
        lowest_terms,
    },
    sampling::{Exponents, Sums, SumsLayout, add_in_place, finite_exponent, raise_exponent},
};
use cubecl::prelude::*;

use super::{
    blocks::Block,
    taps::{Deformation, Sites},
};

/// The f32 in a cache line, which no two threads should write.
const LINE: usize = 16;

/// A range of one block's channels, whose sums start at channel 0.
pub struct Scatter<'a> {
    pub deformation: &'a Deformation,
    pub block: &'a Block,
    pub channels: &'a Range<usize>,
    pub grad_patches: Layout,
}

impl Scatter<'_> {
    /// Raises each channel's exponent to that of its largest term.
    pub fn measure(&self, schedule: &mut Schedule, exponents: Exponents) -> Result<()> {
        let (first, channels, terms) =
            (self.channels.start, self.channels.len(), self.grad_patches);
        let sites = self.deformation.sites(self.block, channels);
        let dispatch =
            sites.dispatch(schedule.device, sites.count(), [&terms, &exponents.words])?;
        // SAFETY: the sites are the block's own, and there is a word for each of their channels.
        schedule.push("find each channel's scale", dispatch, move |on| unsafe {
            launch!(largest_terms, on;
                sites.arg(on),
                on.bind(&terms),
                on.buffer(&exponents.words, exponents.words.index_bound()),
                first,
                channels,
                sites.types(terms.dtype),
            );
        });
        Ok(())
    }

    pub fn add_to(&self, schedule: &mut Schedule, sums: SumsLayout) -> Result<()> {
        let (device, first, terms) = (schedule.device, self.channels.start, self.grad_patches);
        if device.kind == DeviceKind::Processor {
            return self.add_in_order(schedule, sums.words);
        }
        let sites = self.deformation.sites(self.block, self.channels.len());
        let dispatch = sites.dispatch(device, sites.count(), [&terms, &sums.words])?;
        // SAFETY: the sites are the block's own, and each corner is clamped to the input's size, which the sums share.
        schedule.push("scatter to the input", dispatch, move |on| unsafe {
            launch!(scatter_terms, on;
                sites.arg(on),
                on.bind(&terms),
                sums.atomic_arg(on, device),
                first,
                sites.types(terms.dtype),
            );
        });
        Ok(())
    }

    fn add_in_order(&self, schedule: &mut Schedule, sums: Layout) -> Result<()> {
        let (device, terms, Range { start, end }) =
            (schedule.device, self.grad_patches, self.channels.clone());
        let sites = self.deformation.sites(self.block, 1);
        // As few shares as give every thread the same number.
        let (shares, _) = lowest_terms(device.parallelism, sites.images());
        let share = (end - start).div_ceil(shares).next_multiple_of(LINE);
        let shares = (end - start).div_ceil(share);
        let widest = self.deformation.run(device, sums.dtype);
        let run = sums.vector_width(CHANNEL, dividing_width(start | share, widest));
        let dispatch = sites.dispatch(device, sites.images() * shares, [&terms, &sums])?;
        // SAFETY: as above, and the run divides both layouts, each share and each offset group.
        schedule.push("scatter to each thread's channels", dispatch, move |on| unsafe {
            let each_image = sites.count() / sites.images();
            launch!(scatter_in_order, on;
                run,
                sites.arg(on),
                on.bind(&terms),
                on.bind(&sums),
                SharesLaunch::new(sites.images(), each_image, shares, share, start, end),
                sites.types(terms.dtype),
            );
        });
        Ok(())
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn largest_terms<E: Numeric, O: Numeric, M: Numeric>(
    sites: &Sites<O, M>,
    grad_patches: &Strided<E, Const<1>>,
    exponents: &mut [Atomic<u32>],
    first: usize,
    channels: usize,
    #[define(E, O, M)] _types: [ElemType; 3],
) {
    let site = sites.claim();
    let channel = first + site.share;
    let term = grad_patches.element::<f32>(site.among::<E, Const<1>>(grad_patches) + channel);
    let exponent = finite_exponent(term * sites.mask(&site, channel / sites.group_channels));
    raise_exponent(&exponents[site.batch * channels + site.share], exponent);
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn scatter_terms<E: Numeric, O: Numeric, M: Numeric>(
    sites: &Sites<O, M>,
    grad_patches: &Strided<E, Const<1>>,
    sums: &Sums,
    first: usize,
    #[define(E, O, M)] _types: [ElemType; 3],
) {
    let site = sites.claim();
    let channel = first + site.share;
    let group = channel / sites.group_channels;
    let footprint = sites.footprint(&site, group);
    if footprint.samples {
        let term = grad_patches.element::<f32>(site.among::<E, Const<1>>(grad_patches) + channel);
        sums.scatter(&footprint, site.batch, site.share, term * sites.mask(&site, group));
    }
}

/// How each image's channels from `start` to `end` are shared among threads.
#[derive(CubeType, CubeLaunch)]
struct Shares {
    images: usize,
    /// In each image.
    sites: usize,
    count: usize,
    length: usize,
    start: usize,
    end: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn scatter_in_order<E: Numeric, O: Numeric, M: Numeric, R: Size>(
    sites: &Sites<O, M>,
    grad_patches: &Strided<E, R>,
    sums: &mut Strided<f32, R>,
    shares: &Shares,
    #[define(E, O, M)] _types: [ElemType; 3],
) {
    let batch = flat_index() / shares.count;
    if batch >= shares.images {
        terminate!();
    }
    let start = shares.start + flat_index() % shares.count * shares.length;
    let (end, width) = (min(start + shares.length, shares.end), sites.group_channels);
    for index in batch * shares.sites..(batch + 1) * shares.sites {
        let cell = sites.cells.cell(index);
        let site = sites.site(batch, cell.channel, cell.position);
        let source = site.among::<E, R>(grad_patches);
        for group in start / width..(end - 1) / width + 1 {
            let (footprint, mask) = (sites.footprint(&site, group), sites.mask(&site, group));
            let (first, last) = (max(start, group * width), min(end, (group + 1) * width));
            for corner in footprint.all_corners() {
                if footprint.samples & corner.inside {
                    let target =
                        sums.channel_offset(batch, 0) + sums.spatial_offset(&corner.position);
                    for channel in range_stepped(first, last, R::value()) {
                        let terms = grad_patches.read::<f32, R>(source + channel, 1usize);
                        let offset = target + (channel - shares.start) * sums.stride(CHANNEL);
                        add_in_place(sums, offset, corner.weight * mask, terms);
                    }
                }
            }
        }
    }
}
