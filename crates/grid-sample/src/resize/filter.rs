//! Which inputs an output reads along one axis, and how much each weighs.
//!
//! Positions are in fixed point. In f32 they would be a tenth of a sample off after a minute of audio.

use std::f32::consts::PI;

use conv_core::sampling::{A, cubic};
use cubecl::prelude::*;

use super::{
    ResizeMode,
    args::{Filter, ResizedAxis},
};

/// The free parameter of an antialiasing cubic filter, as in Pillow.
const ANTIALIASING_A: f32 = -0.5;
/// Lifts a position that should be whole over the rounding of the step. No f32 fraction shows it.
const NUDGE: f64 = 1.0 / (1u64 << 28) as f64;
const WORD: f64 = (1u64 << 32) as f64;

/// The terms of sinc's series after the first. Up to ½, the next is below 1e-9.
const SINC_TERMS: usize = 6;

impl ResizedAxis {
    pub fn arg(&self, filter: Filter) -> FilteredAxisLaunch {
        let words = |value: f64| {
            let fraction = value.fract() * WORD;
            [value as u32, fraction as u32, (fraction.fract() * WORD) as u32]
        };
        FilteredAxisLaunch::new(
            self.input,
            self.output,
            self.forward_taps(filter),
            words(self.step).into(),
            words(self.origin + 1.0 + NUDGE)[..2].iter().copied().collect(),
            self.step as f32,
            self.radius(filter).min(self.input as f64 + 2.0) as f32,
            self.widening(filter).recip() as f32,
            filter,
        )
    }
}

/// A [`ResizedAxis`] and its [`Filter`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct FilteredAxis {
    input: usize,
    pub output: usize,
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
    pub filter: Filter,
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

#[cube]
impl FilteredAxis {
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
    pub fn first_input(&self, output: usize) -> usize {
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
    pub fn first_output(&self, input: usize) -> usize {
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

    /// Before any division by the output's total.
    pub fn weight(&self, output: usize, input: usize) -> f32 {
        if comptime![self.filter.is_nearest()] {
            select(self.nearest(output) == input, 1.0f32, 0.0f32)
        } else if comptime![self.filter.is_normalised()] {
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
        } else if comptime![self.filter.mode == ResizeMode::Lanczos] {
            select(distance < 3.0, sinc(distance) * sinc(distance / 3.0), 0.0f32)
        } else {
            max(1.0 - distance, 0.0)
        }
    }
}

/// sin(πt)/(πt) for t ≥ 0, and exactly 0 at the other whole numbers.
///
/// It is a series about the nearest whole number, because Vulkan and WebGPU promise only 11 bits of a sine.
#[cube]
fn sinc(t: f32) -> f32 {
    let whole = (t + 0.5).floor();
    let rest = t - whole;
    let square = (rest * PI) * (rest * PI);
    let mut series = 1.0f32;
    #[unroll]
    for term in 0..SINC_TERMS {
        let power = comptime![2 * (SINC_TERMS - term)];
        series = 1.0 - square * series * comptime![1.0 / (power * (power + 1)) as f32];
    }
    let signed = select(u32::cast_from(whole) & 1 == 0, rest, -rest);
    series * select(whole == 0.0, 1.0f32, signed / max(t, 0.25))
}
