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
    pub row_step: usize,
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

    /// How many taps into the phase its `tap`th lies on each axis. It divides, unlike a [`TapCounter`].
    pub fn counts(&self, tap: usize) -> Sequence<usize> {
        let (height, width) = (self.axes.index(1usize).taps, self.axes.index(2usize).taps);
        let mut counts = Sequence::new();
        counts.push(tap / width / height);
        counts.push(tap / width % height);
        counts.push(tap % width);
        counts
    }
}

/// A row of the left matrix: where its first tap lies in the source.
#[derive(CubeType)]
pub struct Patch {
    pub offset: usize,
    pub origin: Sequence<usize>,
    /// Under [`Bounds::Masked`], a bit for each tap of each axis that is inside the source.
    mask: u32,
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
    /// The bits that a patch's mask needs.
    bits: u32,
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

    pub fn move_to(&mut self, counts: &Sequence<usize>) {
        #[unroll]
        for axis in 0..3usize {
            self.counts[axis] = counts[axis];
        }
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
        self.advance_by(phase, 1usize)
    }

    /// The same by a number of `taps` that divides those of the width.
    pub fn advance_by(&mut self, phase: &Phase, #[comptime] taps: usize) -> bool {
        self.counts[2] += comptime![taps - 1];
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

/// How kernels tell the source from its padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bounds {
    /// No tap leaves the source.
    Unchecked,
    /// By comparing each coordinate.
    Compared,
    /// The same for taps, and by one test of a mask for columns, which may be checked for every element.
    Masked,
}

/// The bits of a mask for each axis.
const MASK_TAPS: usize = 10;

impl Bounds {
    fn of(problem: &Problem) -> Self {
        let short = problem.axes.iter().all(|axis| axis.tap_step == 1 && axis.kernel <= MASK_TAPS);
        // A mask pays where a unit checks many columns of one row.
        let many = problem.channels() < 4 || problem.source.dtype.size() == 2;
        match problem.leaves_source() {
            false => Self::Unchecked,
            true if short && many => Self::Masked,
            true => Self::Compared,
        }
    }
}

/// The left matrix of a [`Problem`] on the device.
#[derive(CubeType, CubeLaunch, Clone)]
#[expand(derive(Clone))]
pub struct Gather {
    pub axes: Sequence<AxisMap>,
    pub channels: usize,
    /// K, for the phase with the most taps.
    pub k: Interleaved,
    #[cube(comptime)]
    pub bounds: Bounds,
}

impl GatherLaunch {
    pub fn of(problem: &Problem) -> Self {
        Self::with_bounds(problem, Bounds::of(problem))
    }

    /// For a kernel that finds its own borders, and so is compiled once whatever the padding.
    pub fn comparing(problem: &Problem) -> Self {
        Self::with_bounds(problem, Bounds::Compared)
    }

