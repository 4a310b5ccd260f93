//! The scatter to the input on a processor, which needs no atomics.
//!
//! A thread owns a slab of one image's slowest axis. It walks all the image's points in order, skips
//! those that miss its slab, and adds the others' terms in place. Memory bounds it where there are
//! many channels. Where they make no vector, it finds the pixels of a line of points at a time.

use conv_core::{
    Result,
    internal::{
        BATCH, CHANNEL, Cell, Dispatch, Layout, Schedule, Strided, flat_index, launch,
        lowest_terms, moved,
    },
    sampling::add_in_place,
};
use cubecl::prelude::*;

use crate::{
    footprint::{Geometry, Locator, Slab},
    lines::{LINE, Line, OutputSize, OutputSizeLaunch, Pixels},
};

/// Adds to `sums`, which hold f32 and have the input's shape.
pub fn scatter_to_slabs(
    schedule: &mut Schedule,
    geometry: Geometry,
    grad_output: Layout,
    sums: Layout,
) -> Result<()> {
    let (device, batch, axis) = (schedule.device, sums.shape[BATCH], 3 - geometry.rank);
    // As few slabs as give every thread the same number.
    let threads = Dispatch::units(device, grad_output.index_bound());
    let (length, (slabs, _)) = (geometry.input_size[axis], lowest_terms(threads, batch));
    let widest = device.widest_run(sums.dtype);
    let run = sums.vector_width(CHANNEL, grad_output.vector_width(CHANNEL, widest));
    let tensors = [&geometry.points, &grad_output, &sums];
    let dispatch = Dispatch::new(
        device,
        (batch * slabs).div_ceil(threads),
        threads,
        tensors,
        geometry.reads(),
    )?;
    let takes_lines = run == 1 && geometry.is_unrolled();
    let dispatch = if takes_lines { dispatch.with_short_offsets() } else { dispatch };
    // SAFETY: the loops stay within the output's shape, which the points share, each tap is clamped to
    // the input's shape, and the run divides both layouts.
    schedule.push("scatter to each thread's slab of the input", dispatch, move |on| unsafe {
        let slabs = SlabsLaunch::new(batch, slabs, length.div_ceil(slabs));
        let types = [grad_output.dtype, geometry.points.dtype];
        if takes_lines {
            launch!(scatter_lines, on;
                slabs,
                geometry.arg(on),
                on.bind(&grad_output),
                on.bind(&sums),
                OutputSizeLaunch::of(&grad_output),
                geometry.corners(),
                types,
            );
        } else {
            launch!(scatter_points, on;
                run,
                slabs,
                geometry.arg(on),
                on.bind(&grad_output),
                on.bind(&sums),
                grad_output.shape.into(),
                types,
            );
        }
    });
    Ok(())
}

#[derive(CubeType, CubeLaunch)]
struct Slabs {
    images: usize,
    /// In each image.
    count: usize,
    thickness: usize,
}

#[cube]
impl Slabs {
    /// This thread's image and its slab of it. A thread past the last one ends here.
    fn claim(&self) -> (Cell, Slab) {
        let (batch, index) = (flat_index() / self.count, flat_index() % self.count);
        if batch >= self.images {
            terminate!();
        }
        let image = Cell { batch, channel: 0, position: Sequence::new() };
        (image, Slab { first: index * self.thickness, thickness: self.thickness })
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn scatter_lines<E: Numeric, G: Numeric>(
    slabs: &Slabs,
    locator: &Locator<G>,
    grad_output: &Strided<E, Const<1>>,
    sums: &mut Strided<f32, Const<1>>,
    size: &OutputSize,
    #[comptime] corners: usize,
    #[define(E, G)] _types: [ElemType; 2],
) {
    let (image, slab) = slabs.claim();
    for first in range_stepped(0, size.points, LINE) {
        let line = Line::read::<G>(locator, size, &image, first);
        let mut reaching = 0u32;
        for point in 0..line.length {
            let reaches = locator.reaches(&slab, &line.coordinates(point), &line.position(point));
            reaching += u32::cast_from(reaches);
        }
        if reaching > 0 {
            let sources = line.offsets_in::<E, Const<1>>(grad_output);
            let own = ComptimeOption::new_Some(slab);
            let pixels = Pixels::find::<f32, G, Const<1>>(locator, &*sums, &line, own, corners);
            for channel in 0..size.channels {
                let from = grad_output.channel_offset(image.batch, channel);
                let to = sums.channel_offset(image.batch, channel);
                for point in 0..line.length {
                    let gradient = grad_output
                        .read::<f32, Const<1>>(from + usize::cast_from(sources[point]), 0);
                    #[unroll]
                    for corner in 0..corners {
                        let slot = corner * LINE + point;
                        if pixels.is_inside(slot) {
                            add_in_place(
                                sums,
                                to + pixels.offset(slot),
                                pixels.weights[slot],
                                gradient,
                            );
                        }
                    }
                }
            }
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn scatter_points<E: Numeric, G: Numeric, R: Size>(
    slabs: &Slabs,
    locator: &Locator<G>,
    grad_output: &Strided<E, R>,
    sums: &mut Strided<f32, R>,
    shape: Sequence<usize>,
    #[define(E, G)] _types: [ElemType; 2],
) {
    let (image, slab) = slabs.claim();
    for z in 0..shape[2] {
        for y in 0..shape[3] {
            for x in 0..shape[4] {
                let point = moved(&image, z, y, x);
                let coordinates = locator.points.at(point.batch, &point.position);
                if locator.reaches(&slab, &coordinates, &point.position) {
                    scatter_point::<E, G, R>(&slab, locator, grad_output, sums, &point, shape[1]);
                }
            }
        }
    }
}

#[cube]
fn scatter_point<E: Numeric, G: Numeric, R: Size>(
    slab: &Slab,
    locator: &Locator<G>,
    grad_output: &Strided<E, R>,
    sums: &mut Strided<f32, R>,
    point: &Cell,
    channels: usize,
) {
    let footprint = locator.footprint(point.batch, &point.position);
    let (source, image) = (grad_output.offset(point), sums.channel_offset(point.batch, 0));
    let (from, to) = (grad_output.stride(CHANNEL), sums.stride(CHANNEL));
    let axis = comptime![3 - locator.points.rank];
    for channel in range_stepped(0, channels, R::value()) {
        let gradient = grad_output.read::<f32, R>(source + channel * from, 0);
        #[unroll(footprint.unrolled)]
        for layer in 0..footprint.layers {
            for corner in footprint.corners(layer) {
                if footprint.samples & corner.inside & slab.holds(corner.position[axis]) {
                    let offset = image + channel * to + sums.spatial_offset(&corner.position);
                    add_in_place(sums, offset, corner.weight, gradient);
                }
            }
        }
    }
}
