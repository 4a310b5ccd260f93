//! One axis of the input: from a coordinate to the pixels beside it, their weights and slopes.

use cubecl::prelude::*;

use crate::{SampleArgs, SampleMode, SamplePadding, internal::is_processor};

/// The free parameter of cubic convolution, as in PyTorch and OpenCV.
pub const A: f32 = -0.75;
/// A coordinate beyond every input, whose product with any size is still finite.
const FAR: f32 = 1e18;
/// A displacement beyond every input, whose sum with any index still fits an address.
const FAR_SHIFT: f32 = (1 << 30) as f32;

/// The distance in pixels between -1 and 1, on an axis of this size.
pub fn pixel_span(size: usize, align_corners: bool) -> f64 {
    (size - usize::from(align_corners)) as f64
}

/// What a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    pub mode: SampleMode,
    padding_mode: SamplePadding,
    /// Coordinates are displacements in pixels, and not normalised.
    in_pixels: bool,
}

impl Rule {
    pub fn new(args: SampleArgs, in_pixels: bool) -> Self {
        let (mode, padding_mode, _) = args.parts();
        Self { mode, padding_mode, in_pixels }
    }

    /// The pixels that a point reads on each axis.
    pub fn taps(self) -> usize {
        match self.mode {
            SampleMode::Nearest => 1,
            SampleMode::Cubic => 4,
            _ => 2,
        }
    }

    /// The 64 corners of a tricubic point would not fit in registers, so its layers stay a loop.
    pub fn is_unrolled(self, rank: usize) -> bool {
        rank < 3 || self.mode != SampleMode::Cubic
    }

