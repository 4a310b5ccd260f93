//! `grad_input[n, c, corner] += weight(corner) · grad_output[n, c, p]`, and
//! `grad_point[n, p] = rate · Σ slope(corner) · input[n, c, corner] · grad_output[n, c, p]`
//!
//! One pass over the points gives either or both. A unit has a point and walks its channels.
//! Channels-last, a group of units shares the point, so that their atomics fill whole sectors, and
//! meets in shared memory to add up the point's gradient. The atomics bound the kernel.

use conv_core::{
    Result, SampleMode,
    internal::{DeviceKind, Schedule, Strided, launch},
    sampling::{Corner, Footprint, Format, Sums, SumsLayout},
};
use cubecl::prelude::*;

use super::{
    Backward,
    owned::scatter_to_slabs,
    theta::{CUBE_UNITS, Moments},
    walk::{Share, Walk, WalkShape},
};
use crate::{
    footprint::Locator,
    lines,
    points::{Source, write_point},
};

/// Schedules the pass. For a matrix, `part.grad_points` is the walk's partial sums.
pub fn scatter_and_gather(
    schedule: &mut Schedule,
    part: &Backward,
    walk: WalkShape,
    sums: Option<SumsLayout>,
) -> Result<()> {
    let Backward { geometry, grad_output, input, grad_points, .. } = *part;
    let device = schedule.device;
    if let Some(sums) =
        sums.filter(|sums| sums.format == Format::Float && device.kind == DeviceKind::Processor)
    {
        scatter_to_slabs(schedule, geometry, grad_output, sums.words)?;
        return grad_points.map_or(Ok(()), |_| scatter_and_gather(schedule, part, walk, None));
    }
    let job = match (&sums, &grad_points) {
        (Some(_), Some(_)) => "scatter to the input and gather for the points",
        (Some(_), None) => "scatter to the input",
        (None, _) => "gather for the points",
    };
    let has_slopes = grad_points.is_some() && geometry.rule().mode != SampleMode::Nearest;
    let input = input.filter(|_| has_slopes);
    if let (None, Some(input), Some(grad_field)) = (&sums, input, grad_points)
        && device.kind == DeviceKind::Processor
        && geometry.source != Source::Theta
        && geometry.is_unrolled()
    {
        return lines::gather_for_points(schedule, geometry, input, grad_output, grad_field);
    }
    let optional = [input.as_ref(), grad_points.as_ref(), sums.as_ref().map(|sums| &sums.words)];
    let tensors = optional.into_iter().flatten().chain([&geometry.points, &grad_output]);

    let dispatch = walk.dispatch(device, geometry.iterations(), tensors)?;

    let (grad_field, partials) =
        if geometry.source == Source::Theta { (None, grad_points) } else { (grad_points, None) };
    // SAFETY: the walk stays within the output's shape, which the points and their gradient share,
    // and each tap is clamped to the input's shape, which the sums share.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(sample_backward, on;
            walk.arg(),
            geometry.arg(on),
            ImagesLaunch::new(
                on.bind(&grad_output),
                input.map(|tensor| on.bind(&tensor)).into(),
                sums.map(|sums| sums.atomic_arg(on, device)).into(),
            ),
            grad_field.map(|tensor| on.bind(&tensor)).into(),
            partials.map(|tensor| on.bind(&tensor)).into(),
            [grad_output.dtype, geometry.points.dtype],
        );
    });
    Ok(())
}

