//! A sliding window as the kernels see it, and how often their loops over its taps run.

use conv_core::internal::{Axis, WindowAxis, WindowAxisLaunch, lowest_terms};
use cubecl::prelude::*;

/// Trip counts that get a kernel of their own with unrolled loops, so that all loads are in flight
/// at once. They cover every columns row of the default layer list but `fuseformer-split`.
const UNROLLED: [[usize; 3]; 5] = [[1, 2, 2], [1, 3, 3], [1, 4, 4], [2, 2, 2], [3, 3, 3]];

#[derive(CubeType, CubeLaunch)]
pub struct Window {
    pub depth: WindowAxis,
    pub height: WindowAxis,
    pub width: WindowAxis,
    trips: Sequence<usize>,
    #[cube(comptime)]
    unrolled_trips: [usize; 3],
    #[cube(comptime)]
    pub unrolled: bool,
}

#[cube]
impl Window {
    /// How often the kernel's loop over an axis runs.
    pub fn trips(&self, #[comptime] axis: usize) -> usize {
        if comptime![self.unrolled] {
            comptime![self.unrolled_trips[axis]].runtime()
        } else {
            self.trips[axis]
        }
    }
}

impl WindowLaunch {
    /// For a kernel whose loops have these trip counts.
    pub fn of(axes: &[Axis; 3], trips: [usize; 3], seeks_phases: bool) -> Self {
        let unrolled = UNROLLED.contains(&trips);
        let dilated = seeks_phases && axes.iter().any(|axis| axis.dilation > 1);
        let [depth, height, width] = axes.map(|axis| WindowAxisLaunch::of(axis, dilated, false));
        Self::new(
            depth,
            height,
            width,
            trips.into(),
            if unrolled { trips } else { [0; 3] },
            unrolled,
        )
    }
}

/// The most taps that lie on one position, on each axis.
pub fn phase_lengths(axes: &[Axis; 3]) -> [usize; 3] {
    axes.map(|axis| axis.kernel.div_ceil(lowest_terms(axis.stride, axis.dilation).0))
}

/// A bound on the iterations that finding a position's phases takes.
pub fn search_length(axes: &[Axis; 3]) -> usize {
    axes.iter().map(|axis| axis.kernel.min(axis.stride) + 1).fold(0, usize::saturating_add)
}
