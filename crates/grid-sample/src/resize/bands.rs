//! Each resized axis as a banded matrix in workspace: for every row, its first column and its weights.
//!
//! A row is a coordinate of the tensor that is written, and a column one of the tensor that is read.
//! The gradient has the transposed matrix, so the same kernels gather it.

use conv_core::internal::{Bindings, Layout, WIDTH};
use cubecl::prelude::*;

/// Where some rows of an axis's matrix lie. Weights go by tap and then by row, so neighbouring rows are neighbours.
#[derive(Clone, Copy, Debug, Default, CubeType, CubeLaunch)]
pub struct Band {
    pub first_row: usize,
    pub rows: usize,
    pub taps: usize,
    pub first_start: usize,
    pub first_weight: usize,
}

impl Band {
    pub fn arg(&self) -> BandLaunch {
        BandLaunch::new(self.first_row, self.rows, self.taps, self.first_start, self.first_weight)
    }
}

/// The matrices that one launch applies, by the axis of a [`Layout`]. An axis that it leaves alone has no taps.
#[derive(Clone, Copy, Debug)]
pub struct Pass(pub [Band; 5]);

impl Pass {
    pub fn resizes(&self) -> [bool; 5] {
        self.0.map(|band| band.taps > 0)
    }

    /// The part of a tensor that these rows write.
    pub fn rows_of(&self, target: Layout) -> Layout {
        let bands = self.0.iter().enumerate().filter(|(_, band)| band.taps > 0);
        bands.fold(target, |part, (axis, band)| {
            part.narrow(axis, &(band.first_row..band.first_row + band.rows))
        })
    }

    /// For a kernel whose runs lie along `lane_axis`.
    pub fn arg(
        &self,
        on: &Bindings,
        [starts, weights]: [&Layout; 2],
        lane_axis: usize,
    ) -> BandsLaunch {
        BandsLaunch::new(
            on.buffer(starts, starts.index_bound()),
            on.buffer(weights, weights.index_bound()),
            self.0[2..].iter().map(Band::arg).collect(),
            self.resizes(),
            lane_axis == WIDTH && self.resizes()[WIDTH],
        )
    }
}

/// A [`Pass`] on the device. An axis that it leaves alone acts as the identity matrix.
#[derive(CubeType, CubeLaunch)]
pub struct Bands {
    starts: Box<[u32]>,
    weights: Box<[f32]>,
    spatial: Sequence<Band>,
    #[cube(comptime)]
    pub resizes: [bool; 5],
    /// Whether runs lie along a resized width, so that each lane has a row of its own.
    #[cube(comptime)]
    pub gathers: bool,
}

#[cube]
impl Bands {
    pub fn taps(&self, #[comptime] axis: usize) -> usize {
        if comptime![self.resizes[axis]] {
            self.spatial.index(comptime![axis - 2]).taps
        } else {
            1usize.runtime()
        }
    }

    /// A row's first column. All its taps lie within the axis.
    pub fn start(&self, #[comptime] axis: usize, row: usize) -> usize {
        if comptime![self.resizes[axis]] {
            self.starts[self.spatial.index(comptime![axis - 2]).first_start + row] as usize
        } else {
            row
        }
    }

    /// One tap's weight for each lane of the run at `row`.
    pub fn weights<R: Size>(
        &self,
        #[comptime] axis: usize,
        row: usize,
        tap: usize,
    ) -> Vector<f32, R> {
        let mut weights = Vector::<f32, R>::new(1.0);
        if comptime![self.resizes[axis]] {
            let band = self.spatial.index(comptime![axis - 2]);
            let index = band.first_weight + tap * band.rows + row;
            if comptime![self.gathers && axis == WIDTH] {
                #[unroll]
                for lane in 0..R::value() {
                    weights.insert(lane, self.weights[index + lane]);
                }
            } else {
                weights = Vector::new(self.weights[index]);
            }
        }
        weights
    }
}