/// The tensors that have channels.
#[derive(CubeType, CubeLaunch)]
struct Images<E: Numeric> {
    grad_output: Strided<E, Const<1>>,
    /// Present if the points get a gradient other than 0.
    input: ComptimeOption<Strided<E, Const<1>>>,
    /// Present if the input gets a gradient.
    sums: ComptimeOption<Sums>,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn sample_backward<E: Numeric, G: Numeric>(
    walk: &Walk,
    locator: &Locator<G>,
    images: &Images<E>,
    grad_field: &mut ComptimeOption<Strided<G, Const<1>>>,
    partials: &mut ComptimeOption<Strided<f32, Const<1>>>,
    #[define(E, G)] _types: [ElemType; 2],
) {
    let share = walk.claim();
    let mut moments = Moments::zero(locator.points.rank);
    #[unroll(walk.has_one_step)]
    for step in 0..walk.steps() {
        let (position, exists) = walk.point(&share, step);
        let footprint = locator.footprint(share.batch, &position);
        let gradient = images.pull_back(walk, &share, &position, &footprint, exists);
        #[comptime]
        if let ComptimeOption::Some(grad_field) = grad_field {
            let gradient = sum_over_lanes(gradient.clone(), walk, &share);
            if exists & (share.lane == 0) {
                write_point::<G>(grad_field, share.batch, &position, &gradient);
            }
        }
        #[comptime]
        if let ComptimeOption::Some(lattice) = &locator.points.lattice {
            moments.add(&gradient, &lattice.homogeneous(&position));
        }
    }
    #[comptime]
    if let ComptimeOption::Some(partials) = partials {
        moments.write(partials, &share);
    }
}

#[cube]
impl<E: Numeric> Images<E> {
    /// Scatters this lane's channels of one point, and returns their part of the point's gradient.
    fn pull_back(
        &self,
        walk: &Walk,
        share: &Share,
        position: &Sequence<usize>,
        footprint: &Footprint,
        exists: bool,
    ) -> Sequence<f32> {
        let rank = footprint.places.len();
        let mut by_pixel = Array::<f32>::new(rank);
        #[unroll]
        for axis in 0..rank {
            by_pixel[axis] = 0.0;
        }
        let channels = select(exists & footprint.samples, walk.channels, 0usize);
        for channel in range_stepped(share.lane, channels, walk.lanes) {
            let volume = self.grad_output.channel_offset(share.batch, channel);
            let offset = volume + self.grad_output.spatial_offset(position);
            let gradient = self.grad_output.element::<f32>(offset);
            #[comptime]
            if let ComptimeOption::Some(input) = &self.input {
                let volume = input.channel_offset(share.batch, channel);
                #[unroll(footprint.unrolled)]
                for layer in 0..footprint.layers {
                    gather::<E>(&mut by_pixel, input, volume, footprint, layer, gradient);
                }
            }
            #[comptime]
            if let ComptimeOption::Some(sums) = &self.sums {
                sums.scatter(footprint, share.batch, channel, gradient);
            }
        }
        let mut by_coordinate = Sequence::new();
        #[unroll]
        for axis in 0..rank {
            let rate = footprint.places.index(axis).rate;
            by_coordinate.push(select(rate == 0.0, 0.0, rate * by_pixel[axis]));
        }
        by_coordinate
    }
}

/// Adds one layer's part of the derivative by each pixel coordinate.
///
/// It goes row by row, which keeps fewer weights in registers than one for each corner and axis.
#[cube]
fn gather<E: Numeric>(
    by_pixel: &mut Array<f32>,
    input: &Strided<E, Const<1>>,
    volume: usize,
    footprint: &Footprint,
    layer: usize,
    gradient: f32,
) {
    let rank = footprint.places.len();
    let z = footprint.depth(layer);
    let mut sample = 0.0f32;
    let mut by_x = 0.0f32;
    let mut by_y = 0.0f32;
    #[unroll]
    for row in 0..footprint.rows.len() {
        let y = footprint.rows.index(row);
        let mut value = 0.0f32;
        let mut slope = 0.0f32;
        #[unroll]
        for column in 0..footprint.columns.len() {
            let x = footprint.columns.index(column);
            let pixel = Corner::at(&z, y, x).read::<E, Const<1>, Const<1>>(input, volume);
            value += x.weight * pixel.extract(0usize);
            slope += x.slope * pixel.extract(0usize);
        }
        by_x += y.weight * slope;
        by_y += y.slope * value;
        sample += y.weight * value;
    }
    by_pixel[0] += gradient * z.weight * by_x;
    by_pixel[1] += gradient * z.weight * by_y;
    if comptime![rank == 3] {
        by_pixel[2] += gradient * z.slope * sample;
    }
}

/// The sum over the units that share a point, in the first of them.
#[cube]
fn sum_over_lanes(parts: Sequence<f32>, walk: &Walk, share: &Share) -> Sequence<f32> {
    if comptime![walk.splits_channels] {
        let (rank, unit) = (parts.len(), UNIT_POS as usize);
        let mut shared = Shared::<[f32]>::new_slice(comptime![rank * CUBE_UNITS]);
        #[unroll]
        for axis in 0..rank {
            shared[axis * CUBE_UNITS + unit] = parts[axis];
        }
        sync_cube();
        let mut sums = Sequence::new();
        #[unroll]
        for axis in 0..rank {
            let mut sum = 0.0f32;
            for lane in 0..select(share.lane == 0, walk.lanes, 0usize) {
                sum += shared[axis * CUBE_UNITS + unit + lane];
            }
            sums.push(sum);
        }
        sums
    } else {
        parts
    }
}
