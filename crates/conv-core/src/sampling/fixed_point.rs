//! Sums that do not depend on their order, because they are integers.
//!
//! Each channel of each image has its own scale, the power of two below its largest finite
//! gradient. A term is rounded to `2^-bits` of that, where `bits` is what 64 leave after room
//! for every point to land on one pixel: 37 for a million points. A sum's two lowest bits are never
//! added to. They record that +∞ or -∞ arrived, and both together mean NaN.

use cubecl::prelude::*;

use super::atomics::add_u64;
use crate::internal::{Bindings, Layout};

/// 64 less the sign, two flags, and two bits each for a scaled gradient and a point's weights.
const FREE_BITS: u32 = 57;
const POSITIVE: u32 = 1;
const NEGATIVE: u32 = 2;
const FLAGS: u32 = POSITIVE | NEGATIVE;
/// What a step of the sum adds to its word, above the flags.
const STEP: f32 = 4.0;
const WORD: f32 = 4_294_967_296.0;

/// The scales of a gradient, which a kernel measures with `raise_exponent`.
#[derive(Clone, Copy)]
pub struct Exponents {
    /// One for each channel of each image.
    pub words: Layout,
    channels: usize,
    bits: u32,
}

impl Exponents {
    /// For so many points in each image.
    pub fn new(words: Layout, channels: usize, points: usize) -> Self {
        let bits = FREE_BITS.saturating_sub(usize::BITS - (points - 1).leading_zeros());
        Self { words, channels, bits }
    }

    pub fn arg(&self, on: &Bindings) -> ScalesLaunch {
        let one = (1u64 << self.bits) as f32;
        ScalesLaunch::new(
            on.buffer(&self.words, self.words.index_bound()),
            self.channels,
            one,
            1.0 / (STEP * one),
        )
    }
}

#[cube]
pub fn finite_exponent(value: f32) -> u32 {
    select(is_finite(value), exponent(value), 0u32)
}

#[cube]
pub fn raise_exponent(known: &Atomic<u32>, exponent: u32) {
    // Few units raise it, and a load does not queue behind the others as an update would.
    if exponent > known.load() {
        known.fetch_max(exponent);
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Scales {
    exponents: Box<[u32]>,
    channels: usize,
    /// The steps in a channel's scale, and the part of the scale that a 1 in a word stands for.
    steps: f32,
    resolution: f32,
}

// Each product of two powers of two is split by a clamp that changes nothing. It keeps a compiler
// from multiplying the powers first, which could overflow.
#[cube]
impl Scales {
    /// A gradient in steps. NaN and the infinities stay as they are.
    pub fn in_steps(&self, gradient: f32, batch: usize, channel: usize) -> f32 {
        let inverse = power_of_two(254 - self.exponent(batch, channel));
        select(is_finite(gradient), clamp(gradient * inverse, -4.0, 4.0) * self.steps, gradient)
    }

    pub fn scale(&self, batch: usize, channel: usize) -> f32 {
        power_of_two(self.exponent(batch, channel))
    }

    /// The value of a finished sum, in a channel with this scale.
    pub fn value(&self, low: u32, high: u32, scale: f32) -> f32 {
        let (flags, negative) = (low & FLAGS, high >> 31 == 1);
        let (low, high) = negated_if(negative, low - flags, high);
        let magnitude = fma(f32::cast_from(high), WORD, f32::cast_from(low)) * self.resolution;
        let magnitude = min(magnitude, WORD * WORD) * scale;
        let finite = u32::reinterpret(select(negative, -magnitude, magnitude));
        // Chosen as bits, because WGSL has no constants for these.
        let infinite = select(flags == POSITIVE, 0x7f80_0000u32, 0xff80_0000u32);
        f32::reinterpret(select(
            flags == 0,
            finite,
            select(flags == FLAGS, 0x7fc0_0000u32, infinite),
        ))
    }

    /// Biased, and within the range where both the scale and its inverse are normal numbers.
    fn exponent(&self, batch: usize, channel: usize) -> u32 {
        clamp(self.exponents[batch * self.channels + channel], 1u32, 253u32)
    }
}

/// Adds a term, in steps, to a sum that is one 64-bit word.
#[cube]
pub fn add_to_word(sum: &Atomic<u64>, term: f32, #[comptime] inline_ptx: bool) {
    if is_finite(term) {
        add_u64(sum, u64::reinterpret(i64::cast_from(term.round() * STEP)), inline_ptx);
    } else {
        sum.fetch_or(u64::cast_from(flags_of(term)));
    }
}

/// Adds it to a sum that is two 32-bit words. The carries add up to the same in any order.
#[cube]
pub fn add_to_pair(low_word: &Atomic<u32>, high_word: &Atomic<u32>, term: f32) {
    if is_finite(term) {
        let magnitude = term.round().abs() * STEP;
        let words = (magnitude * comptime![1.0 / WORD]).floor();
        let rest = u32::cast_from(magnitude - words * WORD);
        let (low, high) = negated_if(term < 0.0, rest, u32::cast_from(words));
        let carry = u32::cast_from(low_word.fetch_add(low) > u32::MAX - low);
        if high + carry != 0 {
            high_word.fetch_add(high + carry);
        }
    } else {
        low_word.fetch_or(flags_of(term));
    }
}

/// The two's complement of a pair of words.
#[cube]
fn negated_if(negative: bool, low: u32, high: u32) -> (u32, u32) {
    let negated_high = 0 - high - u32::cast_from(low != 0);
    (select(negative, 0 - low, low), select(negative, negated_high, high))
}

#[cube]
fn flags_of(term: f32) -> u32 {
    select(term.is_nan(), FLAGS, select(term > 0.0, POSITIVE, NEGATIVE))
}

#[cube]
fn exponent(value: f32) -> u32 {
    (u32::reinterpret(value) >> 23) & 0xff
}

#[cube]
fn is_finite(value: f32) -> bool {
    exponent(value) != 0xff
}

#[cube]
fn power_of_two(biased_exponent: u32) -> f32 {
    f32::reinterpret(biased_exponent << 23)
}
