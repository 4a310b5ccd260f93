//! The positions that a thread works on at one time: which of their taps exist, and where they lie.

use cubecl::prelude::*;

use super::{
    arrays::uninitialised,
    destination::Destination,
    gemm::LINE_ELEMENTS,
    lines::{Contiguous, Line, Lines},
};
use crate::{
    gemm::coordinates::{Gather, Patch, Phase, Tap},
    internal::{Device, DeviceKind, Offsets, Strided, WIDTH, instructions::prefetch},
};

/// The most positions in a block. Their sums take half of a first-level cache under AVX2.
pub fn block_capacity(device: &Device) -> usize {
    // Elsewhere a unit's arrays and loops must stay short.
    if device.kind == DeviceKind::Processor { 240 } else { 24 }
}

/// The rows of a block as lines: runs of neighbours that step evenly through a tensor and a residual.
#[derive(CubeType)]
pub struct Places {
    pub rows: usize,
    lines: usize,
    /// For each line, its first row, the one after its last, and the first's two offsets.
    firsts: Array<usize>,
    ends: Array<usize>,
    offsets: Array<usize>,
    residuals: Array<usize>,
    /// The offsets that would continue the last line.
    next_offset: usize,
    next_residual: usize,
}

#[cube]
impl Places {
    pub fn new(#[comptime] capacity: usize) -> Places {
        Places {
            rows: 0,
            lines: 0,
            firsts: uninitialised::<usize>(capacity),
            ends: uninitialised::<usize>(capacity),
            offsets: uninitialised::<usize>(capacity),
            residuals: uninitialised::<usize>(capacity),
            next_offset: 0,
            next_residual: 0,
        }
    }

    pub fn clear(&mut self) {
        self.rows = 0;
        self.lines = 0;
        self.ends[0] = 0;
    }

    /// Adds `count` neighbouring rows. Without a residual, both offsets are the tensor's.
    pub fn push(&mut self, lines: &Lines, offset: usize, residual: usize, count: usize) {
        let follows = (self.lines > 0) & (self.ends[max(self.lines, 1) - 1] == self.rows);
        if !follows | (offset != self.next_offset) | (residual != self.next_residual) {
            self.firsts[self.lines] = self.rows;
            self.offsets[self.lines] = offset;
            self.residuals[self.lines] = residual;
            self.lines += 1;
        }
        self.rows += count;
        self.ends[self.lines - 1] = self.rows;
        self.next_offset = offset + count * lines.row;
        self.next_residual = residual + count * lines.residual_row;
    }

    /// Loads the panel whose first column is `first`, of `columns`.
    pub fn load<E: Numeric, A: Numeric, V: Size>(
        &self,
        lines: &Lines,
        tensor: &Strided<E, Const<1>>,
        range: (usize, usize),
        panel: &mut [Vector<A, V>],
        #[comptime] runs: usize,
    ) {
        for index in 0..self.lines {
            let line = self.line(lines, index, range, runs);
            lines.load_panel::<E, A, V>(tensor, &line, runs, true, panel);
        }
    }

    /// Finishes and stores such a panel, where column 0 has the bias of `channel`.
    pub fn store<E: Numeric, A: Numeric, V: Size>(
        &self,
        lines: &Lines,
        target: &mut Destination<E>,
        range: (usize, usize),
        channel: usize,
        sums: &[Vector<A, V>],
        #[comptime] runs: usize,
    ) {
        let (first, columns) = range;
        let biases = target.biases::<A, V>(channel + first, 1, columns - first, runs);
        for index in 0..self.lines {
            let line = self.line(lines, index, range, runs);
            target.store_line::<A, V>(lines, &line, sums, &biases, runs);
        }
    }

    /// Prefetches a range of columns, if they are neighbours, in part `n` of so many `parts` of each line.
    pub fn prefetch<E: Numeric>(
        &self,
        lines: &Lines,
        tensor: &Strided<E, Const<1>>,
        columns: (usize, usize),
        n: usize,
        #[comptime] parts: usize,
    ) {
        let (first, end) = columns;
        if comptime![lines.contiguous == Contiguous::Columns] {
            for index in 0..self.lines {
                for row in range_stepped(n, self.ends[index] - self.firsts[index], parts) {
                    for column in range_stepped(first, end, LINE_ELEMENTS) {
                        let offset = self.offsets[index] + row * lines.row + column;
                        prefetch::<Vector<E, Const<1>>>(tensor.vectors(), offset);
                    }
                }
            }
        }
    }

