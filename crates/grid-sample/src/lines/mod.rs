//! The forward pass on a processor, where the channels make no vector.
//!
//! Finding a point's pixels takes longer there than reading them. So a thread finds them for a *line*
//! of consecutive points, in a loop over its own arrays alone, which LLVM runs with a point in each lane.

use conv_core::{
    Result,
    internal::{
        BATCH, CHANNEL, Cell, CellGrid, Cells, Dispatch, Layout, Schedule, Strided, WIDTH, launch,
        moved, saturating_product,
    },
};
use cubecl::prelude::*;

use crate::{
    footprint::{Geometry, Locator},
    points::along,
};

/// The points in a line.
const LINE: usize = 64;
/// The channels that share the work of finding a line's pixels.
const BLOCK: usize = 32;

/// For a geometry whose footprint is unrolled.
pub fn schedule_lines(
    schedule: &mut Schedule,
    geometry: Geometry,
    input: Layout,
    output: Layout,
) -> Result<()> {
    let (channels, points) = (output.shape[CHANNEL], saturating_product(geometry.output_size));
    let cells = CellGrid::new([output.shape[BATCH], channels, 1, 1, points], WIDTH);
    let cells = cells.with_runs(CHANNEL, BLOCK).with_runs(WIDTH, LINE);
    let tensors = [&input, &output, &geometry.points];
    let dispatch = Dispatch::flat(schedule.device, cells.count(), tensors, 0)?;
    // SAFETY: `Operands` found every tensor inside its buffer, a cell stops at the last channel and
    // point, and each tap's index is clamped to the input as an integer.
    schedule.push("sample lines of points", dispatch, move |on| unsafe {
        launch!(sample_line, on;
            cells.arg(),
            geometry.arg(on),
            on.bind(&input),
            on.bind(&output),
            OutputSizeLaunch::new(channels, points, output.shape[3], output.shape[WIDTH]),
            geometry.corners(),
            [input.dtype, geometry.points.dtype],
        );
    });
    Ok(())
}

#[derive(CubeType, CubeLaunch)]
struct OutputSize {
    channels: usize,
    points: usize,
    height: usize,
    width: usize,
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
    let line = Line::read::<E, G>(locator, &*output, size, &cell);
    let pixels = Pixels::find::<E, G>(locator, input, &line, corners);
    for channel in cell.channel..min(cell.channel + BLOCK, size.channels) {
        let volume = input.channel_offset(cell.batch, channel);
        let image = output.channel_offset(cell.batch, channel);
        for point in 0..line.length {
            let mut sum = 0.0f32;
            #[unroll]
            for corner in 0..corners {
                let slot = corner * LINE + point;
                // What is read for a corner outside may be NaN.
                let value = input.element::<f32>(volume + pixels.offsets[slot]);
                sum =
                    fma(pixels.weights[slot], select(pixels.inside[slot] != 0, value, 0.0f32), sum);
            }
            output.write::<f32, Const<1>>(image + line.targets[point], 0usize, Vector::new(sum));
        }
    }
}

#[derive(CubeType)]
struct Line {
    length: usize,
    /// For each axis, the points' coordinates and their own indices in the output.
    coordinates: Array<f32>,
    indices: Array<f32>,
    /// Each point's offset in one channel of the output.
    targets: Array<usize>,
}

#[cube]
impl Line {
    fn read<E: Numeric, G: Numeric>(
        locator: &Locator<G>,
        output: &Strided<E, Const<1>>,
        size: &OutputSize,
        cell: &Cell,
    ) -> Line {
        let (rank, first) = (comptime![locator.points.rank], cell.position[2]);
        let mut line = Line {
            length: min(size.points - first, LINE),
            coordinates: Array::new(comptime![rank * LINE]),
            indices: Array::new(comptime![rank * LINE]),
            targets: Array::new(LINE),
        };
        let mut x = first % size.width;
        let mut y = first / size.width % size.height;
        let mut z = first / size.width / size.height;
        for point in 0..line.length {
            let position = moved(cell, z, y, x).position;
            let coordinates = locator.points.at(cell.batch, &position);
            #[unroll]
            for axis in 0..rank {
                line.coordinates[axis * LINE + point] = coordinates[axis];
                line.indices[axis * LINE + point] = along(&position, axis);
            }
            line.targets[point] = output.spatial_offset(&position);
            x += 1;
            if x == size.width {
                x = 0;
                y += 1;
                if y == size.height {
                    y = 0;
                    z += 1;
                }
            }
        }
        line
    }
}

/// For each corner, what a line's points read there.
#[derive(CubeType)]
struct Pixels {
    offsets: Array<usize>,
    weights: Array<f32>,
    inside: Array<u32>,
}

#[cube]
impl Pixels {
    fn find<E: Numeric, G: Numeric>(
        locator: &Locator<G>,
        input: &Strided<E, Const<1>>,
        line: &Line,
        #[comptime] corners: usize,
    ) -> Pixels {
        let slots = comptime![corners * LINE];
        let mut pixels = Pixels {
            offsets: Array::new(slots),
            weights: Array::new(slots),
            inside: Array::new(slots),
        };
        for point in 0..line.length {
            let mut coordinates = Sequence::new();
            let mut indices = Sequence::new();
            #[unroll]
            for axis in 0..comptime![locator.points.rank] {
                coordinates.push(line.coordinates[axis * LINE + point]);
                indices.push(line.indices[axis * LINE + point]);
            }
            let footprint = locator.around(&coordinates, &indices);
            #[unroll]
            for layer in 0..footprint.layers {
                let corners = footprint.corners(layer);
                #[unroll]
                for index in 0..corners.len() {
                    let corner = corners.index(index);
                    let slot = (layer * corners.len() + index) * LINE + point;
                    pixels.offsets[slot] = input.spatial_offset(&corner.position);
                    pixels.weights[slot] = corner.weight;
                    pixels.inside[slot] = u32::cast_from(corner.inside & footprint.samples);
                }
            }
        }
        pixels
    }
}
