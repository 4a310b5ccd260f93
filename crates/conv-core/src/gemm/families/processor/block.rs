//! The positions that a thread works on at one time: which of their taps exist, and where they lie.

use cubecl::prelude::*;

use super::lines::{Destination, Line, Lines, column_biases};
use crate::{
    gemm::coordinates::{Gather, Patch, Phase, Tap},
    internal::{Device, DeviceKind, Offsets, Strided},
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

    /// Adds a slot. Without a residual, both offsets are the tensor's.
    pub fn push(&mut self, lines: &Lines, offset: usize, residual: usize) {
        let follows = (self.lines > 0) & (self.ends[max(self.lines, 1) - 1] == self.slots);
        if !follows | (offset != self.next_offset) | (residual != self.next_residual) {
            self.firsts[self.lines] = self.slots;
            self.offsets[self.lines] = offset;
            self.residuals[self.lines] = residual;
            self.lines += 1;
        }
        self.slots += 1;
        self.ends[self.lines - 1] = self.slots;
        self.next_offset = offset + lines.row;
        self.next_residual = residual + lines.residual_row;
    }

    /// Loads the panel whose first column is `first`, of `columns`.
    pub fn load<E: Numeric, A: Numeric, V: Size>(
        &self,
        lines: &Lines,
        tensor: &Strided<E, Const<1>>,
        first: usize,
        columns: usize,
        panel: &mut [Vector<A, V>],
        #[comptime] runs: usize,
    ) {
        for run in 0..runs {
            let column = min(first + run * V::value(), columns - 1);
            for index in 0..self.lines {
                let line = self.line(lines, index, column, columns, run, runs);
                lines.load::<E, A, V>(tensor, &line, panel);
            }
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
        for run in 0..min((columns - first).div_ceil(V::value()), runs) {
            let column = first + run * V::value();
            let biases =
                column_biases::<E, A, V>(&target.finisher, channel + column, 1, columns - column);
            for index in 0..self.lines {
                let line = self.line(lines, index, column, columns, run, runs);
                lines.store::<E, A, V>(target, &line, sums, biases);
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
    border: usize,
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

    /// Adds the next slot. `last_tap` is the phase's, and a position that `may_be_interior` is
    /// one if that tap and the first are inside.
    pub fn push(&mut self, gather: &Gather, patch: &Patch, last_tap: &Tap, may_be_interior: bool) {
        let mut interior = may_be_interior & gather.inside(patch, last_tap);
        #[unroll]
        for axis in 0..3usize {
            interior &= patch.origin[axis] < gather.axes.index(axis).source;
        }
        let slot = self.interior + self.border;
        if interior {
            self.interior += 1;
            self.slots[comptime![self.capacity] - self.interior] = slot;
        } else {
            self.slots[self.border] = slot;
            #[unroll]
            for axis in 0..3usize {
                self.origins[3 * self.border + axis] = patch.origin[axis];
            }
            self.border += 1;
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
