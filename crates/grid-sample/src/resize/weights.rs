//! Writing the banded matrices. A unit writes one row of each.
//!
//! Positions are in fixed point. In f32 they would be a tenth of a sample off after a minute of audio.

use conv_core::{
    Result,
    internal::{Dispatch, Schedule, flat_index, launch},
};
use cubecl::prelude::*;

use super::{
    ResizeMode,
    args::{Filter, ResizedAxis},
    bands::{Band, Tables},
};
use conv_core::sampling::{A, cubic};

/// The free parameter of an antialiasing cubic filter, as in Pillow.
const ANTIALIASING_A: f32 = -0.5;
/// Lifts a position that should be whole over the rounding of the step. No f32 fraction shows it.
const NUDGE: f64 = 1.0 / (1u64 << 28) as f64;
const WORD: f64 = (1u64 << 32) as f64;

pub fn schedule_weights(
    schedule: &mut Schedule,
    axes: [Option<ResizedAxis>; 3],
    filter: Filter,
    tables: Tables,
) -> Result<()> {
    let resized =
        move || (2..).zip(axes).filter_map(move |(index, axis)| Some((axis?, tables.bands[index])));
    let forward_taps = move |axis: &ResizedAxis| axis.taps(Filter { transposed: false, ..filter });
    let iterations = |(axis, band): (ResizedAxis, Band)| {
        let for_total = if filter.antialias { forward_taps(&axis) + 1 } else { 0 };
        let totals = if filter.transposed { band.taps } else { 1 };
        totals.saturating_mul(for_total).saturating_add(band.taps + 34)
    };
    schedule
        .device
        .expect_loops_finish(resized().map(iterations).fold(0, usize::saturating_add))?;
    let rows = resized().map(|(_, band)| band.rows).max().unwrap_or(0);
    let (starts, weights) = (tables.starts, tables.weights);
    let dispatch = Dispatch::flat(schedule.device, rows, [&starts, &weights], 0)?;
    let arg = move |(axis, band): (ResizedAxis, Band)| {
        let words = |value: f64| {
            let fraction = value.fract() * WORD;
            [value as u32, fraction as u32, (fraction.fract() * WORD) as u32]
        };
        WeighedAxisLaunch::new(
            band.arg(),
            axis.input,
            axis.output,
            forward_taps(&axis),
            words(axis.step).into(),
            words(axis.origin + 1.0 + NUDGE)[..2].iter().copied().collect(),
            axis.step as f32,
            axis.radius(filter).min(axis.input as f64 + 2.0) as f32,
            axis.widening(filter).recip() as f32,
            filter,
        )
    };
    // SAFETY: the workspace has a place for every tap of every row, and a unit stops at each axis's last row.
    schedule.push("weigh each axis", dispatch, move |on| unsafe {
        launch!(weigh_axes, on;
            resized().map(arg).collect(),
            on.buffer(&starts, starts.index_bound()),
            on.buffer(&weights, weights.index_bound()),
        );
    });
    Ok(())
}

#[derive(CubeType, CubeLaunch)]
struct WeighedAxis {
    band: Band,
    input: usize,
    output: usize,
    forward_taps: usize,
    /// A whole word and then words of fraction. The origin is 1 too high, which keeps it above 0.
    step: Sequence<u32>,
    origin: Sequence<u32>,
    /// The nearest modes pick their pixels in f32, as PyTorch's do.
    rounded_step: f32,
    radius: f32,
    /// The inverse of how much wider than usual the filter is.
    narrowing: f32,
    #[cube(comptime)]
    filter: Filter,
}

#[derive(CubeType)]
struct Position {
    whole: i32,
    fraction: f32,
}