    fn line(&self, lines: &Lines, index: usize, range: (usize, usize), runs: usize) -> Line {
        let (first, columns) = range;
        Line {
            rows: self.ends[index] - self.firsts[index],
            columns: columns - first,
            offset: self.offsets[index] + first * lines.column,
            residual: self.residuals[index] + first * lines.residual_column,
            vector: self.firsts[index] * runs,
            pitch: runs,
        }
    }
}

/// A block's positions, sorted into the interior, whose every tap is inside the source, and the border.
#[derive(CubeType)]
pub struct Windows {
    interior: usize,
    pub border: usize,
    /// The border's rows from the front, and the interior's from the back.
    rows: Array<usize>,
    /// The three coordinates of each border position's first tap.
    origins: Array<usize>,
    #[cube(comptime)]
    capacity: usize,
}

#[cube]
impl Windows {
    pub fn new(#[comptime] capacity: usize) -> Windows {
        let (rows, origins) =
            (uninitialised::<usize>(capacity), uninitialised::<usize>(comptime![3 * capacity]));
        Windows { interior: 0, border: 0, rows, origins, capacity }
    }

    pub fn clear(&mut self) {
        self.interior = 0;
        self.border = 0;
    }

    /// Adds `count` rows along the width from `patch` on, and notes where each starts in `sources`.
    ///
    /// `last_tap` is the phase's. A position that `may_be_interior` is one if that tap and the first
    /// are inside.
    #[allow(clippy::too_many_arguments, reason = "both kernels hold these apart")]
    pub fn push_line(
        &mut self,
        gather: &Gather,
        source: &Offsets,
        patch: &Patch,
        count: usize,
        last_tap: &Tap,
        may_be_interior: bool,
        sources: &mut Array<usize>,
    ) {
        let mut line_is_inside = may_be_interior;
        #[unroll]
        for axis in 0..2usize {
            line_is_inside &= (patch.origin[axis] < gather.axes.index(axis).source)
                & gather.inside_on(axis, patch, last_tap);
        }
        let (width, step) = (gather.axes.index(2usize).source, gather.axes.index(2usize).row_step);
        for index in 0..count {
            let (row, across) = (self.interior + self.border, patch.origin[2] + index * step);
            sources[row] = patch.offset + index * step * source.stride(WIDTH);
            if line_is_inside & (across < width) & (across + last_tap.shift[2] < width) {
                self.interior += 1;
                self.rows[comptime![self.capacity] - self.interior] = row;
            } else {
                self.rows[self.border] = row;
                self.origins[3 * self.border] = patch.origin[0];
                self.origins[3 * self.border + 1] = patch.origin[1];
                self.origins[3 * self.border + 2] = across;
                self.border += 1;
            }
        }
    }

    /// Lists the interior's rows, and returns how many they are.
    pub fn list_interior(&self, list: &mut Array<usize>) -> usize {
        for index in 0..self.interior {
            list[index] = self.rows[comptime![self.capacity - 1] - index];
        }
        self.interior
    }

    /// The same for those of the border that have this tap inside the source.
    pub fn list_border(&self, gather: &Gather, tap: &Tap, list: &mut Array<usize>) -> usize {
        let mut count = 0usize;
        for index in 0..self.border {
            let mut inside = true;
            #[unroll]
            for axis in 0..3usize {
                inside &= self.origins[3 * index + axis] + tap.shift[axis]
                    < gather.axes.index(axis).source;
            }
            list[count] = self.rows[index];
            count += usize::cast_from(inside);
        }
        count
    }
}

/// A phase's last tap, which lies furthest from its first on every axis.
#[cube]
pub fn last_tap(gather: &Gather, source: &Offsets, phase: &Phase) -> Tap {
    let mut counts = Sequence::<usize>::new();
    #[unroll]
    for axis in 0..3usize {
        counts.push(phase.axes.index(axis).taps - 1);
    }
    gather.tap(source, phase, &counts)
}
