//! Reading a tile of an image into its points.

use cubecl::prelude::*;

use super::{
    matrices::Role,
    outliers::{Peaks, magnitude},
    tiling::Tiles,
    transform::{Points, apply, transform_axes},
};
use crate::{
    gemm::{
        coordinates::Row,
        families::processor::shared::lines::{lane_offsets, run_column},
    },
    internal::{Bindings, CHANNEL, Layout, Strided, WIDTH, instructions::prefetch},
};

#[derive(CubeType, CubeLaunch)]
pub struct Image<E: Numeric> {
    pub tensor: Strided<E, Const<1>>,
    /// Whether a group's channels are neighbours, and fill a vector.
    #[cube(comptime)]
    has_vectors: bool,
}

impl<E: Numeric> ImageLaunch<E> {
    /// For an image with so many `channels` in a group.
    pub fn of(on: &Bindings, layout: &Layout, channels: usize, lanes: usize) -> Self {
        Self::new(on.bind(layout), layout.strides[CHANNEL] == 1 && channels >= lanes)
    }
}

/// A box of an image's positions, which may leave it, and some vectors of a group's channels.
#[derive(CubeType)]
struct Region {
    /// Of the group's first channel at the image's first position.
    offset: usize,
    channels: usize,
    first_vector: usize,
    origin: Sequence<usize>,
    extents: Sequence<usize>,
    /// Where the box's peaks go: the first, and from one line and one plane to the next.
    first_peak: usize,
    line_peaks: usize,
    plane_peaks: usize,
}

#[cube]
impl<E: Numeric> Image<E> {
    /// One vector of a group's `channels`, whose first lies at `offset`.
    pub fn vector<V: Size>(&self, offset: usize, vector: usize, channels: usize) -> Vector<f32, V> {
        let first = run_column::<V>(vector, channels);
        if comptime![self.has_vectors] {
            self.tensor.read::<f32, V>(offset + first, 1)
        } else {
            let stride = self.tensor.stride(CHANNEL);
            let offsets = lane_offsets::<V>(offset + first * stride, stride, channels - first);
            let mut values = Vector::<f32, V>::empty();
            #[unroll]
            for lane in 0..V::value() {
                values.insert(lane, self.tensor.element::<f32>(offsets[lane]));
            }
            values
        }
    }

    /// Transforms the source of a tile, chunk after chunk along K, and notes each input's peak.
    pub fn transform_source<V: Size>(
        &self,
        tiles: &Tiles,
        corner: &Row,
        group: usize,
        to: &Points,
        buffer: &mut [Vector<f32, V>],
        peaks: &mut Peaks<V>,
    ) {
        for chunk in 0..tiles.chunks() {
            let taps = tiles.first_taps(chunk);
            let mut origin = Sequence::<usize>::new();
            let mut extents = Sequence::<usize>::new();
            #[unroll]
            for axis in 0..3usize {
                origin.push(
                    tiles.origin(corner, axis) + taps[axis] * tiles.axes.index(axis).dilation,
                );
                extents.push(tiles.axes.index(axis).source);
            }
            let region = Region {
                offset: self.tensor.channel_offset(corner.batch, group * tiles.channels),
                channels: tiles.channels,
                first_vector: 0,
                origin,
                extents,
                first_peak: tiles.input(&taps),
                line_peaks: tiles.axes.index(2usize).span,
                plane_peaks: tiles.axes.index(1usize).span * tiles.axes.index(2usize).span,
            };
            let points = Points {
                first: to.first + chunk * tiles.vectors,
                pitch: to.pitch,
                vectors: tiles.vectors,
            };
            self.load_lines::<V>(tiles, &region, &points, buffer, peaks, Role::Source);
        }
        transform_axes::<V>(buffer, to, comptime![tiles.transforms], Role::Source, 2usize);
    }