#[cube]
impl Position {
    /// How far it lies after a pixel's centre.
    fn past(&self, pixel: usize) -> f32 {
        f32::cast_from(self.whole - pixel as i32) + self.fraction
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn weigh_axes(axes: &Sequence<WeighedAxis>, starts: &mut [u32], weights: &mut [f32]) {
    let row = flat_index();
    #[unroll]
    for index in 0..axes.len() {
        let axis = axes.index(index);
        let (band, transposed) = (&axis.band, comptime![axis.filter.transposed]);
        if row < band.rows {
            let start = if comptime![transposed] {
                min(axis.first_output(row), axis.output - band.taps)
            } else {
                axis.first_input(row)
            };
            starts[band.first_start + row] = start as u32;
            let total = if comptime![transposed] { 1.0f32.runtime() } else { axis.total(row) };
            for tap in 0..band.taps {
                let weight = if comptime![transposed] {
                    axis.weight(start + tap, row) / axis.total(start + tap)
                } else {
                    axis.weight(row, start + tap) / total
                };
                weights[band.first_weight + tap * band.rows + row] = weight;
            }
        }
    }
}

#[cube]
impl WeighedAxis {
    fn position(&self, output: usize) -> Position {
        let index = output as u32;
        let product = index * self.step[1];
        let refined = product + u32::mul_hi(index, self.step[2]);
        let fraction = refined + self.origin[1];
        let carries = u32::cast_from(refined < product) + u32::cast_from(fraction < refined);
        let whole =
            index * self.step[0] + u32::mul_hi(index, self.step[1]) + self.origin[0] + carries;
        Position { whole: whole as i32 - 1, fraction: f32::cast_from(fraction >> 8) / 16_777_216.0 }
    }

    fn nearest(&self, output: usize) -> usize {
        let mut index = f32::cast_from(output);
        if comptime![self.filter.mode == ResizeMode::NearestExact] {
            index += 0.5;
        }
        min(usize::cast_from((index * self.rounded_step).floor()), self.input - 1)
    }

    /// The first of the taps that cover all that an output reads.
    fn first_input(&self, output: usize) -> usize {
        if comptime![self.filter.is_nearest()] {
            self.nearest(output)
        } else {
            let position = self.position(output);
            let first =
                position.whole + i32::cast_from((position.fraction - self.radius).floor()) + 1;
            min(max(first, 0) as usize, self.input - self.forward_taps)
        }
    }

    /// The first output that reads as far as an input, by bisection.
    fn first_output(&self, input: usize) -> usize {
        let mut low = 0usize;
        let mut high = self.output;
        while low < high {
            let middle = (low + high) / 2;
            let reaches = if comptime![self.filter.is_nearest()] {
                self.nearest(middle) >= input
            } else {
                self.position(middle).past(input) > -self.radius
            };
            low = select(reaches, low, middle + 1);
            high = select(reaches, middle, high);
        }
        low
    }

    /// What an output's weights are divided by.
    fn total(&self, output: usize) -> f32 {
        let mut total = 1.0f32;
        if comptime![self.filter.antialias] {
            let first = self.first_input(output);
            total = 0.0;
            for input in first..first + self.forward_taps {
                total += self.weight(output, input);
            }
        }
        total
    }

    fn weight(&self, output: usize, input: usize) -> f32 {
        if comptime![self.filter.is_nearest()] {
            select(self.nearest(output) == input, 1.0f32, 0.0f32)
        } else if comptime![self.filter.antialias] {
            self.response(self.position(output).past(input) * self.narrowing)
        } else {
            // An edge pixel also stands for the two beyond it.
            let past = self.position(output).past(input);
            let before = self.response(past + 1.0) + self.response(past + 2.0);
            let after = self.response(past - 1.0) + self.response(past - 2.0);
            self.response(past)
                + select(input == 0, before, 0.0f32)
                + select(input == self.input - 1, after, 0.0f32)
        }
    }

    fn response(&self, offset: f32) -> f32 {
        let distance = offset.abs();
        if comptime![self.filter.mode == ResizeMode::Cubic] {
            let a = comptime![if self.filter.antialias { ANTIALIASING_A } else { A }];
            let (weight, _) = cubic(min(distance, 2.0), distance < 1.0, a.runtime());
            weight
        } else {
            max(1.0 - distance, 0.0)
        }
    }
}
