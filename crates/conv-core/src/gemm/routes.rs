//! How a gather is restated to suit its kind of layer.

use num_integer::Integer;

use crate::{
    gemm::problem::Problem,
    internal::{Device, WIDTH},
};

/// The routes that a plan may take. A packed weight rules out those that some later input could not.
#[derive(Clone, Copy, Debug)]
pub struct Routes {
    /// Whether every input has these strides and phases. A very short axis has its stride cut.
    pub fixed_strides: bool,
    pub width_blocks: bool,
    /// Whether phases of unequal length may be evened out with zero taps, and then merged. A NaN or an
    /// infinity then gives NaN in outputs that do not read it, so the call must sum those again.
    pub zero_taps: bool,
}

impl Routes {
    /// All that need no second sum.
    pub const EXACT: Self = Self { fixed_strides: true, width_blocks: true, zero_taps: false };

    /// For a call that has the caller's weight. Zero taps give a GPU a tile for very few channels,
    /// and a second sum needs the residual that the first would overwrite in place.
    pub fn unpacked(device: &Device, problem: &Problem) -> Self {
        let zero_taps = device.is_gpu() && problem.outputs() <= 4 && !problem.finish.in_place;
        Self { zero_taps, ..Self::EXACT }
    }

    /// For a kernel that reads whole sectors as it is.
    pub fn without_blocks(self) -> Self {
        Self { width_blocks: false, ..self }
    }

    /// The problem by those of these routes that pay.
    pub fn restate(self, problem: &Problem) -> Problem {
        let merged =
            axes_to_merge(problem, self.zero_taps).map(|merges| merges && self.fixed_strides);
        let block = if self.width_blocks { width_block(problem) } else { 1 };
        problem.with_merged_phases(merged).with_width_blocks(block)
    }
}

/// At a long stride along the width, neighbouring rows share no sector, and neighbouring taps do.
fn width_block(problem: &Problem) -> usize {
    let axis = problem.axes[2];
    let block = axis.kernel.gcd(&axis.row_step).gcd(&axis.lead.unsigned_abs());
    if block >= 4 && problem.source.strides[WIDTH] == 1 { block } else { 1 }
}

/// The axes whose phases are better merged into columns, where they can be.
///
/// Merged phases share their loads of the source, at the price of one more row where padding crops.
fn axes_to_merge(problem: &Problem, zero_taps: bool) -> [bool; 3] {
    let merged = problem.with_merged_phases([true; 3]);
    let mut columns = problem.outputs();
    let mut axes = [false; 3];
    for index in (0..3).rev() {
        let (before, after) = (problem.axes[index], merged.axes[index]);
        let pays = columns < 32 || (after.rows() - before.rows()) * 16 <= before.rows();
        axes[index] = pays && (zero_taps || before.kernel.is_multiple_of(before.phases));
        columns *= if axes[index] { after.merged } else { 1 };
    }
    axes
}
