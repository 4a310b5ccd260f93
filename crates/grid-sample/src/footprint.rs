//! From a normalised point to the input pixels around it and their weights, all in f32.

use conv_core::{PaddingMode, SampleArgs};
use cubecl::prelude::*;

/// One spatial axis of the input, with the map from grid coordinates to its pixels.
#[derive(CubeType, CubeLaunch)]
pub struct InputAxis {
    size: usize,
    /// Half the distance in pixels between -1 and 1.
    half_span: f32,
    /// The pixel coordinate of -1, where the first mirror stands.
    low: f32,
    #[cube(comptime)]
    padding_mode: PaddingMode,
}

impl InputAxisLaunch {
    pub fn of(size: usize, args: SampleArgs) -> Self {
        let (padding_mode, align_corners) = args.parts();
        let (span, low) = if align_corners { (size - 1, 0.0) } else { (size, -0.5) };
        Self::new(size, span as f32 / 2.0, low, padding_mode)
    }
}

/// One of the two pixels beside a coordinate, or one of the 2^rank around a point.
#[derive(CubeType)]
pub struct Corner {
    pub offset: usize,
    pub weight: f32,
    pub inside: bool,
}

#[cube]
impl InputAxis {
    /// The pixel coordinate after padding, within a pixel or two of the input, and whether it samples anything.
    fn pixel(&self, coordinate: f32) -> (f32, bool) {
        let last = f32::cast_from(self.size - 1);
        let is_number = !coordinate.is_nan();
        let samples = if comptime![self.padding_mode == PaddingMode::Border] {
            is_number
        } else {
            is_number & (coordinate.abs() <= f32::MAX)
        };
        let coordinate = select(samples, coordinate, 0.0);
        let from_low = if comptime![self.padding_mode == PaddingMode::Reflection] {
            // The mirrored input repeats every 4, and taking off whole periods is exact at any size.
            let distance = (coordinate - (coordinate * 0.25).round() * 4.0 + 1.0).abs();
            min(distance, 4.0 - distance)
        } else {
            coordinate + 1.0
        };
        // Beyond these bounds nothing changes, and the product below could be ∞·0.
        let pixel = clamp(from_low, -4.0, 6.0) * self.half_span + self.low;
        if comptime![self.padding_mode == PaddingMode::Zeros] {
            (clamp(pixel, -2.0, last + 2.0), samples)
        } else {
            (clamp(pixel, 0.0, last), samples)
        }
    }

    /// The pixels before and after a coordinate, on an axis with this stride.
    fn neighbours(&self, coordinate: f32, stride: usize) -> Sequence<Corner> {
        let (pixel, samples) = self.pixel(coordinate);
        let floor = pixel.floor();
        // A pixel below zero wraps around, so one comparison covers both borders.
        let before = usize::cast_from(isize::cast_from(floor));
        let mut pair = Sequence::new();
        #[unroll]
        for side in 0..2usize {
            let weight = if comptime![side == 0] { 1.0 - (pixel - floor) } else { pixel - floor };
            pair.push(Corner {
                offset: (before + side) * stride,
                weight,
                inside: samples & (before + side < self.size),
            });
        }
        pair
    }
}

/// The pixels that a point reads. `axes`, `strides` and `point` are x first.
#[cube]
pub fn footprint(
    axes: &Sequence<InputAxis>,
    strides: &Sequence<usize>,
    point: &Sequence<f32>,
) -> Sequence<Corner> {
    let rank = axes.len();
    let mut sides = Sequence::<Corner>::new();
    #[unroll]
    for axis in 0..rank {
        for side in axes.index(axis).neighbours(point[axis], strides[axis]) {
            sides.push(side);
        }
    }
    let mut corners = Sequence::new();
    #[unroll]
    for corner in 0..comptime![1usize << rank] {
        let mut offset = 0;
        let mut weight = 1.0f32;
        let mut inside = true;
        #[unroll]
        for axis in 0..rank {
            let side = &sides[comptime![2 * axis + (corner >> axis) % 2]];
            offset += side.offset;
            weight *= side.weight;
            inside &= side.inside;
        }
        corners.push(Corner { offset, weight, inside });
    }
    corners
}
