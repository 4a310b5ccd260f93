//! `target[p] = Σ Π weight(axis, p, tap) · source[start(p) + tap]`, over the axes of one pass
//!
//! A unit writes a *strip* of runs along one axis. With few taps, it filters each *line* of the source
//! across the other axes once, and slides a window of such lines along the strip. With many it loops
//! over them. The kernel is bound by memory, except where lanes gather along a width that shrinks.
//! A strip may also lie along the runs' own axis, if that is not resized.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use conv_core::internal::{Offsets, RunCells, Strided, WIDTH};
use cubecl::prelude::*;

use super::bands::Bands;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blueprint {
    pub strip_axis: usize,
    /// The taps of each axis, where they are few.
    pub unrolled: Option<[usize; 5]>,
}

impl Blueprint {
    fn taps(&self, axis: usize) -> usize {
        self.unrolled.map_or(1, |taps| taps[axis])
    }

    /// The taps that make a line: those of every axis but the strip's.
    fn line_taps(&self, axis: usize) -> usize {
        if axis == self.strip_axis { 1 } else { self.taps(axis) }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Strips {
    /// Along the strip's axis they count strips.
    cells: RunCells,
    length: usize,
    rows: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn resize_strips<S: Numeric, T: Numeric, R: Size, Load: Size, Store: Size>(
    strips: &Strips,
    bands: &Bands,
    source: &Strided<S, Load>,
    target: &mut Strided<T, Store>,
    #[comptime] blueprint: Blueprint,
    #[define(S, T)] _types: [ElemType; 2],
) {
    let (along, taps) = comptime![(blueprint.strip_axis, blueprint.taps(blueprint.strip_axis))];
    let cell = strips.cells.claim();
    let first = cell[along] * strips.length;
    let place = moved(&cell, along, 0);
    let reader = Reader::<R>::new(bands, &source.offsets, &strips.cells, &place, blueprint);
    let (offset, step) = (target.offsets.at(&place), strips.cells.target_step(&target.offsets));

    let mut window = Array::<Vector<f32, R>>::new(taps);
    #[unroll]
    for tap in 0..taps {
        window[tap] = Vector::zero();
    }
    let mut next_line = 0usize;
    let run = R::value();
    let pace = comptime![if along == strips.cells.axis { run } else { 1 }];
    for row in range_stepped(first, min(first + strips.length * pace, strips.rows), pace) {
        // A last run that would overhang overlaps the one before it.
        let row = if comptime![pace > 1] { min(row, strips.rows - pace) } else { row };
        let start = bands.start(along, row);
        let mut sum = Vector::<f32, R>::zero();
        if comptime![blueprint.unrolled.is_some()] {
            for line in max(next_line, start)..start + taps {
                #[unroll]
                for tap in 1..taps {
                    window[comptime![tap - 1]] = window[tap];
                }
                window[comptime![taps - 1]] =
                    reader.line::<S, Load>(source, line * source.stride(along));
            }
            next_line = start + taps;
            #[unroll]
            for tap in 0..taps {
                sum = add_term::<R>(sum, bands.weights::<R>(along, row, tap), window[tap]);
            }
        } else {
            let shift = start * source.stride(along);
            sum = reader.sum::<S, Load>(bands, source, shift, &moved(&cell, along, row));
        }
        let offset = offset + row * target.stride(along);
        target.write::<f32, R>(offset, step, sum);
    }
}

/// The same place with another coordinate on one axis.
#[cube]
fn moved(place: &Sequence<usize>, #[comptime] along: usize, coordinate: usize) -> Sequence<usize> {
    let mut other = Sequence::<usize>::new();
    #[unroll]
    for axis in 0..5usize {
        if comptime![axis == along] {
            other.push(coordinate);
        } else {
            other.push(place[axis]);
        }
    }
    other
}

/// A term that weighs nothing is left out, so that a NaN stays within its filter's reach.
#[cube]
fn add_term<R: Size>(
    sum: Vector<f32, R>,
    weights: Vector<f32, R>,
    values: Vector<f32, R>,
) -> Vector<f32, R> {
    select_many(weights.equal(&Vector::zero()), sum, fma(weights, values, sum))
}

/// What a strip's runs share: where they read, apart from along the strip, and with which weights.
#[derive(CubeType)]
struct Reader<R: Size> {
    offset: usize,
    step: usize,
    /// How far each lane's first tap lies from `offset`, where lanes gather.
    lanes: Sequence<usize>,
    /// For each unrolled tap of a line: across the depth and the height, and along the width.
    outer_weights: Sequence<Vector<f32, R>>,
    width_weights: Sequence<Vector<f32, R>>,
    #[cube(comptime)]
    blueprint: Blueprint,
    /// Whether a line has weights across the depth or the height, and along the width.
    #[cube(comptime)]
    weighs: [bool; 2],
}

#[cube]
impl<R: Size> Reader<R> {
    fn new(
        bands: &Bands,
        source: &Offsets,
        cells: &RunCells,
        place: &Sequence<usize>,
        #[comptime] blueprint: Blueprint,
    ) -> Reader<R> {
        let along = comptime![blueprint.strip_axis];
        let mut firsts = Sequence::<usize>::new();
        #[unroll]
        for axis in 0..5usize {
            if comptime![axis == along || axis == WIDTH && bands.gathers] {
                firsts.push(0usize);
            } else {
                firsts.push(bands.start(axis, place[axis]));
            }
        }
        let mut lanes = Sequence::<usize>::new();
        if comptime![bands.gathers] {
            #[unroll]
            for lane in 0..R::value() {
                lanes.push(bands.start(WIDTH, place[WIDTH] + lane) * cells.source_step(source));
            }
        }
        let mut outer_weights = Sequence::<Vector<f32, R>>::new();
        #[unroll]
        for z in 0..comptime![blueprint.line_taps(2)] {
            #[unroll]
            for y in 0..comptime![blueprint.line_taps(3)] {
                outer_weights.push(
                    line_weights::<R>(bands, place, 2usize, along, z)
                        * line_weights::<R>(bands, place, 3usize, along, y),
                );
            }
        }
        let mut width_weights = Sequence::<Vector<f32, R>>::new();
        #[unroll]
        for x in 0..comptime![blueprint.line_taps(WIDTH)] {
            width_weights.push(line_weights::<R>(bands, place, WIDTH, along, x));
        }
        let weighs = comptime![[
            bands.resizes[2] && along != 2 || bands.resizes[3] && along != 3,
            bands.resizes[WIDTH] && along != WIDTH,
        ]];
        let (offset, step) = (source.at(&firsts), cells.source_step(source));
        Reader::<R> { offset, step, lanes, outer_weights, width_weights, blueprint, weighs }
    }

    /// The line that lies `shift` elements along the strip's axis.
    fn line<S: Numeric, N: Size>(&self, source: &Strided<S, N>, shift: usize) -> Vector<f32, R> {
        let blueprint = comptime![self.blueprint];
        let mut sum = Vector::<f32, R>::zero();
        #[unroll]
        for outer in 0..self.outer_weights.len() {
            let (z, y) =
                comptime![(outer / blueprint.line_taps(3), outer % blueprint.line_taps(3))];
            let row = shift + z * source.stride(2usize) + y * source.stride(3usize);
            let mut values = Vector::<f32, R>::zero();
            if comptime![self.weighs[1]] {
                #[unroll]
                for x in 0..self.width_weights.len() {
                    let run = self.run::<S, N>(source, row, x);
                    values = add_term::<R>(values, self.width_weights[x], run);
                }
            } else {
                values = self.run::<S, N>(source, row, 0);
            }
            if comptime![self.weighs[0]] {
                sum = add_term::<R>(sum, self.outer_weights[outer], values);
            } else {
                sum = values;
            }
        }
        sum
    }

    /// All taps of the run at `place`, whose first along the strip's axis lies `shift` elements on.
    fn sum<S: Numeric, N: Size>(
        &self,
        bands: &Bands,
        source: &Strided<S, N>,
        shift: usize,
        place: &Sequence<usize>,
    ) -> Vector<f32, R> {
        let mut sum = Vector::<f32, R>::zero();
        for z in 0..bands.taps(2usize) {
            for y in 0..bands.taps(3usize) {
                let row = shift + z * source.stride(2usize) + y * source.stride(3usize);
                let outer = bands.weights::<R>(2usize, place[2], z)
                    * bands.weights::<R>(3usize, place[3], y);
                for x in 0..bands.taps(WIDTH) {
                    let weights = outer * bands.weights::<R>(WIDTH, place[WIDTH], x);
                    sum = add_term::<R>(sum, weights, self.run::<S, N>(source, row, x));
                }
            }
        }
        sum
    }

    /// What the lanes read at tap `x` of the row that lies `row` elements on.
    fn run<S: Numeric, N: Size>(
        &self,
        source: &Strided<S, N>,
        row: usize,
        x: usize,
    ) -> Vector<f32, R> {
        let count = self.lanes.len();
        if comptime![count == 0] {
            source.read::<f32, R>(self.offset + row + x * source.stride(WIDTH), self.step)
        } else {
            let offset = self.offset + row + x * self.step;
            let mut values = Vector::<f32, R>::empty();
            #[unroll]
            for lane in 0..count {
                values.insert(lane, source.element::<f32>(offset + self.lanes[lane]));
            }
            values
        }
    }
}

/// An axis's weights in a line, which has none along the strip.
#[cube]
fn line_weights<R: Size>(
    bands: &Bands,
    place: &Sequence<usize>,
    #[comptime] axis: usize,
    #[comptime] along: usize,
    tap: usize,
) -> Vector<f32, R> {
    if comptime![axis == along] {
        Vector::<f32, R>::new(1.0)
    } else {
        bands.weights::<R>(axis, place[axis], tap)
    }
}
