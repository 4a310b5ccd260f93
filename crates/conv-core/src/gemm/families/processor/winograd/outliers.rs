//! Finding the tiles that a transform would spoil.
//!
//! A transform mixes all of a tile's inputs, so each result has a rounding error in proportion to
//! the largest of them, even if it reads none of that size. Magnitudes here are the bits of an f32
//! without its sign. They order as the values do, with NaN last, and adding them multiplies.

use cubecl::prelude::*;

use super::tiling::Tiles;
use crate::gemm::{
    coordinates::{Row, place_in},
    families::processor::shared::arrays::uninitialised,
};

/// What a factor of 2 adds to a magnitude.
const DOUBLING: u32 = 1 << 23;
pub const INFINITE: u32 = f32::INFINITY.to_bits();
/// Each output must read an input that is at least a sixteenth of its tile's largest.
const INPUT_RANGE: u32 = 4 * DOUBLING;
/// Each tap's gradient must have a term that is at least 1/64 of what its tile could give.
const PRODUCT_RANGE: u32 = 6 * DOUBLING;
/// Gradients vary far more than inputs do, and are often zero.
const GRADIENT_RANGE: u32 = 14 * DOUBLING;

#[cube]
pub fn magnitude<V: Size>(values: Vector<f32, V>) -> Vector<u32, V> {
    Vector::<u32, V>::reinterpret(values) & Vector::new(0x7fff_ffffu32)
}

#[cube]
pub fn largest_lane<V: Size>(magnitudes: Vector<u32, V>) -> u32 {
    let mut largest = magnitudes.extract(0usize);
    #[unroll]
    for lane in 1..V::value() {
        largest = max(largest, magnitudes.extract(lane));
    }
    largest
}

/// For each position of a tile, the largest magnitudes among its channels.
#[derive(CubeType)]
pub struct Peaks<V: Size> {
    pub values: Array<Vector<u32, V>>,
}

#[cube]
impl<V: Size> Peaks<V> {
    pub fn new(#[comptime] capacity: usize) -> Self {
        Peaks::<V> { values: uninitialised::<Vector<u32, V>>(capacity) }
    }

    fn at(&self, position: usize) -> u32 {
        largest_lane::<V>(self.values[position])
    }

    fn largest(&self, positions: usize) -> u32 {
        let mut largest = Vector::<u32, V>::zero();
        for position in 0..positions {
            largest = max(largest, self.values[position]);
        }
        largest_lane::<V>(largest)
    }

    /// Whether some output reads only inputs that are far smaller than the tile's largest.
    pub fn spoil_an_output(&self, tiles: &Tiles, corner: &Row) -> bool {
        let least = max(self.largest(tiles.inputs()), INPUT_RANGE) - INPUT_RANGE;
        let (size, taps) = (comptime![tiles.transforms.tile()], tiles.taps());
        // The middle tap is the least likely to lie in the padding, and nearly always settles it.
        let middle = tiles.input(&tiles.tap(taps / 2));
        let mut is_spoiled = false;
        for output in 0..comptime![tiles.transforms.outputs()].runtime() {
            let place = place_in(output, size);
            let first = tiles.input(&place);
            if self.at(first + middle) < least {
                let mut peak = 0u32;
                if tiles.exists(&tiles.output(corner, &place)) {
                    for tap in 0..taps {
                        peak = max(peak, self.at(first + tiles.input(&tiles.tap(tap))));
                    }
                    is_spoiled |= peak < least;
                }
            }
        }
        is_spoiled
    }

    /// Whether these inputs or their outputs' `gradients` have an outlier or are not finite, or some
    /// tap has only products that are far smaller than that of their largest.
    pub fn spoil_a_tap(&self, gradients: &Peaks<V>, tiles: &Tiles, corner: &Row) -> bool {
        let (size, outputs) = comptime![(tiles.transforms.tile(), tiles.transforms.outputs())];
        let (input, gradient) = (self.largest(tiles.inputs()), gradients.largest(outputs));
        let least = select(
            min(input, gradient) == 0,
            0,
            max(input + gradient, PRODUCT_RANGE) - PRODUCT_RANGE,
        );
        let mut is_spoiled =
            (max(input, gradient) >= INFINITE) | self.spoil_an_output(tiles, corner);
        for output in 0..outputs.runtime() {
            let peak = gradients.at(output);
            is_spoiled |= (peak > 0) & (peak + GRADIENT_RANGE < gradient);
        }
        for z in 0..tiles.axes.index(0usize).kernel {
            for y in 0..tiles.axes.index(1usize).kernel {
                let line = (z * tiles.axes.index(1usize).span + y) * tiles.axes.index(2usize).span;
                for tap in line..line + tiles.axes.index(2usize).kernel {
                    let mut output = 0usize;
                    while output < outputs {
                        let peak = self.at(tap + tiles.input(&place_in(output, size)));
                        if peak + gradients.at(output) >= least {
                            break;
                        }
                        output += 1;
                    }
                    is_spoiled |= output == outputs;
                }
            }
        }
        is_spoiled
    }
}
