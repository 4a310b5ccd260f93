//! The sums of one strip, in one vector of outputs.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{Lanes, Runs, Segments};
use crate::{
    gemm::families::processor::shared::{
        arrays::{uninitialised, write_lanes},
        lines::run_column,
        strip::{StripLoads, add_products},
    },
    internal::{Strided, WIDTH},
};

/// The size of each group.
#[derive(CubeType, CubeLaunch)]
pub struct Groups {
    taps: usize,
    channels: usize,
    outputs: usize,
    /// The vectors that its outputs make.
    vectors: FastDivmod<usize>,
    #[cube(comptime)]
    pub lanes: Lanes,
}

/// One vector of sums: its outputs, its first channel in the source, and its first weights.
#[derive(CubeType)]
pub struct Panel {
    pub output: usize,
    pub count: usize,
    channel: usize,
    weights: usize,
}

#[cube]
impl Groups {
    fn channels(&self) -> usize {
        self.unless_picture(self.channels)
    }

    /// A picture's channels, as a constant, or else `number`.
    fn unless_picture(&self, number: usize) -> usize {
        let picture = comptime![self.lanes.picture()];
        if comptime![picture.is_some()] {
            comptime![picture.unwrap_or(0)].runtime()
        } else {
            number
        }
    }

    pub fn panel<V: Size>(&self, index: usize, groups: usize) -> Panel {
        if comptime![self.lanes == Lanes::Groups] {
            let (group, count) = (run_column::<V>(index, groups), V::value().runtime());
            Panel { output: group, count, channel: group, weights: index * self.taps }
        } else {
            let runs = comptime![self.lanes.runs()];
            let (group, vector) = self.vectors.div_mod(index);
            let (panel, run, width) = (vector / runs, vector % runs, runs * V::value());
            let (columns, panels) = (self.outputs - panel * width, self.outputs.div_ceil(width));
            Panel {
                output: group * self.outputs + panel * width + run_column::<V>(run, columns),
                count: min(columns, V::value()),
                channel: group * self.channels,
                weights: (group * panels + panel) * self.taps * self.channels * runs + run,
            }
        }
    }
}

/// One run of taps as a strip meets it.
#[derive(CubeType)]
struct Run {
    /// Its first place's coordinate, in a line of the source that is `width` long.
    across: usize,
    width: usize,
    /// Where that place has the panel's first channel.
    offset: usize,
    /// The weights of its first tap and channel, and how far apart those of taps lie.
    weights: usize,
    tap_pitch: usize,
    #[cube(comptime)]
    strip: StripLoads,
}

#[cube]
impl Run {
    fn has(&self, #[comptime] place: usize) -> bool {
        self.across + place < self.width
    }

    /// Away from a line's ends, no place needs a test.
    fn is_inside(&self) -> bool {
        self.has(0usize) & self.has(comptime![self.strip.last_place()])
    }

    /// The weights that lie `shift` vectors after the first channel's.
    fn taps<A: Numeric, V: Size>(
        &self,
        weights: &[Vector<A, V>],
        shift: usize,
    ) -> Sequence<Vector<A, V>> {
        let mut taps = Sequence::<Vector<A, V>>::new();
        #[unroll]
        for tap in 0..comptime![self.strip.together] {
            taps.push(weights[self.weights + tap * self.tap_pitch + shift]);
        }
        taps
    }
}

