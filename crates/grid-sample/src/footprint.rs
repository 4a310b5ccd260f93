//! From an output position to the input pixels that it reads. Every sampling kernel starts here.

use conv_core::{
    SampleArgs, SampleMode,
    internal::{Bindings, CHANNEL, Layout, Strided, saturating_product},
};
use cubecl::prelude::*;

use crate::{
    axis::{InputAxis, InputAxisLaunch, Place, Rule, Tap},
    points::{LatticeLaunch, Points, PointsLaunch, Source, along},
};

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
        is_unrolled(self.rule(), self.rank)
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

/// The 64 corners of a tricubic point would not fit in registers, so its layers stay a loop.
fn is_unrolled(rule: Rule, rank: usize) -> bool {
    rank == 2 || rule.mode != SampleMode::Cubic
}

/// A [`Geometry`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Locator<G: Numeric> {
    pub points: Points<G>,
    axes: Sequence<InputAxis>,
    #[cube(comptime)]
    rule: Rule,
}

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
        let (rank, taps) = comptime![(self.points.rank, self.rule.taps())];
        let mut places = Sequence::<Place>::new();
        let mut samples = true;
        #[unroll]
        for axis in 0..rank {
            let place = self.axes.index(axis).place(point[axis], along(position, axis));
            samples &= place.samples;
            places.push(place);
        }
        let mut columns = Sequence::new();
        let mut rows = Sequence::new();
        #[unroll]
        for tap in 0..taps {
            columns.push(places.index(0usize).tap(tap));
            rows.push(places.index(1usize).tap(tap));
        }
        let layers = comptime![if rank == 3 { taps } else { 1 }];
        let unrolled = comptime![is_unrolled(self.rule, rank)];
        Footprint { samples, places, columns, rows, layers, unrolled }
    }
}

#[cube]
impl Footprint {
    pub fn depth(&self, layer: usize) -> Tap {
        let rank = self.places.len();
        if comptime![rank == 3] {
            self.places.index(2usize).tap(layer)
        } else {
            Tap { index: 0, inside: true, weight: 1.0, slope: 0.0 }
        }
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
