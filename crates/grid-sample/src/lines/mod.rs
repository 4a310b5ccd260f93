//! Sampling on a processor, where the footprint is unrolled.
//!
//! Finding a point's pixels takes longer there than reading a few channels. So a thread finds them for a *line*
//! of consecutive points, in a loop over its own arrays alone, which LLVM runs with a point in each lane.

mod forward;
mod grad_points;

use conv_core::{
    internal::{
        CHANNEL, Cell, Layout, Strided, WIDTH, instructions::keep_order, moved, saturating_product,
    },
    sampling::Footprint,
};
use cubecl::prelude::*;

pub use self::{forward::sample, grad_points::gather_for_points};
use crate::footprint::{Locator, Slab};

/// The points in a line.
pub const LINE: usize = 64;

#[derive(CubeType, CubeLaunch)]
pub struct OutputSize {
    pub channels: usize,
    pub points: usize,
    height: usize,
    width: usize,
}

impl OutputSizeLaunch {
    pub fn of(output: &Layout) -> Self {
        let points = saturating_product(output.spatial());
        Self::new(output.shape[CHANNEL], points, output.shape[3], output.shape[WIDTH])
    }
}

#[derive(CubeType)]
pub struct Line {
    pub length: usize,
    /// For each axis, the points' coordinates, x first, and their positions, depth first.
    coordinates: Array<f32>,
    positions: Array<isize>,
    #[cube(comptime)]
    rank: usize,
}

#[cube]
impl Line {
    /// The line of an image that starts at its point number `first`.
    pub fn read<G: Numeric>(
        locator: &Locator<G>,
        size: &OutputSize,
        image: &Cell,
        first: usize,
    ) -> Line {
        let rank = comptime![locator.points.rank];
        let mut line = Line {
            length: min(size.points - first, LINE),
            coordinates: Array::new(comptime![rank * LINE]),
            positions: Array::new(comptime![3 * LINE]),
            rank,
        };
        let mut x = first % size.width;
        let mut y = first / size.width % size.height;
        let mut z = first / size.width / size.height;
        let mut start = 0usize;
        while start < line.length {
            let end = min(start + size.width - x, line.length);
            for point in start..end {
                let position = moved(image, z, y, x + point - start).position;
                let coordinates = locator.points.at(image.batch, &position);
                #[unroll]
                for axis in 0..rank {
                    line.coordinates[axis * LINE + point] = coordinates[axis];
                }
                #[unroll]
                for axis in 0..3usize {
                    line.positions[axis * LINE + point] = isize::cast_from(position[axis]);
                }
            }
            start = end;
            x = 0;
            y += 1;
            if y == size.height {
                y = 0;
                z += 1;
            }
        }
        line
    }

    pub fn position(&self, point: usize) -> Sequence<usize> {
        let mut position = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            position.push(usize::cast_from(self.positions[axis * LINE + point]));
        }
        position
    }

    pub fn coordinates(&self, point: usize) -> Sequence<f32> {
        let mut coordinates = Sequence::new();
        #[unroll]
        for axis in 0..self.rank {
            coordinates.push(self.coordinates[axis * LINE + point]);
        }
        coordinates
    }

    fn footprint<G: Numeric>(&self, locator: &Locator<G>, point: usize) -> Footprint {
        locator.around(&self.coordinates(point), &self.position(point))
    }

    /// Each point's offset in one channel of a tensor that has the output's shape.
    pub fn offsets_in<E: Numeric, N: Size>(&self, tensor: &Strided<E, N>) -> Array<isize> {
        let mut offsets = Array::new(LINE);
        for point in 0..self.length {
            offsets[point] = short_offset::<E, N>(tensor, &self.position(point));
        }
        offsets
    }
}

/// What a line's points read. Each corner has a *slot* for every point, at `corner * LINE + point`.
#[derive(CubeType)]
pub struct Pixels {
    /// Negative for a pixel outside.
    offsets: Array<isize>,
    pub weights: Array<f32>,
}

#[cube]
impl Pixels {
    /// With a `slab`, the pixels beyond it count as outside.
    pub fn find<E: Numeric, G: Numeric, N: Size>(
        locator: &Locator<G>,
        input: &Strided<E, N>,
        line: &Line,
        slab: ComptimeOption<Slab>,
        #[comptime] corners: usize,
    ) -> Pixels {
        let slots = comptime![corners * LINE];
        let mut pixels = Pixels { offsets: Array::new(slots), weights: Array::new(slots) };
        for point in 0..line.length {
            let footprint = line.footprint::<G>(locator, point);
            #[unroll]
            for layer in 0..footprint.layers {
                let corners = footprint.corners(layer);
                #[unroll]
                for index in 0..corners.len() {
                    let corner = corners.index(index);
                    let slot = (layer * corners.len() + index) * LINE + point;
                    let mut inside = corner.inside & footprint.samples;
                    #[comptime]
                    if let ComptimeOption::Some(slab) = &slab {
                        inside &= slab.holds(corner.position[comptime![3 - line.rank]]);
                    }
                    let offset = short_offset::<E, N>(input, &corner.position);
                    pixels.offsets[slot] = select(inside, offset, -isize::cast_from(1usize));
                    pixels.weights[slot] = corner.weight;
                }
            }
        }
        pixels
    }

    pub fn is_inside(&self, slot: usize) -> bool {
        self.offsets[slot] >= isize::cast_from(0usize)
    }

    pub fn offset(&self, slot: usize) -> usize {
        usize::cast_from(self.offsets[slot])
    }

    /// A slot's run of the channels that start at `volume`, or zeros.
    pub fn read<E: Numeric, R: Size>(
        &self,
        input: &Strided<E, R>,
        volume: usize,
        slot: usize,
    ) -> Vector<f32, R> {
        // On some processors a gather instruction takes five times as long as its single loads.
        keep_order();
        input.read_or::<f32, R>(volume + self.offset(slot), 0, self.is_inside(slot), 0.0f32)
    }
}

/// A spatial offset, in no more bits than the launch's addresses need.
#[cube]
fn short_offset<E: Numeric, N: Size>(tensor: &Strided<E, N>, position: &Sequence<usize>) -> isize {
    let mut offset = isize::cast_from(0usize);
    #[unroll]
    for axis in 0..3usize {
        let stride = tensor.stride(comptime![axis + 2]);
        offset += isize::cast_from(position[axis]) * isize::cast_from(stride);
    }
    offset
}
