//! Where each element of the left matrix lies in the source.
//!
//! Source coordinates are unsigned and wrap below zero, so one comparison covers both borders.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{Interleaved, InterleavedLaunch, Row};
use crate::{
    gemm::problem::{GatherAxis, Problem},
    internal::{CHANNEL, Offsets},
};

/// A [`GatherAxis`] on the device.
#[derive(CubeType, CubeLaunch, Clone)]
#[expand(derive(Clone))]
pub struct AxisMap {
    pub source: usize,
    kernel: usize,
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
        let GatherAxis { source, kernel, phases, row_step, tap_step, tap_period, .. } = axis;
        let GatherAxis { dilation, lead, lift, .. } = axis;
        let common = phases / tap_period;
        Self::new(
            source, kernel, phases, common, tap_period, tap_period, row_step, tap_step, dilation,
            lead, lift,
        )
    }
}

/// One axis of a [`Phase`].
#[derive(CubeType)]
pub struct PhaseAxis {
    pub residue: usize,
    origin: usize,
    first_tap: usize,
    pub taps: usize,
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

/// A row of the left matrix: where its first tap lies in the source.
#[derive(CubeType)]
pub struct Patch {
    pub offset: usize,
    pub origin: Sequence<usize>,
}

/// One tap of a phase, relative to any [`Patch`].
#[derive(CubeType)]
pub struct Tap {
    pub source_offset: usize,
    /// Its place in the kernel.
    pub position: Sequence<usize>,
    /// That place, flattened.
    pub index: usize,
    pub shift: Sequence<usize>,
}

/// A column of the left matrix: a tap and a channel, whose offset the tap's includes.
#[derive(CubeType)]
pub struct PatchColumn {
    pub tap: Tap,
    pub channel: usize,
    pub exists: bool,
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

    pub fn counts(&self) -> Sequence<usize> {
        let mut counts = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            counts.push(self.counts[axis]);
        }
        counts
    }

    /// Moves to the next tap, or from the last back to the first, and says whether it did that.
    pub fn advance(&mut self, phase: &Phase) -> bool {
        let mut carry = true;
        #[unroll]
        for turn in 0..3usize {
            let axis = comptime![2 - turn];
            let count = self.counts[axis] + usize::cast_from(carry);
            carry = count == phase.axes.index(axis).taps;
            self.counts[axis] = select(carry, 0, count);
        }
        carry
    }
}

/// The left matrix of a [`Problem`] on the device.
#[derive(CubeType, CubeLaunch, Clone)]
#[expand(derive(Clone))]
pub struct Gather {
    pub axes: Sequence<AxisMap>,
    pub channels: usize,
    /// K, for the phase with the most taps.
    pub depth: Interleaved,
    #[cube(comptime)]
    pub leaves_source: bool,
}

impl GatherLaunch {
    pub fn of(problem: &Problem) -> Self {
        let taps = problem.axes.map(|axis| axis.taps());
        Self::new(
            problem.axes.map(AxisMapLaunch::of).into(),
            problem.channels(),
            InterleavedLaunch::always(taps, problem.channels()),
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

    /// The row and phase of a place in a space where each row's phases lie side by side.
    pub fn row_and_phase(&self, batch: usize, place: &Sequence<usize>) -> (Row, Phase) {
        let mut position = Sequence::new();
        let mut numbers = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            let (coordinate, number) = self.axes.index(axis).by_phases.div_mod(place[axis]);
            position.push(coordinate);
            numbers.push(number);
        }
        (Row { batch, position }, self.phase(&numbers))
    }

    pub fn patch(&self, source: &Offsets, group: usize, phase: &Phase, row: &Row) -> Patch {
        let mut origin = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            origin.push(
                row.position[axis] * self.axes.index(axis).row_step + phase.axes.index(axis).origin,
            );
        }
        let offset = source.channel(row.batch, group * self.channels) + source.spatial(&origin);
        Patch { offset, origin }
    }

    /// The tap that lies `counts` taps into its phase on each axis.
    pub fn tap(&self, source: &Offsets, phase: &Phase, counts: &Sequence<usize>) -> Tap {
        let mut shift = Sequence::new();
        let mut position = Sequence::new();
        let mut index = 0;
        #[unroll]
        for axis in 0..3usize {
            let map = &self.axes[axis];
            let place = phase.axes.index(axis).first_tap + counts[axis] * map.tap_period;
            shift.push(counts[axis] * usize::cast_from(map.tap_step));
            position.push(place);
            index = index * map.kernel + place;
        }
        Tap { source_offset: source.spatial(&shift), position, index, shift }
    }

    pub fn column(&self, source: &Offsets, phase: &Phase, index: usize) -> PatchColumn {
        let place = self.depth.place(index);
        let mut exists = true;
        #[unroll]
        for axis in 0..3usize {
            exists &= place.position[axis] < phase.axes.index(axis).taps;
        }
        let tap = self.tap(source, phase, &place.position);
        let tap = Tap {
            source_offset: tap.source_offset + place.channel * source.stride(CHANNEL),
            position: tap.position,
            index: tap.index,
            shift: tap.shift,
        };
        PatchColumn { tap, channel: place.channel, exists }
    }

    /// Whether a patch's tap is in the source rather than the padding. It costs nothing in a
    /// problem that has no padding.
    pub fn inside(&self, patch: &Patch, tap: &Tap) -> bool {
        if comptime![self.leaves_source] {
            self.inside_on(0usize, patch, tap)
                & self.inside_on(1usize, patch, tap)
                & self.inside_on(2usize, patch, tap)
        } else {
            true.runtime()
        }
    }

    pub fn inside_on(&self, #[comptime] axis: usize, patch: &Patch, tap: &Tap) -> bool {
        patch.origin[axis] + tap.shift[axis] < self.axes.index(axis).source
    }
}
