//! A sliding window as the kernels see it: from a window to its taps, and from a position back.

use conv_core::internal::Axis;
use cubecl::{prelude::*, std::FastDivmod};
use num_integer::Integer;

/// Trip counts that get a kernel of their own with unrolled loops, so that all loads are in flight
/// at once. They cover every columns row of the default layer list but `fuseformer-split`.
const UNROLLED: [[usize; 3]; 5] = [[1, 2, 2], [1, 3, 3], [1, 4, 4], [2, 2, 2], [3, 3, 3]];

#[derive(CubeType, CubeLaunch)]
pub struct WindowAxis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub dilation: usize,
    stride: usize,
    before: usize,
    by_stride: FastDivmod<usize>,
    /// From one tap on a position to the next, and from its window to the one before.
    tap_step: usize,
    window_step: usize,
    trips: usize,
    #[cube(comptime)]
    unrolled_trips: Option<usize>,
    #[cube(comptime)]
    dilated: bool,
}

/// The taps that lie on one position: the first, and the window that it belongs to.
#[derive(CubeType)]
pub struct Phase {
    tap: usize,
    window: usize,
}

#[cube]
impl WindowAxis {
    /// How often the kernel's loop over this axis runs.
    pub fn trips(&self) -> usize {
        match comptime![self.unrolled_trips] {
            Some(trips) => trips.runtime(),
            None => self.trips,
        }
    }

    /// The coordinate of a window's first tap.
    ///
    /// One in the leading padding wraps around, so a comparison with `input` covers both sides.
    pub fn origin(&self, window: usize) -> usize {
        window * self.stride - self.before
    }

    pub fn phase(&self, coordinate: usize) -> Phase {
        let padded = coordinate + self.before;
        if comptime![self.dilated] {
            // At most one tap of each `tap_step` lies on the position.
            let (mut tap, mut window) = (self.kernel, 0usize.runtime());
            for tried in 0..min(self.tap_step, self.kernel) {
                let distance = tried * self.dilation;
                let (quotient, rest) = self.by_stride.div_mod(padded - distance);
                let found = (distance <= padded) & (rest == 0);
                tap = select(found, tried, tap);
                window = select(found, quotient, window);
            }
            Phase { tap, window }
        } else {
            let (window, tap) = self.by_stride.div_mod(padded);
            Phase { tap, window }
        }
    }

    /// A phase's next window and tap after `trip` others, and whether they exist.
    pub fn meeting(&self, phase: &Phase, trip: usize) -> (usize, usize, bool) {
        let (window, tap) =
            (phase.window - trip * self.window_step, phase.tap + trip * self.tap_step);
        (window, tap, (window < self.output) & (tap < self.kernel))
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Window {
    pub depth: WindowAxis,
    pub height: WindowAxis,
    pub width: WindowAxis,
    #[cube(comptime)]
    pub unrolled: bool,
}

impl WindowLaunch {
    /// For a kernel whose loops have these trip counts.
    pub fn of(axes: &[Axis; 3], trips: [usize; 3], seeks_phases: bool) -> Self {
        let unrolled = UNROLLED.contains(&trips);
        let dilated = seeks_phases && axes.iter().any(|axis| axis.dilation > 1);
        let [depth, height, width] = [0, 1, 2].map(|index| {
            let Axis { input, output, kernel, stride, dilation, before } = axes[index];
            let common = stride.gcd(&dilation);
            WindowAxisLaunch::new(
                input,
                output,
                kernel,
                dilation,
                stride,
                before,
                stride,
                stride / common,
                dilation / common,
                trips[index],
                unrolled.then_some(trips[index]),
                dilated,
            )
        });
        Self::new(depth, height, width, unrolled)
    }
}

/// The most taps that lie on one position, on each axis.
pub fn phase_lengths(axes: &[Axis; 3]) -> [usize; 3] {
    axes.map(|axis| axis.kernel.div_ceil(axis.stride / axis.stride.gcd(&axis.dilation)))
}

/// A bound on the iterations that finding a position's phases takes.
pub fn search_length(axes: &[Axis; 3]) -> usize {
    axes.iter().map(|axis| axis.kernel.min(axis.stride) + 1).fold(0, usize::saturating_add)
}
