//! Loading the source of a TF32 reduction once for each *line* of taps along the width.
//!
//! Units read a box for themselves, so a tap is only a shift by some of its rows. That takes half
//! the traffic from a layer that is too narrow to hide it, such as a U-Net's first stage.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::pipeline::Pipeline;
use crate::gemm::problem::Problem;

/// The terms of a step.
const K: usize = 32;
/// Rows from one box to the next. Each starts where the swizzle's pattern does.
pub const LINE_PITCH: usize = K + 8;

#[derive(Clone, Copy)]
pub struct SharedLines {
    /// What is loaded: one tap along the width, in rows that are longer by the `span` of the others.
    pub problem: Problem,
    pub span: usize,
}

impl SharedLines {
    /// Present if no step leaves its row of the output, and a tile's lines take less room than its taps.
    pub fn of(problem: &Problem, pipeline: Pipeline) -> Option<Self> {
        let (width, tap_boxes) = (problem.axes[2], problem.channels().div_ceil(K));
        let later_taps = (pipeline.tile.rows / K - 1).div_ceil(tap_boxes);
        let (lines, span) = (later_taps.div_ceil(width.kernel) + 1, width.source_spread());
        let fits = pipeline.form.left_in_registers()
            && width.row_step == 1
            && width.output.is_multiple_of(K)
            && (1..=LINE_PITCH - K).contains(&span)
            && lines * tap_boxes * LINE_PITCH < pipeline.tile.rows;
        let mut problem = *problem;
        (problem.axes[2].kernel, problem.axes[2].output) = (1, width.output + span);
        fits.then_some(Self { problem, span })
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Lines {
    pub tap_boxes: usize,
    by_tap_boxes: FastDivmod<usize>,
    by_line_taps: FastDivmod<usize>,
    dilation: usize,
}

impl LinesLaunch {
    pub fn of(problem: &Problem) -> Self {
        let (width, tap_boxes) = (problem.axes[2], problem.channels().div_ceil(K));
        Self::new(tap_boxes, tap_boxes, width.kernel, width.dilation)
    }
}

#[cube]
impl Lines {
    /// The line that one of the result's boxes is of.
    pub fn line(&self, number: usize) -> usize {
        self.by_line_taps.div(self.by_tap_boxes.div(number))
    }

    /// The stage's row at which such a box starts, in a tile whose first box is `first`.
    pub fn row(&self, first: usize, number: usize) -> usize {
        let (tap, within) = self.by_tap_boxes.div_mod(number);
        let (line, along) = self.by_line_taps.div_mod(tap);
        ((line - self.line(first)) * self.tap_boxes + within) * LINE_PITCH + along * self.dilation
    }
}
