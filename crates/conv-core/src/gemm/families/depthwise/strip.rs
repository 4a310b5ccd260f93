//! The strip of outputs that a unit owns, and the segment of the source that it reads.

use cubecl::prelude::*;

use crate::{
    gemm::{
        coordinates::{Gather, Patch, Tap},
        problem::Problem,
    },
    internal::{CHANNEL, Device, Strided, convert},
};

/// Up to this many taps of an axis cost less to try than to rule out.
const MOST_TRIED_TAPS: usize = 32;

/// A unit's rows and taps along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StripShape {
    pub axis: usize,
    pub rows: usize,
    /// The taps that share one segment.
    pub taps: usize,
    /// Whether a phase's last segment can have fewer.
    pub ragged: bool,
    /// Whether that segment is the only one of its line: there are no more taps, and one channel.
    pub single: bool,
    /// Whether the other two axes have one tap and one phase, as a signal's do, and so need no loops.
    pub one_line: bool,
    /// Whether the kernel is so long that each unit should find which of its taps meet the source.
    pub clipped: bool,
    /// The phases that share the segment too, and the taps that they have between them.
    pub merged: usize,
    pub merged_taps: usize,
    pub row_step: usize,
    pub tap_step: isize,
}

impl StripShape {
    /// The strip along spatial axis `index`.
    pub fn new(device: &Device, problem: &Problem, index: usize) -> Self {
        let axis = problem.axes[index];
        let taps = axis.taps().div_ceil(axis.taps().div_ceil(8));
        // With 16 rows, 6 in 10 of mednext-depthwise's instructions are multiply-adds; with 8, half.
        let long =
            axis.rows() >= 24 && taps > 3 && problem.source.dtype.size() < 8 && device.is_gpu();
        Self {
            axis: index,
            rows: match axis.rows() {
                // Neighbouring units' strips lie end to end, so longer ones would waste most of each sector.
                _ if index == 2 && problem.source.lane_axis() != CHANNEL && device.is_gpu() => 4,
                _ if !long => 8,
                // As for the 56 rows of convnext-depthwise.
                rows if rows.div_ceil(14) == rows.div_ceil(16) => 14,
                _ => 16,
            },
            single: axis.taps() == taps && problem.channels() == 1,
            one_line: (0..3)
                .filter(|&other| other != index)
                .all(|other| problem.axes[other].kernel == 1 && problem.axes[other].phases == 1),
            clipped: problem.axes.iter().any(|axis| axis.taps() > MOST_TRIED_TAPS),
            taps,
            ragged: axis.phases > 1 || !axis.taps().is_multiple_of(taps),
            merged: axis.merged,
            merged_taps: if axis.merged > 1 { problem.weight.spatial()[index] } else { taps },
            row_step: axis.row_step,
            tap_step: axis.tap_step,
        }
    }

    /// A wgrad skips the rows past the last, and with 14 rows of bf16 it spills.
    pub fn for_reduction(self) -> Self {
        Self { rows: self.rows.next_power_of_two(), ..self }
    }

    /// The most trips of a unit's loop over each axis's taps.
    pub fn trips(&self, problem: &Problem) -> [usize; 3] {
        std::array::from_fn(|index| {
            let (axis, is_own) = (problem.axes[index], index == self.axis);
            let (span, at_once) = if is_own { (self.span(), self.taps) } else { (0, 1) };
            let meeting = axis.source.saturating_add(span) / axis.tap_step.unsigned_abs().max(1);
            let most = if self.clipped { meeting.saturating_add(at_once) } else { usize::MAX };
            axis.taps().min(most).div_ceil(at_once)
        })
    }

    /// From the first row's place in the source to the last one's.
    pub fn span(&self) -> usize {
        (self.rows - 1) * self.row_step
    }

    pub fn spatial_tile(&self) -> [usize; 3] {
        std::array::from_fn(|axis| if axis == self.axis { self.rows } else { 1 })
    }

    /// One of the two axes that the strip does not lie along.
    pub fn other_axis(&self, which: usize) -> usize {
        which + usize::from(which >= self.axis)
    }

    /// From the segment's first element to the first row's first tap. Phases step backwards.
    fn lead(&self) -> usize {
        if self.tap_step < 0 { (self.taps - 1) * self.tap_step.unsigned_abs() } else { 0 }
    }

    fn place(&self, row: usize, tap: usize) -> usize {
        (self.lead() + row * self.row_step).wrapping_add_signed(tap as isize * self.tap_step)
    }

    /// The places in the segment that some tap reads, in order.
    fn places(&self) -> Vec<usize> {
        let taps = |row| (0..self.taps).map(move |tap| self.place(row, tap));
        let mut places: Vec<usize> = (0..self.rows).flat_map(taps).collect();
        places.sort_unstable();
        places.dedup();
        places
    }

    /// Which of the loaded elements a row's tap reads.
    pub fn slot(&self, row: usize, tap: usize) -> usize {
        self.places().partition_point(|&place| place < self.place(row, tap))
    }
}

/// The elements that a strip reads from `tap` on, in `R` groups, with zeros for padding.
#[cube]
pub fn load_segment<E: Numeric, N: Size, A: Numeric, R: Size>(
    gather: &Gather,
    source: &Strided<E, N>,
    patch: &Patch,
    tap: &Tap,
    channel: usize,
    #[comptime] strip: StripShape,
) -> Sequence<Vector<A, R>> {
    let axis = comptime![strip.axis];
    let lead = comptime![strip.lead()];
    let stride = source.stride(comptime![axis + 2]);
    let first = patch.origin[axis] + tap.shift[axis] - lead;
    let offset = patch.offset + tap.source_offset + channel * source.stride(CHANNEL);
    // Divided once, from the start of the line, because a place in the padding may wrap below zero.
    let (line, step) = ((offset - (first + lead) * stride) / N::value(), stride / N::value());
    let start = line + first * step;
    let group_stride = gather.channels * source.stride(CHANNEL);
    let mut segment = Sequence::new();
    #[unroll]
    for slot in 0..comptime![strip.places().len()] {
        let place = comptime![strip.places()[slot]];
        let inside = first + place < gather.axes.index(axis).source;
        let mut values = Vector::<E, R>::zero();
        if inside {
            values = source.read_indexed::<E, R>(start + place * step, group_stride);
        }
        segment.push(convert::<E, A, R>(values));
    }
    segment
}

/// Whether a tap is inside the source on the two axes that the strip does not lie along.
#[cube]
pub fn crosses_source(
    gather: &Gather,
    patch: &Patch,
    tap: &Tap,
    #[comptime] strip: StripShape,
) -> bool {
    gather.inside_on(comptime![strip.other_axis(0)], patch, tap)
        & gather.inside_on(comptime![strip.other_axis(1)], patch, tap)
}

/// `values`, with the one on the strip's axis times `scale` plus `extra`.
#[cube]
pub fn along_strip(
    values: &Sequence<usize>,
    scale: usize,
    extra: usize,
    #[comptime] strip: StripShape,
) -> Sequence<usize> {
    let mut moved = Sequence::new();
    #[unroll]
    for axis in 0..3usize {
        let value = values[axis];
        moved.push(if comptime![axis == strip.axis] { value * scale + extra } else { value });
    }
    moved
}