/// The strip that starts at row `x` of its segment.
#[cube]
#[allow(clippy::too_many_arguments, reason = "a struct in a kernel cannot borrow a buffer")]
pub fn sum_strip<E: Numeric, A: Numeric, V: Size>(
    segments: &Segments,
    groups: &Groups,
    runs: &Runs,
    source: &Strided<E, Const<1>>,
    weights: &[Vector<A, V>],
    x: usize,
    panel: &Panel,
    #[comptime] strip: StripLoads,
) -> Array<Vector<A, V>> {
    let lanes = comptime![groups.lanes];
    let tap_pitch = if comptime![lanes == Lanes::Groups] {
        1usize.runtime()
    } else {
        groups.channels() * comptime![lanes.runs()]
    };
    let mut sums = Array::<Vector<A, V>>::new(strip.rows);
    #[unroll]
    for row in 0..strip.rows {
        sums[row] = Vector::zero();
    }
    for index in 0..runs.count {
        let run = Run {
            across: runs.across[index] + x * strip.row_step,
            width: segments.gather.axes.index(2usize).source,
            offset: runs.offsets[index] + x * strip.row_step * source.stride(WIDTH) + panel.channel,
            weights: panel.weights + runs.taps[index] * tap_pitch,
            tap_pitch,
            strip,
        };
        if comptime![lanes == Lanes::Groups] {
            add_groups::<E, A, V>(&mut sums, &run, source, weights);
        } else {
            add_channels::<E, A, V>(&mut sums, &run, source, weights, groups);
        }
    }
    sums
}

#[cube]
fn add_groups<E: Numeric, A: Numeric, V: Size>(
    sums: &mut Array<Vector<A, V>>,
    run: &Run,
    source: &Strided<E, Const<1>>,
    weights: &[Vector<A, V>],
) {
    let (places, taps) = (comptime![run.strip.products()], run.taps::<A, V>(weights, 0));
    if run.is_inside() {
        #[unroll]
        for index in 0..comptime![places.len()] {
            let (place, products) = comptime![places[index].clone()];
            let value = source.read::<A, V>(run.offset + place * source.stride(WIDTH), 1);
            add_products::<A, V>(sums, value, &taps, products);
        }
    } else {
        #[unroll]
        for index in 0..comptime![places.len()] {
            let (place, products) = comptime![places[index].clone()];
            if run.has(place) {
                let value = source.read::<A, V>(run.offset + place * source.stride(WIDTH), 1);
                add_products::<A, V>(sums, value, &taps, products);
            }
        }
    }
}

/// At a line's ends the places are copied first, with zeros for padding, so that no channel tests them.
#[cube]
fn add_channels<E: Numeric, A: Numeric, V: Size>(
    sums: &mut Array<Vector<A, V>>,
    run: &Run,
    source: &Strided<E, Const<1>>,
    weights: &[Vector<A, V>],
    groups: &Groups,
) {
    let (places, vectors) = comptime![(run.strip.products(), groups.lanes.runs())];
    let (lanes, pitch) = (V::value(), groups.unless_picture(source.stride(WIDTH)));
    if run.is_inside() {
        for channel in 0..groups.channels() {
            let taps = run.taps::<A, V>(weights, channel * vectors);
            #[unroll]
            for index in 0..comptime![places.len()] {
                let (place, products) = comptime![places[index].clone()];
                let value = source.element::<A>(run.offset + place * pitch + channel);
                add_products::<A, V>(sums, Vector::new(value), &taps, products);
            }
        }
    } else {
        let mut copies = uninitialised::<A>(comptime![places.len() * lanes]);
        for first in range_stepped(0, groups.channels(), lanes) {
            let count = min(groups.channels() - first, lanes);
            #[unroll]
            for index in 0..comptime![places.len()] {
                let place = comptime![places[index].0];
                let mut values = Vector::<A, V>::zero();
                if run.has(place) {
                    values =
                        source.read_first::<A, V>(run.offset + place * pitch + first, 1, count);
                }
                write_lanes::<A, V>(&mut copies, comptime![index * lanes], values);
            }
            for lane in 0..count {
                let taps = run.taps::<A, V>(weights, (first + lane) * vectors);
                #[unroll]
                for index in 0..comptime![places.len()] {
                    let value = Vector::new(copies[comptime![index * lanes] + lane]);
                    add_products::<A, V>(sums, value, &taps, comptime![places[index].1.clone()]);
                }
            }
        }
    }
}