    /// The same for the gradient of its outputs. `columns` are a group, and a first vector in that.
    pub fn transform_gradient<V: Size>(
        &self,
        tiles: &Tiles,
        corner: &Row,
        columns: (usize, usize),
        to: &Points,
        buffer: &mut [Vector<f32, V>],
        peaks: &mut Peaks<V>,
    ) {
        let (group, first_vector) = columns;
        let size = comptime![tiles.transforms.tile()];
        let mut origin = Sequence::<usize>::new();
        let mut extents = Sequence::<usize>::new();
        #[unroll]
        for axis in 0..3usize {
            origin.push(corner.position[axis]);
            extents.push(tiles.axes.index(axis).output);
        }
        let region = Region {
            offset: self.tensor.channel_offset(corner.batch, group * tiles.columns),
            channels: tiles.columns,
            first_vector,
            origin,
            extents,
            first_peak: 0,
            line_peaks: comptime![size[2]].runtime(),
            plane_peaks: comptime![size[1] * size[2]].runtime(),
        };
        self.load_lines::<V>(tiles, &region, to, buffer, peaks, Role::OutputGradient);
        transform_axes::<V>(buffer, to, comptime![tiles.transforms], Role::OutputGradient, 2usize);
    }

    /// Loads each line of a region, with zeros outside the image, and transforms it along the width.
    fn load_lines<V: Size>(
        &self,
        tiles: &Tiles,
        region: &Region,
        to: &Points,
        buffer: &mut [Vector<f32, V>],
        peaks: &mut Peaks<V>,
        #[comptime] role: Role,
    ) {
        let transforms = comptime![tiles.transforms];
        let matrices = comptime![transforms.matrices(role)];
        let (depth, height, width) =
            comptime![(matrices[0].columns(), matrices[1].columns(), matrices[2].columns())];
        let advance = comptime![transforms.tile()[2]];
        let step = tiles.axes.index(2usize).dilation;
        for line in 0..comptime![depth * height].runtime() {
            let (z, y) = (line / height, line % height);
            let mut position = Sequence::<usize>::new();
            position.push(region.origin[0] + z * tiles.axes.index(0usize).dilation);
            position.push(region.origin[1] + y * tiles.axes.index(1usize).dilation);
            position.push(region.origin[2]);
            let is_inside = (position[0] < region.extents[0]) & (position[1] < region.extents[1]);
            let length = select(is_inside, region.extents[2], 0);
            let offset = region.offset + self.tensor.spatial_offset(&position);
            let point = z * comptime![transforms.point_stride(0)]
                + y * comptime![transforms.point_stride(1)];

            let mut largest = Array::<Vector<u32, V>>::new(width);
            #[unroll]
            for x in 0..width {
                largest[x] = Vector::zero();
            }
            for vector in 0..to.vectors {
                let mut values = Sequence::<Vector<f32, V>>::new();
                #[unroll]
                for x in 0..width {
                    let mut value = Vector::<f32, V>::zero();
                    if position[2] + x * step < length {
                        let at = offset + x * step * self.tensor.stride(WIDTH);
                        value = self.vector::<V>(at, region.first_vector + vector, region.channels);
                    }
                    // What the next tile along the width adds to this one.
                    if comptime![self.has_vectors && x < advance] {
                        let ahead = (x + width) * step * self.tensor.stride(WIDTH);
                        let channel = (region.first_vector + vector) * V::value();
                        prefetch::<Vector<E, Const<1>>>(
                            self.tensor.vectors(),
                            offset + ahead + channel,
                        );
                    }
                    largest[x] = max(largest[x], magnitude::<V>(value));
                    values.push(value);
                }
                let results = apply::<V>(&values, comptime![matrices[2]]);
                #[unroll]
                for x in 0..comptime![matrices[2].rows()] {
                    buffer[to.first + (point + x) * to.pitch + vector] = results[x];
                }
            }
            let first_peak = region.first_peak + z * region.plane_peaks + y * region.line_peaks;
            #[unroll]
            for x in 0..width {
                peaks.values[first_peak + x] = largest[x];
            }
        }
    }
}
