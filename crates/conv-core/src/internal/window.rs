//! A sliding window as the pooling and column kernels see it.

use cubecl::prelude::*;

use super::{Axis, saturating_product};

/// Kernel sizes that get a kernel of their own with unrolled loops, so that all loads are in
/// flight at once. They cover every pool and im2col row of the default layer list.
const UNROLLED: [[usize; 3]; 4] = [[1, 2, 2], [1, 3, 3], [2, 2, 2], [3, 3, 3]];

/// One axis of a [`Window`].
#[derive(CubeType, CubeLaunch)]
pub struct WindowAxis {
    pub input: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    #[cube(comptime)]
    unrolled_kernel: Option<usize>,
    #[cube(comptime)]
    leaves_input: bool,
}

#[cube]
impl WindowAxis {
    pub fn taps(&self) -> usize {
        match comptime![self.unrolled_kernel] {
            Some(kernel) => kernel.runtime(),
            None => self.kernel,
        }
    }

    /// The input coordinate of a window's tap, and whether it is inside the input.
    ///
    /// A coordinate in the leading padding wraps around, so one comparison covers both sides.
    pub fn tap(&self, window: usize, tap: usize) -> (usize, bool) {
        let coordinate = window * self.stride - self.before + tap * self.dilation;
        let inside =
            if comptime![self.leaves_input] { coordinate < self.input } else { true.runtime() };
        (coordinate, inside)
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Window {
    pub axes: Sequence<WindowAxis>,
    #[cube(comptime)]
    pub unrolled: bool,
}

impl WindowLaunch {
    pub fn of(axes: &[Axis; 3]) -> Self {
        let unrolled = UNROLLED.contains(&axes.map(|axis| axis.kernel));
        let leaves_input = axes.iter().any(Axis::leaves_input);
        let axes = axes.map(|Axis { input, kernel, stride, dilation, before, .. }| {
            let unrolled_kernel = unrolled.then_some(kernel);
            WindowAxisLaunch::new(
                input,
                kernel,
                stride,
                dilation,
                before,
                unrolled_kernel,
                leaves_input,
            )
        });
        Self::new(axes.into(), unrolled)
    }
}

/// A bound on the coordinates of three sliding axes.
pub fn window_reach(axes: &[Axis; 3]) -> usize {
    axes.iter().map(Axis::reach).fold(0, usize::max)
}

/// The iterations of three nested loops with these trip counts, each loop's last test included.
pub fn nested_iterations(counts: [usize; 3]) -> usize {
    saturating_product(counts.map(|count| count.saturating_add(1)))
}
