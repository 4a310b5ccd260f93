//! A pool's windows as the kernels see them.

use conv_core::internal::{Cell, Row, WindowAxis, WindowAxisLaunch};
use cubecl::prelude::*;

use crate::problem::Problem;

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
    /// The part of each padded axis in which an average counts its taps.
    counted_from: Sequence<usize>,
    counted_to: Sequence<usize>,
    fixed_divisor: ComptimeOption<f32>,
    /// Whether an index is a tap of its window rather than a position of its volume.
    #[cube(comptime)]
    pub indexes_taps: bool,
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
                let (from, to) = (&self.counted_from, &self.counted_to);
                let plane = counted_taps(&self.depth, z, from[0], to[0])
                    * counted_taps(&self.height, y, from[1], to[1]);
                max(plane * counted_taps(&self.width, x, from[2], to[2]), 1.0)
            }
        }
    }
}

#[cube]
fn counted_taps(axis: &WindowAxis, window: usize, from: usize, to: usize) -> f32 {
    let taps = axis.taps_within(window, from, to);
    f32::cast_from(taps.end - taps.first)
}

impl WindowsLaunch {
    pub fn of(problem: &Problem, indexes_taps: bool) -> Self {
        let dilated = problem.axes.iter().any(|axis| axis.dilation > 1);
        let [depth, height, width] =
            problem.axes.map(|axis| WindowAxisLaunch::of(axis, dilated, problem.adaptive));
        let counted = [0, 1, 2].map(|index| problem.counted(index));
        let (from, to) = (counted.map(|(from, _)| from).into(), counted.map(|(_, to)| to).into());
        Self::new(depth, height, width, from, to, problem.fixed_divisor().into(), indexes_taps)
    }
}
