//! The gradient of a grid or a flow, a line at a time.
//!
//! It is linear in each corner's `Σ input · grad_output` over the channels. So the channels only add
//! up those products, and the slopes are applied once.

use conv_core::{
    Result,
    internal::{
        BATCH, CHANNEL, CellGrid, Cells, Dispatch, Layout, Schedule, Strided, WIDTH, launch,
        saturating_product,
    },
    tensor::Element,
};
use cubecl::prelude::*;

use super::{LINE, Line, OutputSize, OutputSizeLaunch, Pixels};
use crate::{
    footprint::{Geometry, Locator},
    points::write_point,
};

pub fn gather_for_points(
    schedule: &mut Schedule,
    geometry: Geometry,
    input: Layout,
    grad_output: Layout,
    grad_field: Layout,
) -> Result<()> {
    let points = saturating_product(geometry.output_size);
    let cells = CellGrid::new([grad_output.shape[BATCH], 1, 1, 1, points], WIDTH);
    let cells = cells.with_runs(WIDTH, LINE);
    let tensors = [&input, &grad_output, &geometry.points, &grad_field];
    let dispatch =
        Dispatch::flat(schedule.device, cells.count(), tensors, points)?.with_short_offsets();
    let widest = schedule.device.register_lanes(f32::TYPE);
    let run = input.vector_width(CHANNEL, grad_output.vector_width(CHANNEL, widest));
    // SAFETY: a cell stops at the output's last point, the points and their gradient share its
    // shape, each tap's index is clamped to the input as an integer, and the run divides both images.
    schedule.push("gather for lines of points", dispatch, move |on| unsafe {
        launch!(gather_line, on;
            run,
            cells.arg(),
            geometry.arg(on),
            on.bind(&input),
            on.bind(&grad_output),
            on.bind(&grad_field),
            OutputSizeLaunch::of(&grad_output),
            geometry.corners(),
            [input.dtype, geometry.points.dtype],
        );
    });
    Ok(())
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn gather_line<E: Numeric, G: Numeric, R: Size>(
    cells: &Cells,
    locator: &Locator<G>,
    input: &Strided<E, R>,
    grad_output: &Strided<E, R>,
    grad_field: &mut Strided<G, Const<1>>,
    size: &OutputSize,
    #[comptime] corners: usize,
    #[define(E, G)] _types: [ElemType; 2],
) {
    let (cell, rank) = (cells.claim(), comptime![locator.points.rank]);
    let line = Line::read::<G>(locator, size, &cell, cell.position[2]);
    let sources = line.offsets_in::<E, R>(grad_output);
    let pixels =
        Pixels::find::<E, G, R>(locator, input, &line, ComptimeOption::new_None(), corners);

    let mut products = Array::<f32>::new(comptime![corners * LINE]);
    let run = R::value();
    if comptime![run > 1] {
        let volume = input.channel_offset(cell.batch, 0);
        let image = grad_output.channel_offset(cell.batch, 0);
        for point in 0..line.length {
            let mut sums = Array::<Vector<f32, R>>::new(corners);
            #[unroll]
            for corner in 0..corners {
                sums[corner] = Vector::zero();
            }
            for channel in range_stepped(0, size.channels, run) {
                let gradients = grad_output
                    .read::<f32, R>(image + usize::cast_from(sources[point]) + channel, 0);
                #[unroll]
                for corner in 0..corners {
                    let values =
                        pixels.read::<E, R>(input, volume + channel, corner * LINE + point);
                    sums[corner] = fma(gradients, values, sums[corner]);
                }
            }
            #[unroll]
            for corner in 0..corners {
                products[corner * LINE + point] = sums[corner].vector_sum();
            }
        }
    } else {
        for slot in 0..comptime![corners * LINE] {
            products[slot] = 0.0;
        }
        for channel in 0..size.channels {
            let volume = input.channel_offset(cell.batch, channel);
            let image = grad_output.channel_offset(cell.batch, channel);
            for point in 0..line.length {
                let gradient = grad_output.element::<f32>(image + usize::cast_from(sources[point]));
                #[unroll]
                for corner in 0..corners {
                    let slot = corner * LINE + point;
                    let value = pixels.read::<E, R>(input, volume, slot).extract(0usize);
                    products[slot] = fma(gradient, value, products[slot]);
                }
            }
        }
    }

    let mut gradients = Array::<f32>::new(comptime![rank * LINE]);
    for point in 0..line.length {
        let footprint = line.footprint::<G>(locator, point);
        let mut inside = Sequence::<f32>::new();
        #[unroll]
        for corner in 0..corners {
            let slot = corner * LINE + point;
            // An infinite gradient makes NaN of the zeros outside.
            inside.push(select(pixels.is_inside(slot), products[slot], 0.0f32));
        }
        let (_value, by_pixel) = footprint.value_and_slopes(&inside);
        #[unroll]
        for axis in 0..rank {
            let rate = footprint.places.index(axis).rate;
            gradients[axis * LINE + point] = select(rate == 0.0, 0.0, rate * by_pixel[axis]);
        }
    }
    // A loop of its own, so that the one above touches only arrays.
    for point in 0..line.length {
        let mut gradient = Sequence::new();
        #[unroll]
        for axis in 0..rank {
            gradient.push(gradients[axis * LINE + point]);
        }
        write_point::<G>(grad_field, cell.batch, &line.position(point), &gradient);
    }
}
