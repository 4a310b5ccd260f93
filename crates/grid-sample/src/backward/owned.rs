//! The scatter to the input on a processor, which needs no atomics.
//!
//! A thread owns a slab of one image's slowest axis. It walks all the image's points in order, skips
//! those that miss its slab, and adds the others' terms in place. Memory bounds it where there are
//! many channels, and finding each point's pixels where there are few.

use conv_core::{
    Result, SampleMode,
    internal::{
        BATCH, CHANNEL, Cell, Dispatch, Layout, Schedule, Strided, flat_index, launch,
        lowest_terms, moved,
    },
};
use cubecl::prelude::*;

use crate::footprint::{Geometry, Locator};

/// Adds to `sums`, which hold f32 and have the input's shape.
pub fn scatter_to_slabs(
    schedule: &mut Schedule,
    geometry: Geometry,
    grad_output: Layout,
    sums: Layout,
) -> Result<()> {
    let (device, batch, axis) = (schedule.device, sums.shape[BATCH], 3 - geometry.rank);
    // As few slabs as give every thread the same number.
    let threads = Dispatch::units(device, grad_output.reach());
    let (length, (slabs, _)) = (geometry.input_size[axis], lowest_terms(threads, batch));
    let widest = device.widest_run(sums.dtype);
    let run = sums.vector_width(CHANNEL, grad_output.vector_width(CHANNEL, widest));
    let tensors = [&geometry.points, &grad_output, &sums];
    let dispatch = Dispatch::new(device, (batch * slabs).div_ceil(threads), threads, tensors, 0)?;
    // SAFETY: the loops stay within the output's shape, which the points share, each tap is clamped to
    // the input's shape, and the run divides both layouts.
    schedule.push("scatter to each thread's slab of the input", dispatch, move |on| unsafe {
        let has_inner_taps = geometry.rule().mode == SampleMode::Cubic;
        launch!(sample_scatter, on;
            run,
            SlabsLaunch::new(
                grad_output.shape.into(),
                slabs,
                length.div_ceil(slabs),
                axis,
                has_inner_taps,
                sums.shape[CHANNEL] == run,
            ),
            geometry.arg(on),
            on.bind(&grad_output),
            on.bind(&sums),
            [grad_output.dtype, geometry.points.dtype],
        );
    });
    Ok(())
}

#[derive(CubeType, CubeLaunch)]
struct Slabs {
    /// Of the output.
    shape: Sequence<usize>,
    count: usize,
    thickness: usize,
    #[cube(comptime)]
    axis: usize,
    /// Whether a point can reach a slab that its first and last taps miss.
    #[cube(comptime)]
    has_inner_taps: bool,
    /// Whether one run has all the channels, so that no loop over them is set up.
    #[cube(comptime)]
    one_run: bool,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn sample_scatter<E: Numeric, G: Numeric, R: Size>(
    slabs: &Slabs,
    locator: &Locator<G>,
    grad_output: &Strided<E, R>,
    sums: &mut Strided<f32, R>,
    #[define(E, G)] _types: [ElemType; 2],
) {
    let (batch, first) = (flat_index() / slabs.count, flat_index() % slabs.count * slabs.thickness);
    let image = Cell { batch, channel: 0, position: Sequence::new() };
    for z in 0..select(batch < slabs.shape[0], slabs.shape[2], 0) {
        for y in 0..slabs.shape[3] {
            for x in 0..slabs.shape[4] {
                let point = moved(&image, z, y, x);
                let (low, high) = locator.slowest_pixels(batch, &point.position);
                let reaches =
                    (low.index - first < slabs.thickness) | (high.index - first < slabs.thickness);
                if reaches | slabs.has_inner_taps {
                    scatter_point::<E, G, R>(slabs, locator, grad_output, sums, &point, first);
                }
            }
        }
    }
}

#[cube]
fn scatter_point<E: Numeric, G: Numeric, R: Size>(
    slabs: &Slabs,
    locator: &Locator<G>,
    grad_output: &Strided<E, R>,
    sums: &mut Strided<f32, R>,
    point: &Cell,
    first: usize,
) {
    let footprint = locator.footprint(point.batch, &point.position);
    let (source, image) = (grad_output.offset(point), sums.channel_offset(point.batch, 0));
    let (from, to) = (grad_output.stride(CHANNEL), sums.stride(CHANNEL));
    let channels = if comptime![slabs.one_run] { 1usize.runtime() } else { slabs.shape[1] };
    for channel in range_stepped(0, channels, R::value()) {
        let gradient = grad_output.read::<f32, R>(source + channel * from, 0);
        #[unroll(footprint.unrolled)]
        for layer in 0..footprint.layers {
            for corner in footprint.corners(layer) {
                if footprint.samples
                    & corner.inside
                    & (corner.position[slabs.axis] - first < slabs.thickness)
                {
                    let offset = image + channel * to + sums.spatial_offset(&corner.position);
                    let sum = fma(Vector::new(corner.weight), gradient, sums.load(offset));
                    sums.write::<f32, R>(offset, 0, sum);
                }
            }
        }
    }
}
