//! One axis of sliding or adaptive windows, as the pooling and column kernels see it.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{
    Axis,
    ratio::{Ratio, RatioLaunch},
};

/// The taps of one window on one axis that lie within some bounds.
#[derive(CubeType)]
pub struct Taps {
    /// The coordinate of tap 0, which wraps around if it is in the leading padding.
    pub origin: usize,
    pub first: usize,
    pub end: usize,
}

/// The taps that lie on one position: the first, and the window that it belongs to.
#[derive(CubeType)]
pub struct FirstTap {
    tap: usize,
    window: usize,
}

#[derive(CubeType, CubeLaunch)]
pub struct WindowAxis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub dilation: usize,
    stride: usize,
    before: usize,
    /// From one tap on a position to the next, and from its window to the one before.
    tap_step: usize,
    window_step: usize,
    by_stride: FastDivmod<usize>,
    by_dilation: ComptimeOption<FastDivmod<usize>>,
    ratio: ComptimeOption<Ratio>,
}

impl WindowAxisLaunch {
    /// `dilated` may be false only for a kernel that no dilation concerns.
    pub fn of(axis: Axis, dilated: bool, adaptive: bool) -> Self {
        let Axis { input, output, kernel, stride, dilation, before } = axis;
        let (tap_step, window_step) = lowest_terms(stride, dilation);
        let ratio = adaptive.then(|| RatioLaunch::of(&axis)).into();
        let by_dilation = dilated.then_some(dilation).into();
        Self::new(
            input,
            output,
            kernel,
            dilation,
            stride,
            before,
            tap_step,
            window_step,
            stride,
            by_dilation,
            ratio,
        )
    }
}

pub fn lowest_terms(numerator: usize, denominator: usize) -> (usize, usize) {
    let common = num_integer::gcd(numerator, denominator);
    (numerator / common, denominator / common)
}

#[cube]
impl WindowAxis {
    /// The coordinate of a window's first tap.
    ///
    /// One in the leading padding wraps around, so a comparison with `input` covers both sides.
    pub fn origin(&self, window: usize) -> usize {
        window * self.stride - self.before
    }

    pub fn first_tap_on(&self, coordinate: usize) -> FirstTap {
        let padded = coordinate + self.before;
        if comptime![self.by_dilation.is_some()] {
            // At most one tap of each `tap_step` lies on the position.
            let (mut tap, mut window) = (self.kernel, 0usize.runtime());
            for tried in 0..min(self.tap_step, self.kernel) {
                let distance = tried * self.dilation;
                let (quotient, rest) = self.by_stride.div_mod(padded - distance);
                let found = (distance <= padded) & (rest == 0);
                tap = select(found, tried, tap);
                window = select(found, quotient, window);
            }
            FirstTap { tap, window }
        } else {
            let (window, tap) = self.by_stride.div_mod(padded);
            FirstTap { tap, window }
        }
    }

    /// The window and the tap on a position after `trip` others, and whether they exist.
    pub fn meeting(&self, first: &FirstTap, trip: usize) -> (usize, usize, bool) {
        let (window, tap) =
            (first.window - trip * self.window_step, first.tap + trip * self.tap_step);
        (window, tap, (window < self.output) & (tap < self.kernel))
    }

    /// The taps of a window that lie inside the input.
    pub fn taps(&self, window: usize) -> Taps {
        self.taps_within(window, self.before, self.before + self.input)
    }

    /// The first window that reaches any of `count` coordinates, and the one after the last.
    pub fn windows_over(&self, first: usize, count: usize) -> (usize, usize) {
        #[comptime]
        match &self.ratio {
            ComptimeOption::Some(ratio) => {
                let (start, end) = ratio.windows(first, count);
                (start, min(end, self.output))
            }
            ComptimeOption::None => {
                let (padded, span) = (first + self.before, self.span());
                let start = self.by_stride.div(max(padded + self.stride, span) - span);
                (start, min(self.by_stride.div(padded + count - 1) + 1, self.output))
            }
        }
    }

    /// The tap of a window that lies on a coordinate, and whether there is one.
    pub fn tap_on(&self, window: usize, coordinate: usize) -> (usize, bool) {
        let taps = self.taps(window);
        let distance = coordinate - taps.origin;
        #[comptime]
        match &self.by_dilation {
            ComptimeOption::Some(by_dilation) => {
                let (tap, between) = by_dilation.div_mod(distance);
                (tap, (distance < self.span()) & (between == 0))
            }
            ComptimeOption::None => {
                let length = if comptime![self.ratio.is_some()] { taps.end } else { self.kernel };
                (distance, distance < length)
            }
        }
    }

    fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The same between two bounds, which count from the start of the padding.
    pub fn taps_within(&self, window: usize, from: usize, to: usize) -> Taps {
        #[comptime]
        match &self.ratio {
            ComptimeOption::Some(ratio) => {
                let (origin, end) = ratio.positions(window);
                Taps { origin, first: 0, end: end - origin }
            }
            ComptimeOption::None => {
                let start = window * self.stride;
                let (first, end) = (self.taps_before(start, from), self.taps_before(start, to));
                Taps { origin: start - self.before, first, end }
            }
        }
    }

    fn taps_before(&self, start: usize, limit: usize) -> usize {
        let room = max(limit, start) - start;
        #[comptime]
        match &self.by_dilation {
            ComptimeOption::Some(by_dilation) => {
                min(by_dilation.div(room + self.dilation - 1), self.kernel)
            }
            ComptimeOption::None => min(room, self.kernel),
        }
    }
}
