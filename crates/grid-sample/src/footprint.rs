//! From an output position to the input pixels that it reads. Every sampling kernel starts here.

use conv_core::{
    SampleArgs,
    internal::{Bindings, Layout, saturating_product},
    sampling::{Footprint, InputAxis, InputAxisLaunch, Place, Rule},
};
use cubecl::prelude::*;

use crate::points::{LatticeLaunch, Points, PointsLaunch, Source, along};

/// All that decides which pixels each output position reads.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub args: SampleArgs,
    pub source: Source,
    pub rank: usize,
    pub points: Layout,
    pub input_size: [usize; 3],
    pub output_size: [usize; 3],
}

impl Geometry {
    pub fn rule(&self) -> Rule {
        Rule::new(self.args, self.source == Source::Flow)
    }

    /// The pixels that one image's points read, with repeats.
    pub fn reads(&self) -> usize {
        saturating_product(self.output_size).saturating_mul(self.corners())
    }

    /// The pixels that one point reads.
    pub fn corners(&self) -> usize {
        self.rule().taps().pow(self.rank as u32)
    }

    pub fn is_unrolled(&self) -> bool {
        self.rule().is_unrolled(self.rank)
    }

    /// The loop iterations that one channel of one point takes.
    pub fn iterations(&self) -> usize {
        if self.is_unrolled() { 1 } else { self.rule().taps() + 2 }
    }

    pub fn arg<G: Numeric>(&self, on: &Bindings) -> LocatorLaunch<G> {
        let (_, _, align_corners) = self.args.parts();
        let lattice = (self.source == Source::Theta)
            .then(|| LatticeLaunch::of(self.output_size, self.rank, align_corners));
        let x_first = self.input_size.into_iter().rev().take(self.rank);
        LocatorLaunch::new(
            PointsLaunch::new(on.bind(&self.points), lattice.into(), self.rank),
            x_first.map(|size| InputAxisLaunch::of(size, align_corners, self.rule())).collect(),
            self.rule(),
        )
    }
}

/// A [`Geometry`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Locator<G: Numeric> {
    pub points: Points<G>,
    axes: Sequence<InputAxis>,
    #[cube(comptime)]
    rule: Rule,
}

/// A range of the input's slowest axis.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Slab {
    pub first: usize,
    pub thickness: usize,
}

#[cube]
impl Slab {
    pub fn holds(&self, index: usize) -> bool {
        // An index before the first wraps around.
        index - self.first < self.thickness
    }
}

#[cube]
impl<G: Numeric> Locator<G> {
    /// Whether a point with these coordinates, at this position of the output, may read a slab.
    pub fn reaches(&self, slab: &Slab, point: &Sequence<f32>, position: &Sequence<usize>) -> bool {
        let (axis, taps) = comptime![(self.points.rank - 1, self.rule.taps())];
        let place = self.axes.index(axis).place(point[axis], along(position, axis));
        let mut reaches = false;
        #[unroll]
        for tap in 0..taps {
            reaches |= slab.holds(place.tap(tap).index);
        }
        reaches
    }

    pub fn footprint(&self, batch: usize, position: &Sequence<usize>) -> Footprint {
        self.around(&self.points.at(batch, position), position)
    }

    /// The footprint of a point with these coordinates, at this position of the output.
    pub fn around(&self, point: &Sequence<f32>, position: &Sequence<usize>) -> Footprint {
        let mut places = Sequence::<Place>::new();
        #[unroll]
        for axis in 0..self.points.rank {
            places.push(self.axes.index(axis).place(point[axis], along(position, axis)));
        }
        Footprint::around(places)
    }
}
