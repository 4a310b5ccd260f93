//! The positions that a thread works on at one time: which of their taps exist, and where they lie.

use cubecl::prelude::*;

use super::lines::{Destination, Line, Lines, column_biases, run_column};
use crate::{
    gemm::coordinates::{Gather, Patch, Phase, Tap},
    internal::{Device, DeviceKind, Offsets, Strided, WIDTH},
};

/// The most positions in a block. Their sums take half of a first-level cache under AVX2.
pub fn block_capacity(device: &Device) -> usize {
    // Elsewhere a unit's arrays and loops must stay short.
    if device.kind == DeviceKind::Processor { 240 } else { 24 }
}

/// The slots of a block as lines: runs of neighbours that step evenly through a tensor and a residual.
#[derive(CubeType)]
pub struct Places {
    pub slots: usize,
    lines: usize,
    /// For each line, its first slot, the one after its last, and the first's two offsets.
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
            slots: 0,
            lines: 0,
            firsts: Array::new(capacity),
            ends: Array::new(capacity),
            offsets: Array::new(capacity),
            residuals: Array::new(capacity),
            next_offset: 0,
            next_residual: 0,
        }
    }

    pub fn clear(&mut self) {
        self.slots = 0;
        self.lines = 0;
        self.ends[0] = 0;
    }

    /// Adds `count` neighbouring slots. Without a residual, both offsets are the tensor's.
    pub fn push(&mut self, lines: &Lines, offset: usize, residual: usize, count: usize) {
        let follows = (self.lines > 0) & (self.ends[max(self.lines, 1) - 1] == self.slots);
        if !follows | (offset != self.next_offset) | (residual != self.next_residual) {
            self.firsts[self.lines] = self.slots;
            self.offsets[self.lines] = offset;
            self.residuals[self.lines] = residual;
            self.lines += 1;
        }
        self.slots += count;
        self.ends[self.lines - 1] = self.slots;
        self.next_offset = offset + count * lines.row;
        self.next_residual = residual + count * lines.residual_row;
    }

    /// Loads the panel whose first column is `first`, of `columns`.
    pub fn load<E: Numeric, N: Size, A: Numeric, V: Size>(
        &self,
        lines: &Lines,
        tensor: &Strided<E, N>,
        first: usize,
        columns: usize,
        panel: &mut [Vector<A, V>],
        #[comptime] runs: usize,
    ) {
        if lines.moves_rows::<V>(columns - first) {
            for index in 0..self.lines {
                for slot in self.firsts[index]..self.ends[index] {
                    let row = self.offsets[index] + (slot - self.firsts[index]) * lines.row + first;
                    #[unroll]
                    for run in 0..runs {
                        let offset = row + run_column::<V>(run, columns - first);
                        panel[slot * runs + run] = tensor.read::<A, V>(offset, 1);
                    }
                }
            }
        } else {
            for run in 0..runs {
                let column = first + run_column::<V>(run, columns - first);
                for index in 0..self.lines {
                    let line = self.line(lines, index, column, columns, run, runs);
                    lines.load::<E, N, A, V>(tensor, &line, panel);
                }
            }
        }
    }

    /// Finishes and stores such a panel, where column 0 has the bias of `channel`.
    pub fn store<E: Numeric, N: Size, A: Numeric, V: Size>(
        &self,
        lines: &Lines,
        target: &mut Destination<E, N>,
        range: (usize, usize),
        channel: usize,
        sums: &[Vector<A, V>],
        #[comptime] runs: usize,
    ) {
        let (first, columns) = range;
        if lines.moves_rows::<V>(columns - first) {
            let mut biases = Sequence::<Vector<A, V>>::new();
            #[unroll]
            for run in 0..runs {
                let column = first + run_column::<V>(run, columns - first);
                biases.push(target.finisher.biases::<A, V>(channel + column, 1));
            }
            for index in 0..self.lines {
                for slot in self.firsts[index]..self.ends[index] {
                    let row = slot - self.firsts[index];
                    let offset = self.offsets[index] + row * lines.row;
                    let residual = self.residuals[index] + row * lines.residual_row;
                    #[unroll]
                    for run in 0..runs {
                        let column = first + run_column::<V>(run, columns - first);
                        let residuals = target.finisher.residuals::<A, V>(residual + column, 1);
                        let values = target.finisher.apply::<A, V>(
                            sums[slot * runs + run],
                            biases[run],
                            residuals,
                        );
                        target.tensor.write::<A, V>(offset + column, 1, values);
                    }
                }
            }
        } else {
            for run in 0..min((columns - first).div_ceil(V::value()), runs) {
                let column = first + run_column::<V>(run, columns - first);
                let biases = column_biases::<E, N, A, V>(
                    &target.finisher,
                    channel + column,
                    1,
                    columns - column,
                );
                for index in 0..self.lines {
                    let line = self.line(lines, index, column, columns, run, runs);
                    lines.store::<E, N, A, V>(target, &line, sums, biases);
                }
            }
        }
    }

    fn line(
        &self,
        lines: &Lines,
        index: usize,
        column: usize,
        columns: usize,
        run: usize,
        runs: usize,
    ) -> Line {
        Line {
            rows: self.ends[index] - self.firsts[index],
            columns: columns - column,
            offset: self.offsets[index] + column * lines.column,
            residual: self.residuals[index] + column * lines.residual_column,
            vector: self.firsts[index] * runs + run,
            pitch: runs,
        }
    }
}

/// A block's positions, sorted into the interior, whose every tap is inside the source, and the border.
#[derive(CubeType)]
pub struct Windows {
    interior: usize,
    pub border: usize,
    /// The border's slots from the front, and the interior's from the back.
    slots: Array<usize>,
    /// The three coordinates of each border position's first tap.
    origins: Array<usize>,
    #[cube(comptime)]
    capacity: usize,
}

#[cube]
impl Windows {
    pub fn new(#[comptime] capacity: usize) -> Windows {
        let (slots, origins) = (Array::new(capacity), Array::new(comptime![3 * capacity]));
        Windows { interior: 0, border: 0, slots, origins, capacity }
    }

    pub fn clear(&mut self) {
        self.interior = 0;
        self.border = 0;
    }

    /// Adds `count` slots along the width from `patch` on, and notes where each starts in `sources`.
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
            let (slot, across) = (self.interior + self.border, patch.origin[2] + index * step);
            sources[slot] = patch.offset + index * step * source.stride(WIDTH);
            if line_is_inside & (across < width) & (across + last_tap.shift[2] < width) {
                self.interior += 1;
                self.slots[comptime![self.capacity] - self.interior] = slot;
            } else {
                self.slots[self.border] = slot;
                self.origins[3 * self.border] = patch.origin[0];
                self.origins[3 * self.border + 1] = patch.origin[1];
                self.origins[3 * self.border + 2] = across;
                self.border += 1;
            }
        }
    }

    /// Lists the interior's slots, and returns how many they are.
    pub fn list_interior(&self, list: &mut Array<usize>) -> usize {
        for index in 0..self.interior {
            list[index] = self.slots[comptime![self.capacity - 1] - index];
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
            list[count] = self.slots[index];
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
