//! Each resized axis as a banded matrix in workspace: for every row, its first column and its weights.
//!
//! A row is a coordinate of the tensor that is written, and a column one of the tensor that is read.
//! The gradient has the transposed matrix, so the same kernels gather it.

use conv_core::{
    Result,
    internal::{Bindings, Layout, Schedule, WIDTH, expect_within},
    tensor::Element,
};
use cubecl::prelude::*;

use super::args::{Filter, ResizedAxis};

/// Positions are worked out in signed 32-bit words.
const LONGEST_AXIS: u64 = 1 << 30;

/// Where one axis's matrix lies. Weights go by tap and then by row, so neighbouring rows are neighbours.
#[derive(Clone, Copy, Debug, Default, CubeType, CubeLaunch)]
pub struct Band {
    pub rows: usize,
    pub taps: usize,
    pub first_start: usize,
    pub first_weight: usize,
}

impl Band {
    pub fn arg(&self) -> BandLaunch {
        BandLaunch::new(self.rows, self.taps, self.first_start, self.first_weight)
    }
}

/// The matrices of a call, by the axis of a [`Layout`]. An axis that stays as it is has no taps.
#[derive(Clone, Copy, Debug)]
pub struct Tables {
    pub bands: [Band; 5],
    pub starts: Layout,
    pub weights: Layout,
}

impl Tables {
    /// Takes the workspace for them.
    pub fn new(
        schedule: &mut Schedule,
        axes: [Option<ResizedAxis>; 3],
        filter: Filter,
    ) -> Result<Self> {
        let (mut bands, mut starts, mut weights) = ([Band::default(); 5], 0, 0usize);
        for (band, axis) in bands[2..].iter_mut().zip(axes) {
            let Some(axis) = axis else { continue };
            expect_within("elements on a resized axis", axis.input.max(axis.output), LONGEST_AXIS)?;
            let (rows, taps) =
                (if filter.transposed { axis.input } else { axis.output }, axis.taps(filter));
            *band = Band { rows, taps, first_start: starts, first_weight: weights };
            (starts, weights) = (starts + rows, weights.saturating_add(rows.saturating_mul(taps)));
        }
        let starts = schedule.workspace(Layout::row(starts, u32::TYPE))?;
        Ok(Self { bands, starts, weights: schedule.workspace(Layout::row(weights, f32::TYPE))? })
    }

    /// For a kernel that resizes these axes, and whose runs lie along `lane_axis`.
    pub fn arg(&self, on: &Bindings, resizes: [bool; 5], lane_axis: usize) -> BandsLaunch {
        BandsLaunch::new(
            on.buffer(&self.starts, self.starts.index_bound()),
            on.buffer(&self.weights, self.weights.index_bound()),
            self.bands[2..].iter().map(Band::arg).collect(),
            resizes,
            lane_axis == WIDTH && resizes[WIDTH],
        )
    }
}

/// [`Tables`] as one kernel reads them. An axis that it leaves alone acts as the identity matrix.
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