    fn with_bounds(problem: &Problem, bounds: Bounds) -> Self {
        let taps = problem.axes.map(|axis| axis.taps());
        Self::new(
            problem.axes.map(AxisMapLaunch::of).into(),
            problem.channels(),
            InterleavedLaunch::always(taps, problem.channels()),
            bounds,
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

    /// The one phase of a plain convolution.
    pub fn only_phase(&self) -> Phase {
        let mut zeros = Sequence::new();
        #[unroll]
        for _ in 0..3usize {
            zeros.push(0usize);
        }
        self.phase(&zeros)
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
        let mut mask = 0u32;
        if comptime![self.bounds == Bounds::Masked] {
            #[unroll]
            for axis in 0..3usize {
                let first = taps_before(0 - origin[axis]);
                let end = taps_before(self.axes.index(axis).source - origin[axis]);
                mask |= (end - first) << comptime![(axis * MASK_TAPS) as u32];
            }
        }
        Patch { offset, origin, mask }
    }

    /// The tap that lies `counts` taps into its phase on each axis.
    pub fn tap(&self, source: &Offsets, phase: &Phase, counts: &Sequence<usize>) -> Tap {
        let mut shift = Sequence::new();
        let mut position = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            shift.push(counts[axis] * usize::cast_from(self.axes.index(axis).tap_step));
            position.push(self.tap_place(phase, counts, axis));
        }
        Tap {
            source_offset: source.spatial(&shift),
            position,
            index: self.tap_index(phase, counts),
            shift,
        }
    }

    pub fn tap_index(&self, phase: &Phase, counts: &Sequence<usize>) -> usize {
        let mut index = 0;
        #[unroll]
        for axis in 0..3usize {
            index = index * self.axes.index(axis).kernel + self.tap_place(phase, counts, axis);
        }
        index
    }

    fn tap_place(&self, phase: &Phase, counts: &Sequence<usize>, #[comptime] axis: usize) -> usize {
        phase.axes.index(axis).first_tap + counts[axis] * self.axes.index(axis).tap_period
    }

    /// The coordinates that the first row reads at that tap.
    pub fn first_source(&self, phase: &Phase, counts: &Sequence<usize>) -> Sequence<usize> {
        let mut source = Sequence::new();
        #[unroll]
        for axis in 0..3usize {
            source.push(
                phase.axes.index(axis).origin
                    + counts[axis] * usize::cast_from(self.axes.index(axis).tap_step),
            );
        }
        source
    }

    pub fn column(&self, source: &Offsets, phase: &Phase, index: usize) -> PatchColumn {
        let place = self.k.place(index);
        let mut exists = true;
        let mut bits = 0u32;
        #[unroll]
        for axis in 0..3usize {
            exists &= place.position[axis] < phase.axes.index(axis).taps;
            bits |= comptime![1u32 << (axis * MASK_TAPS)] << (place.position[axis] as u32 % 16);
        }
        let tap = self.tap(source, phase, &place.position);
        let tap = Tap {
            source_offset: tap.source_offset + place.channel * source.stride(CHANNEL),
            position: tap.position,
            index: tap.index,
            shift: tap.shift,
        };
        PatchColumn { tap, channel: place.channel, exists, bits: select(exists, bits, u32::MAX) }
    }

    /// The column that one unit of the plane has found, as far as a masked read needs it.
    pub fn column_of_unit(&self, own: &PatchColumn, #[comptime] unit: u32) -> PatchColumn {
        let tap = Tap {
            source_offset: plane_broadcast(own.tap.source_offset, unit),
            position: Sequence::new(),
            index: 0,
            shift: Sequence::new(),
        };
        PatchColumn { tap, channel: 0, exists: true, bits: plane_broadcast(own.bits, unit) }
    }

    /// Whether a column exists, and its tap of a patch is in the source.
    pub fn holds(&self, patch: &Patch, column: &PatchColumn) -> bool {
        if comptime![self.bounds == Bounds::Masked] {
            patch.mask & column.bits == column.bits
        } else {
            column.exists & self.inside(patch, &column.tap)
        }
    }

    /// Whether a patch's tap is in the source rather than the padding. It costs nothing in a
    /// problem that has no padding.
    pub fn inside(&self, patch: &Patch, tap: &Tap) -> bool {
        if comptime![self.bounds != Bounds::Unchecked] {
            self.inside_on(0usize, patch, tap)
                & self.inside_on(1usize, patch, tap)
                & self.inside_on(2usize, patch, tap)
        } else {
            true.runtime()
        }
    }

    /// The range of a phase's taps on one axis that meet the source, from a patch or from any
    /// that lies up to `span` further on.
    pub fn taps_meeting(
        &self,
        phase: &Phase,
        patch: &Patch,
        #[comptime] axis: usize,
        span: usize,
    ) -> (usize, usize) {
        let (map, origin) = (self.axes.index(axis), patch.origin[axis]);
        let (step, descends) =
            (usize::cast_from(map.tap_step), map.tap_step < isize::cast_from(0usize));
        let step = max(select(descends, 0 - step, step), 1);
        let first = select(descends, origin + 1 - map.source, 0 - origin - span);
        let end = select(descends, origin + span + 1, map.source - origin);
        (steps_to(first, step), min(steps_to(end, step), phase.axes.index(axis).taps))
    }

    pub fn inside_on(&self, #[comptime] axis: usize, patch: &Patch, tap: &Tap) -> bool {
        patch.origin[axis] + tap.shift[axis] < self.axes.index(axis).source
    }
}

/// The steps that cover a distance, or none if it has wrapped below zero.
#[cube]
fn steps_to(distance: usize, step: usize) -> usize {
    let is_ahead = isize::cast_from(distance) > isize::cast_from(0usize);
    select(is_ahead, (distance - 1) / step + 1, 0)
}

/// The bits of the taps before `count`, which may have wrapped below zero.
#[cube]
fn taps_before(count: usize) -> u32 {
    // CubeCL gives an `isize` literal 32 bits whatever the address type, which crashes LLVM.
    let (none, all) = (isize::cast_from(0usize), isize::cast_from(MASK_TAPS));
    (1u32 << clamp(isize::cast_from(count), none, all) as u32) - 1
}
