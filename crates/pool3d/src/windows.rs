//! Sliding and adaptive windows as the kernels see them.

use conv_core::internal::{Axis, Cell, Row};
use cubecl::{prelude::*, std::FastDivmod};

use crate::problem::{Problem, lowest_terms};

/// The taps of one window on one axis that lie within some bounds.
#[derive(CubeType)]
pub struct Taps {
    /// The coordinate of tap 0, which wraps around if it is in the leading padding.
    pub origin: usize,
    pub first: usize,
    pub end: usize,
}

/// An adaptive axis's lengths, in lowest terms.
#[derive(CubeType, CubeLaunch)]
pub struct Ratio {
    inputs: usize,
    outputs: usize,
    by_inputs: FastDivmod<usize>,
    by_outputs: FastDivmod<usize>,
}

#[cube]
impl Ratio {
    /// [floor(window·inputs/outputs), ceil((window + 1)·inputs/outputs))
    fn positions(&self, window: usize) -> (usize, usize) {
        let end = self.by_outputs.div((window + 1) * self.inputs + self.outputs - 1);
        (self.by_outputs.div(window * self.inputs), end)
    }

    /// The same the other way round, for `count` positions.
    fn windows(&self, first: usize, count: usize) -> (usize, usize) {
        let end = self.by_inputs.div((first + count) * self.outputs + self.inputs - 1);
        (self.by_inputs.div(first * self.outputs), end)
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct WindowAxis {
    pub input: usize,
    output: usize,
    pub kernel: usize,
    pub dilation: usize,
    stride: usize,
    before: usize,
    counted_from: usize,
    counted_to: usize,
    by_stride: FastDivmod<usize>,
    by_dilation: ComptimeOption<FastDivmod<usize>>,
    ratio: ComptimeOption<Ratio>,
}

#[cube]
impl WindowAxis {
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

    fn counted_taps(&self, window: usize) -> f32 {
        let taps = self.taps_within(window, self.counted_from, self.counted_to);
        f32::cast_from(taps.end - taps.first)
    }

    /// The bounds count from the start of the padding.
    fn taps_within(&self, window: usize, from: usize, to: usize) -> Taps {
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

/// The spatial extents of the input or of the output.
#[derive(CubeType)]
pub struct Extents {
    depth: usize,
    height: usize,
    width: usize,
}

#[cube]
impl Extents {
    /// A row of the volume that `cell` is in, which may lie outside it.
    pub fn row(&self, cell: &Cell, z: usize, y: usize, x: usize) -> Row {
        Row::at(cell, z, y, x, (z < self.depth) & (y < self.height), self.width)
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Windows {
    pub depth: WindowAxis,
    pub height: WindowAxis,
    pub width: WindowAxis,
    fixed_divisor: ComptimeOption<f32>,
    /// Whether an index is a tap of its window rather than a position of its volume.
    #[cube(comptime)]
    indexes_taps: bool,
}

#[cube]
impl Windows {
    pub fn input(&self) -> Extents {
        Extents { depth: self.depth.input, height: self.height.input, width: self.width.input }
    }

    pub fn output(&self) -> Extents {
        Extents { depth: self.depth.output, height: self.height.output, width: self.width.output }
    }

    pub fn tap_number(&self, z: usize, y: usize, x: usize) -> usize {
        (z * self.height.kernel + y) * self.width.kernel + x
    }

    pub fn position(&self, z: usize, y: usize, x: usize) -> usize {
        (z * self.height.input + y) * self.width.input + x
    }

    /// The index of a tap that lies on a position. Either kind rises in row-major order.
    pub fn index<P: Int>(&self, tap_number: usize, position: usize) -> P {
        P::cast_from(if comptime![self.indexes_taps] { tap_number } else { position })
    }

    /// The index of a window's first tap inside the input, or -1 if it has none.
    pub fn first_index<P: Int>(&self, z: usize, y: usize, x: usize) -> P {
        let (z, y, x) = (self.depth.taps(z), self.height.taps(y), self.width.taps(x));
        let position = self.position(
            z.origin + z.first * self.depth.dilation,
            y.origin + y.first * self.height.dilation,
            x.origin + x.first * self.width.dilation,
        );
        let index = self.index::<P>(self.tap_number(z.first, y.first, x.first), position);
        select((z.first < z.end) & (y.first < y.end) & (x.first < x.end), index, P::from_int(-1))
    }

    /// What an average divides a window's sum by. A window with nothing to count has the sum 0.
    pub fn divisor(&self, z: usize, y: usize, x: usize) -> f32 {
        #[comptime]
        match &self.fixed_divisor {
            ComptimeOption::Some(divisor) => *divisor,
            ComptimeOption::None => {
                let plane = self.depth.counted_taps(z) * self.height.counted_taps(y);
                max(plane * self.width.counted_taps(x), 1.0)
            }
        }
    }
}

impl WindowsLaunch {
    pub fn of(problem: &Problem, indexes_taps: bool) -> Self {
        let dilated = problem.axes.iter().any(|axis| axis.dilation > 1);
        let [depth, height, width] = [0, 1, 2].map(|index| {
            let Axis { input, output, kernel, stride, dilation, before } = problem.axes[index];
            let (counted_from, counted_to) = problem.counted(index);
            let ratio = problem.adaptive.then(|| {
                let (inputs, outputs) = lowest_terms(input, output);
                RatioLaunch::new(inputs, outputs, inputs, outputs)
            });
            WindowAxisLaunch::new(
                input,
                output,
                kernel,
                dilation,
                stride,
                before,
                counted_from,
                counted_to,
                stride,
                dilated.then_some(dilation).into(),
                ratio.into(),
            )
        });
        Self::new(depth, height, width, problem.fixed_divisor().into(), indexes_taps)
    }
}
