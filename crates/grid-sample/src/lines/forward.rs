//! The forward pass, a line at a time.

use conv_core::{
    Result,
    internal::{
        BATCH, CHANNEL, CellGrid, Cells, Dispatch, Layout, Schedule, Strided, WIDTH, launch,
        saturating_product,
    },
};
use cubecl::prelude::*;

use super::{LINE, Line, OutputSize, OutputSizeLaunch, Pixels};
use crate::footprint::{Geometry, Locator};

/// The channels that share the work of finding a line's pixels.
const BLOCK: usize = 32;

/// For a geometry whose footprint is unrolled.
pub fn sample(
    schedule: &mut Schedule,
    geometry: Geometry,
    input: Layout,
    output: Layout,
) -> Result<()> {
    let (channels, points) = (output.shape[CHANNEL], saturating_product(geometry.output_size));
    let cells = CellGrid::new([output.shape[BATCH], channels, 1, 1, points], WIDTH);
    let cells = cells.with_runs(CHANNEL, BLOCK).with_runs(WIDTH, LINE);
    let tensors = [&input, &output, &geometry.points];
    let dispatch =
        Dispatch::flat(schedule.device, cells.count(), tensors, points)?.with_short_offsets();
    // SAFETY: `Operands` found every tensor inside its buffer, a cell stops at the last channel and
    // point, and each tap's index is clamped to the input as an integer.
    schedule.push("sample lines of points", dispatch, move |on| unsafe {
        launch!(sample_line, on;
            cells.arg(),
            geometry.arg(on),
            on.bind(&input),
            on.bind(&output),
            OutputSizeLaunch::of(&output),
            geometry.corners(),
            [input.dtype, geometry.points.dtype],
        );
    });
    Ok(())
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn sample_line<E: Numeric, G: Numeric>(
    cells: &Cells,
    locator: &Locator<G>,
    input: &Strided<E, Const<1>>,
    output: &mut Strided<E, Const<1>>,
    size: &OutputSize,
    #[comptime] corners: usize,
    #[define(E, G)] _types: [ElemType; 2],
) {
    let cell = cells.claim();
    let line = Line::read::<G>(locator, size, &cell, cell.position[2]);
    let targets = line.offsets_in::<E, Const<1>>(&*output);
    let pixels =
        Pixels::find::<E, G, Const<1>>(locator, input, &line, ComptimeOption::new_None(), corners);
    for channel in cell.channel..min(cell.channel + BLOCK, size.channels) {
        let volume = input.channel_offset(cell.batch, channel);
        let image = output.channel_offset(cell.batch, channel);
        for point in 0..line.length {
            let mut sum = 0.0f32;
            #[unroll]
            for corner in 0..corners {
                let slot = corner * LINE + point;
                let value = pixels.read::<E, Const<1>>(input, volume, slot).extract(0usize);
                sum = fma(pixels.weights[slot], value, sum);
            }
            output.write::<f32, Const<1>>(
                image + usize::cast_from(targets[point]),
                0usize,
                Vector::new(sum),
            );
        }
    }
}