    /// How far beyond the edge pixels a point can lie before its value stops changing.
    fn margin(self) -> f32 {
        match (self.mode, self.padding_mode) {
            (SampleMode::Cubic, _) => 2.0,
            (_, SamplePadding::Zeros) => 1.0,
            _ => 0.0,
        }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct InputAxis {
    size: usize,
    /// Pixels in one unit of a coordinate.
    scale: f32,
    /// 1 where the mirrors stand between pixels, and 0 where they stand on the edge pixels.
    gap: usize,
    /// The pixels after which the mirrored input repeats, and the inverse of that.
    period: f32,
    frequency: f32,
    #[cube(comptime)]
    rule: Rule,
}

impl InputAxisLaunch {
    pub fn of(size: usize, align_corners: bool, rule: Rule) -> Self {
        let span = pixel_span(size, align_corners) as f32;
        let scale = if rule.in_pixels { 1.0 } else { span / 2.0 };
        let frequency = if span > 0.0 { 0.5 / span } else { 0.0 };
        Self::new(size, scale, usize::from(!align_corners), 2.0 * span, frequency, rule)
    }
}

/// Where a point lies on one axis.
#[derive(CubeType)]
pub struct Place {
    /// The first pixel that it reads, before padding, and how far it lies past a whole pixel.
    first: isize,
    fraction: f32,
    /// The derivative of the padded pixel coordinate by the given one.
    pub rate: f32,
    pub samples: bool,
    size: usize,
    gap: usize,
    #[cube(comptime)]
    pub rule: Rule,
}

/// One pixel that a point reads.
#[derive(CubeType)]
pub struct Tap {
    /// Always within the axis, so that a load needs no branch.
    pub index: usize,
    pub inside: bool,
    pub weight: f32,
    /// The weight's derivative by the pixel coordinate, from the right.
    pub slope: f32,
}

#[cube]
impl InputAxis {
    /// Places the coordinate of the output at index `output` on this axis.
    pub fn place(&self, coordinate: f32, output: f32) -> Place {
        let rule = comptime![self.rule];
        let last = f32::cast_from(self.size - 1);
        let mut samples = !coordinate.is_nan();
        if comptime![rule.padding_mode != SamplePadding::Border] {
            samples &= coordinate.abs() <= f32::MAX;
        }
        let mut coordinate = select(samples, coordinate, 0.0f32);
        if comptime![rule.padding_mode == SamplePadding::Reflection && !rule.in_pixels] {
            // The mirrored input repeats every 4, and taking off whole periods is exact at any size.
            coordinate -= (coordinate * 0.25).round() * 4.0;
        }
        let origin = if comptime![rule.in_pixels] { output } else { last * 0.5f32 };
        let mut pixel = fma(clamp(coordinate, comptime![-FAR], FAR), self.scale, origin);
        let mut rate = self.scale;
        if comptime![rule.padding_mode == SamplePadding::Reflection] {
            let mirror = f32::cast_from(self.gap) * -0.5f32;
            let periods = ((pixel - mirror) * self.frequency).round();
            let from_mirror = fma(-periods, self.period, pixel - mirror);
            pixel = mirror + from_mirror.abs();
            rate = select(from_mirror < 0.0, -rate, rate);
        }

        let margin = comptime![rule.margin()].runtime();
        if comptime![rule.padding_mode == SamplePadding::Zeros] {
            samples &= (pixel >= -margin) & (pixel < last + margin);
        } else {
            rate = select((pixel > -margin) & (pixel < last + margin), rate, 0.0f32);
        }
        pixel = clamp(pixel, -margin, last + margin);
        let whole =
            if comptime![rule.mode == SampleMode::Nearest] { pixel.round() } else { pixel.floor() };
        // CubeCL gives an `isize` literal 32 bits whatever the address type, so none is written.
        let before = isize::cast_from(comptime![usize::from(rule.mode == SampleMode::Cubic)]);
        let first = isize::cast_from(whole) - before;
        Place {
            first,
            fraction: pixel - whole,
            rate,
            samples,
            size: self.size,
            gap: self.gap,
            rule,
        }
    }
}

#[cube]
impl Place {
    /// The point `shift` pixels from pixel `origin`, read linearly with zeros outside.
    ///
    /// The two are never added as floats, so the fraction is as exact at the end of a long signal as at its start.
    pub fn displaced(origin: isize, shift: f32, size: usize) -> Place {
        let is_near = !shift.is_nan() & (shift.abs() < FAR_SHIFT);
        let shift = select(is_near, shift, 0.0f32);
        let first = origin + isize::cast_from(shift.floor());
        // A pixel below -1 wraps around, so one comparison covers both edges.
        let samples = is_near & (usize::cast_from(first + isize::cast_from(1usize)) <= size);
        let rule = comptime![Rule::new(SampleArgs::new(), true)];
        Place { first, fraction: shift - shift.floor(), rate: 1.0, samples, size, gap: 0, rule }
    }

    pub fn tap(&self, tap: usize) -> Tap {
        let (index, inside) = self.pad(self.first + isize::cast_from(tap));
        let (weight, slope) = self.weigh(tap);
        Tap { index, inside, weight, slope }
    }

    fn pad(&self, pixel: isize) -> (usize, bool) {
        let rule = comptime![self.rule];
        if comptime![rule.mode != SampleMode::Cubic || rule.padding_mode == SamplePadding::Zeros] {
            if is_processor() {
                // There `usize` always has 64 bits, which would halve the points in a vector.
                let index = clamp(pixel, isize::cast_from(0usize), isize::cast_from(self.size - 1));
                (usize::cast_from(index), index == pixel)
            } else {
                // A pixel below zero wraps around, so one comparison covers both edges.
                let index = usize::cast_from(pixel);
                (min(index, self.size - 1), index < self.size)
            }
        } else {
            let (last, gap) = (isize::cast_from(self.size - 1), isize::cast_from(self.gap));
            let mut padded = pixel;
            if comptime![rule.padding_mode == SamplePadding::Reflection] {
                // The point itself was reflected, so its taps cross each mirror once at most.
                padded = select(padded > last, last + gap - (padded - last), padded);
                padded = max(padded, -gap - padded);
            }
            (usize::cast_from(clamp(padded, isize::cast_from(0usize), last)), true.runtime())
        }
    }

    fn weigh(&self, tap: usize) -> (f32, f32) {
        if comptime![self.rule.mode == SampleMode::Nearest] {
            (1.0f32.runtime(), 0.0f32.runtime())
        } else if comptime![self.rule.mode == SampleMode::Cubic] {
            let distance = (self.fraction + (1.0 - f32::cast_from(tap))).abs();
            let (weight, slope) = cubic(distance, (tap == 1) | (tap == 2), A);
            (weight, select(tap < 2, slope, -slope))
        } else {
            let before = tap == 0;
            (select(before, 1.0 - self.fraction, self.fraction), select(before, -1.0f32, 1.0f32))
        }
    }
}

/// The cubic convolution kernel and its derivative, at a distance of up to 1 if `near`, or else 2.
#[cube]
pub fn cubic(distance: f32, near: bool, a: f32) -> (f32, f32) {
    let inner = ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0;
    let inner_slope = (3.0 * (a + 2.0) * distance - 2.0 * (a + 3.0)) * distance;
    let outer = a * (distance - 1.0) * (distance - 2.0) * (distance - 2.0);
    let outer_slope = a * (distance - 2.0) * (3.0 * distance - 4.0);
    (select(near, inner, outer), select(near, inner_slope, outer_slope))
}
