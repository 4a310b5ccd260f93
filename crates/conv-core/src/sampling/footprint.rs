//! The pixels around a point, and what they give there.

use cubecl::prelude::*;

use super::{Place, Tap};
use crate::internal::{CHANNEL, Strided};

/// The pixels around one point, as layers along the depth. A flat image has one layer.
#[derive(CubeType)]
pub struct Footprint {
    /// False for a point that reads nothing: its value and its gradients are 0.
    pub samples: bool,
    pub places: Sequence<Place>,
    pub columns: Sequence<Tap>,
    pub rows: Sequence<Tap>,
    #[cube(comptime)]
    pub layers: usize,
    #[cube(comptime)]
    pub unrolled: bool,
}

/// One pixel of a footprint. Its position can be read even if it stands for one outside.
#[derive(CubeType)]
pub struct Corner {
    pub position: Sequence<usize>,
    pub inside: bool,
    pub weight: f32,
}

#[cube]
impl Footprint {
    /// From a point's place on each axis, the last first.
    pub fn around(places: Sequence<Place>) -> Footprint {
        let (rank, width) = (places.len(), places.index(0usize));
        let (taps, unrolled) = comptime![(width.rule.taps(), width.rule.is_unrolled(rank))];
        let mut samples = true;
        #[unroll]
        for axis in 0..rank {
            samples &= places.index(axis).samples;
        }
        let (mut columns, mut rows) = (Sequence::new(), Sequence::new());
        #[unroll]
        for tap in 0..taps {
            columns.push(width.tap(tap));
            if comptime![rank > 1] {
                rows.push(places.index(1usize).tap(tap));
            }
        }
        if comptime![rank == 1] {
            rows.push(only_tap());
        }
        let layers = comptime![if rank == 3 { taps } else { 1 }];
        Footprint { samples, places, columns, rows, layers, unrolled }
    }

    pub fn depth(&self, layer: usize) -> Tap {
        let rank = self.places.len();
        if comptime![rank == 3] { self.places.index(2usize).tap(layer) } else { only_tap() }
    }

    /// The pixels of one layer.
    pub fn corners(&self, layer: usize) -> Sequence<Corner> {
        let depth = self.depth(layer);
        let mut corners = Sequence::new();
        #[unroll]
        for row in 0..self.rows.len() {
            #[unroll]
            for column in 0..self.columns.len() {
                corners.push(Corner::at(&depth, self.rows.index(row), self.columns.index(column)));
            }
        }
        corners
    }

    /// Those of every layer, in order.
    pub fn all_corners(&self) -> Sequence<Corner> {
        let mut corners = Sequence::new();
        #[unroll]
        for layer in 0..self.layers {
            for corner in self.corners(layer) {
                corners.push(corner);
            }
        }
        corners
    }

    /// The run of channels that starts at `volume`, at this point.
    pub fn interpolate<E: Numeric, N: Size, R: Size>(
        &self,
        input: &Strided<E, N>,
        volume: usize,
    ) -> Vector<f32, R> {
        let zero = Vector::<f32, R>::zero();
        let mut sum = zero;
        #[unroll(self.unrolled)]
        for layer in 0..self.layers {
            for corner in self.corners(layer) {
                sum = fma(Vector::new(corner.weight), corner.read::<E, N, R>(input, volume), sum);
            }
        }
        select(self.samples, sum, zero)
    }

    /// Interpolates a value for each corner, and gives the derivative by each pixel coordinate too, x first.
    pub fn value_and_slopes(&self, corners: &Sequence<f32>) -> (f32, Sequence<f32>) {
        let (rows, columns) = (self.rows.len(), self.columns.len());
        let mut total = 0.0f32;
        let mut by_x = 0.0f32;
        let mut by_y = 0.0f32;
        let mut by_z = 0.0f32;
        #[unroll]
        for layer in 0..self.layers {
            let z = self.depth(layer);
            #[unroll]
            for row in 0..rows {
                let y = self.rows.index(row);
                let mut value = 0.0f32;
                let mut slope = 0.0f32;
                #[unroll]
                for column in 0..columns {
                    let x = self.columns.index(column);
                    let corner = corners[comptime![(layer * rows + row) * columns + column]];
                    value = fma(x.weight, corner, value);
                    slope = fma(x.slope, corner, slope);
                }
                total = fma(z.weight * y.weight, value, total);
                by_x = fma(z.weight * y.weight, slope, by_x);
                by_y = fma(z.weight * y.slope, value, by_y);
                by_z = fma(z.slope * y.weight, value, by_z);
            }
        }
        let mut slopes = Sequence::new();
        slopes.push(by_x);
        slopes.push(by_y);
        slopes.push(by_z);
        (total, slopes)
    }
}

/// Of an axis that the input lacks.
#[cube]
fn only_tap() -> Tap {
    Tap { index: 0, inside: true, weight: 1.0, slope: 0.0 }
}

#[cube]
impl Corner {
    pub fn at(z: &Tap, y: &Tap, x: &Tap) -> Corner {
        let mut position = Sequence::new();
        position.push(z.index);
        position.push(y.index);
        position.push(x.index);
        let weight = z.weight * y.weight * x.weight;
        Corner { position, inside: z.inside & y.inside & x.inside, weight }
    }

    /// The run of channels here, or zeros for a corner outside: what was read for it may be NaN.
    pub fn read<E: Numeric, N: Size, R: Size>(
        &self,
        input: &Strided<E, N>,
        volume: usize,
    ) -> Vector<f32, R> {
        let offset = volume + input.spatial_offset(&self.position);
        select(self.inside, input.read::<f32, R>(offset, input.stride(CHANNEL)), Vector::zero())
    }
}
