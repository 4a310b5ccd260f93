//! Where each row and tap of the GEMM lies in the source, the weight and the output.
//!
//! Source coordinates are unsigned and wrap below zero, so one comparison covers both borders.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::problem::{GatherAxis, Problem};
use crate::internal::{Strided, unravel};

/// A [`GatherAxis`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct AxisMap {
    source: usize,
    pub output: usize,
    kernel: usize,
    pub phases: usize,
    pub by_phases: FastDivmod<usize>,
    /// By gcd(stride, dilation): only one residue in that many has any tap.
    by_common: FastDivmod<usize>,
    by_tap_period: FastDivmod<usize>,
    tap_period: usize,
    row_step: usize,
    tap_step: isize,
    dilation: usize,
    lead: isize,
    lift: usize,
}

impl AxisMapLaunch {
    fn of(axis: GatherAxis) -> Self {
        let GatherAxis {
            source,
            output,
            kernel,
            phases,
            row_step,
            tap_step,
            tap_period,
            dilation,
            lead,
            lift,
            ..
        } = axis;
        let common = phases / tap_period;
        Self::new(
            source, output, kernel, phases, phases, common, tap_period, tap_period, row_step,
            tap_step, dilation, lead, lift,
        )
    }
}

/// One axis of a [`Phase`].
#[derive(CubeType)]
pub struct PhaseAxis {
    pub residue: usize,
    origin: usize,
    first_tap: usize,
    taps: usize,
}

#[cube]
impl AxisMap {
    /// Phases are numbered by their first tap rather than their residue, which needs no modular
    /// inverse: tap k reaches the residue (k·dilation - before) mod stride.
    fn phase(&self, number: usize) -> PhaseAxis {
        let (first_tap, gap) = self.by_common.div_mod(number);
        let (carry, residue) = self.by_phases.div_mod(first_tap * self.dilation + gap + self.lift);
        let mut taps = 0;
        if gap == 0 && first_tap < self.kernel {
            taps = self.by_tap_period.div(self.kernel - 1 - first_tap) + 1;
        }
        PhaseAxis { residue, origin: usize::cast_from(self.lead) - carry, first_tap, taps }
    }
}

/// The outputs that share a residue on every axis, and the taps that reach them.
#[derive(CubeType)]
pub struct Phase {
    pub axes: Sequence<PhaseAxis>,
}

#[cube]
impl Phase {
    pub fn tap_count(&self) -> usize {
        self.axes.index(0usize).taps * self.axes.index(1usize).taps * self.axes.index(2usize).taps
    }
}

/// A row of the GEMM.
#[derive(CubeType)]
pub struct Row {
    pub batch: usize,
    pub position: Sequence<usize>,
}

/// A row of the left matrix: where its first tap lies in the source.
#[derive(CubeType)]
pub struct Patch {
    pub offset: usize,
    origin: Sequence<usize>,
}

/// One tap of a phase, relative to any [`Patch`].
#[derive(CubeType)]
pub struct Tap {
    pub source_offset: usize,
    /// Its place in the kernel.
    pub position: Sequence<usize>,
    /// That place, flattened.
    pub index: usize,
    shift: Sequence<usize>,
}

/// Counts through a phase's taps with additions alone.
#[derive(CubeType)]
pub struct TapCounter {
    counts: Array<usize>,
}

#[cube]
impl TapCounter {
    pub fn start() -> TapCounter {
        let mut counts = Array::new(3usize);
        #[unroll]
        for axis in 0..3usize {
            counts[axis] = 0;
        }
        TapCounter { counts }
    }

    pub fn advance(&mut self, phase: &Phase) {
        self.counts[2] += 1;
        #[unroll]
        for carry in 0..2usize {
            let axis = comptime![2 - carry];
            let wraps = self.counts[axis] == phase.axes.index(axis).taps;
            self.counts[axis] = select(wraps, 0, self.counts[axis]);
            self.counts[comptime![axis - 1]] += usize::cast_from(wraps);
        }
    }
}

/// A [`Problem`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Gather {
    pub axes: Sequence<AxisMap>,
    row_extents: Sequence<FastDivmod<usize>>,
    pub rows: usize,
    pub columns: usize,
    pub channels: usize,
    #[cube(comptime)]
    leaves_source: bool,
}

impl GatherLaunch {
    pub fn of(problem: &Problem) -> Self {
        Self::new(
            problem.axes.map(AxisMapLaunch::of).into(),
            problem.axes.map(|axis| axis.rows()).into(),
            problem.rows(),
            problem.columns(),
            problem.channels(),
            problem.leaves_source(),
        )
    }
}

#[cube]
impl Gather {
    pub fn phase(&self, numbers: &Sequence<usize>) -> Phase {
        let mut axes = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            axes.push(self.axes.index(axis).phase(numbers[axis]));
        }
        Phase { axes }
    }

    /// Rows past the last repeat it, so that loads need no check for them.
    pub fn row(&self, index: usize) -> Row {
        let digits = unravel(min(index, self.rows - 1), &self.row_extents);
        let mut position = Sequence::new();
        #[unroll]
        for axis in 1..4usize {
            position.push(digits[axis]);
        }
        Row { batch: digits[0], position }
    }

    pub fn patch<E: Numeric, N: Size>(
        &self,
        source: &Strided<E, N>,
        group: usize,
        phase: &Phase,
        row: &Row,
    ) -> Patch {
        let mut origin = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            origin.push(
                row.position[axis] * self.axes.index(axis).row_step + phase.axes.index(axis).origin,
            );
        }
        let offset = source.channel_offset(row.batch, group * self.channels)
            + source.spatial_offset(&origin);
        Patch { offset, origin }
    }

    pub fn tap<E: Numeric, N: Size>(
        &self,
        source: &Strided<E, N>,
        phase: &Phase,
        counter: &TapCounter,
    ) -> Tap {
        let mut shift = Sequence::new();
        let mut position = Sequence::new();
        let mut index = 0;
        #[unroll]
        for axis in 0..3usize {
            let map = &self.axes[axis];
            let place = phase.axes.index(axis).first_tap + counter.counts[axis] * map.tap_period;
            shift.push(counter.counts[axis] * usize::cast_from(map.tap_step));
            position.push(place);
            index = index * map.kernel + place;
        }
        Tap { source_offset: source.spatial_offset(&shift), position, index, shift }
    }

    /// Whether a patch's tap is in the source rather than the padding. It costs nothing in a
    /// problem that has no padding.
    pub fn inside(&self, patch: &Patch, tap: &Tap) -> bool {
        if comptime![self.leaves_source] {
            (patch.origin[0] + tap.shift[0] < self.axes.index(0usize).source)
                & (patch.origin[1] + tap.shift[1] < self.axes.index(1usize).source)
                & (patch.origin[2] + tap.shift[2] < self.axes.index(2usize).source)
        } else {
            true.runtime()
        }
    }
}
