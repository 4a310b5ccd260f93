//! A spatial tile, and the box of the source that a thread keeps for it.
//!
//! The thread copies the box into its cache, with zeros for padding. From there every layout is the
//! same, and a multiply-add is one aligned load. The kernels are bound by those loads for large
//! windows, and by memory for small ones.

pub mod gather;
pub mod reduction;

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use crate::{
    gemm::{
        coordinates::{Gather, GatherLaunch, Phase, Row, Tap},
        families::processor::shared::{
            lines::{Line, Lines, Steps},
            strip::STRIP,
        },
        problem::{GatherAxis, Problem},
    },
    internal::{CHANNEL, Device, DeviceKind, Strided, WIDTH, saturating_product, unravel},
};

/// A larger halo is loaded less often, and this one still stays near the first-level cache.
const HALO_ELEMENTS: usize = 16_384;

#[derive(Clone, Copy, Debug)]
pub struct HaloTiling {
    /// The rows of a tile, and the positions of its halo.
    pub tile: [usize; 3],
    size: [usize; 3],
    /// The most vectors that a thread holds of a halo, and of a tile.
    pub capacity: usize,
}

impl HaloTiling {
    /// The tile whose halo fits a thread and is loaded the least often.
    pub fn new(device: &Device, problem: &Problem, lanes: usize) -> Option<Self> {
        // Elsewhere a unit's arrays and loops must stay short.
        let capacity =
            if device.kind == DeviceKind::Processor { HALO_ELEMENTS / lanes } else { 256 };
        let extents = problem.row_extents();
        let with = |tile: [usize; 3]| {
            let size = std::array::from_fn(|index| {
                let axis = problem.axes[index];
                let rows = if index == 2 { tile[2].next_multiple_of(STRIP) } else { tile[index] };
                (rows - 1).saturating_mul(axis.row_step).saturating_add(span(&axis) + 1)
            });
            Self { tile, size, capacity }
        };
        let loads = |tiling: &Self| {
            let tiles = (0..3).map(|axis| extents[axis].div_ceil(tiling.tile[axis]));
            saturating_product(tiles.chain(tiling.size))
        };
        // Halve the axis that costs the fewest loads, until the halo fits.
        let mut tiling = with(extents);
        while saturating_product(tiling.size) > capacity {
            let halved = |axis: usize| {
                let mut tile = tiling.tile;
                tile[axis] = tile[axis].div_ceil(2);
                tile[2] = tile[2].next_multiple_of(STRIP).min(extents[2]);
                (tile != tiling.tile).then(|| with(tile))
            };
            // A short line costs more than its loads.
            let cost = |tiling: &Self| {
                loads(tiling).saturating_add(loads(tiling) / tiling.size[2] * 2 * STRIP)
            };
            tiling = (0..3).filter_map(halved).min_by_key(cost)?;
        }
        Some(tiling)
    }

    pub fn counts(&self, problem: &Problem) -> [usize; 3] {
        std::array::from_fn(|axis| problem.row_extents()[axis].div_ceil(self.tile[axis]))
    }

    /// A bound on the loop iterations that one channel of one tile takes.
    pub fn iterations(&self, problem: &Problem) -> usize {
        (problem.phase_taps() + 16).saturating_mul(self.capacity / 2)
    }

    pub fn arg(&self, problem: &Problem) -> HalosLaunch {
        // Phases step backwards from their first tap.
        let lead = problem.axes.map(|axis| if axis.tap_step < 0 { span(&axis) } else { 0 });
        HalosLaunch::new(
            GatherLaunch::comparing(problem),
            Steps::of(&problem.source, 1, problem.channels()).arg(),
            self.counts(problem).into(),
            problem.row_extents().into(),
            self.tile.into(),
            self.size.into(),
            lead.into(),
            problem.axes.map(|axis| axis.row_step).into(),
            problem.groups,
        )
    }
}

/// From a phase's first tap to its last.
fn span(axis: &GatherAxis) -> usize {
    (axis.taps() - 1).saturating_mul(axis.tap_step.unsigned_abs())
}

/// A [`HaloTiling`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Halos {
    pub gather: Gather,
    lines: Lines,
    counts: Sequence<FastDivmod<usize>>,
    extents: Sequence<usize>,
    tile: Sequence<usize>,
    size: Sequence<usize>,
    /// From the halo's corner to the first tap of the first row.
    lead: Sequence<usize>,
    pub row_steps: Sequence<usize>,
    pub groups: usize,
}

/// A tile's first row, and how many rows it has on each axis.
#[derive(CubeType)]
pub struct SpatialTile {
    pub corner: Row,
    pub rows: Sequence<usize>,
}

#[cube]
impl Halos {
    /// The tile with this number, among those of the whole batch.
    pub fn tile(&self, index: usize) -> SpatialTile {
        let digits = unravel(index, &self.counts);
        let mut position = Sequence::<usize>::new();
        let mut rows = Sequence::<usize>::new();
        #[unroll]
        for axis in 0..3usize {
            position.push(digits[comptime![axis + 1]] * self.tile[axis]);
            rows.push(min(self.extents[axis] - position[axis], self.tile[axis]));
        }
        SpatialTile { corner: Row { batch: digits[0], position }, rows }
    }

    /// Loads a tile's halo in one channel of the groups from `group` on.
    pub fn load<E: Numeric, A: Numeric, V: Size>(
        &self,
        source: &Strided<E, Const<1>>,
        tile: &SpatialTile,
        phase: &Phase,
        group: usize,
        channel: usize,
        halo: &mut [Vector<A, V>],
    ) {
        let patch = self.gather.patch(&source.offsets, group, phase, &tile.corner);
        let (first, width) = (patch.origin[2] - self.lead[2], self.size[2]);
        // The part of each line that is inside the source. A coordinate below zero has wrapped around.
        let length = self.gather.axes.index(2usize).source;
        let before = select(first < length, 0, min(0 - first, width));
        let inside =
            select(first + before < length, min(length - (first + before), width - before), 0);
        let corner =
            patch.offset + channel * source.stride(CHANNEL) - source.spatial_offset(&self.lead);
        for z in 0..self.size[0] {
            for y in 0..self.size[1] {
                let exists = (patch.origin[0] - self.lead[0] + z
                    < self.gather.axes.index(0usize).source)
                    & (patch.origin[1] - self.lead[1] + y < self.gather.axes.index(1usize).source);
                let (vector, rows) = ((z * self.size[1] + y) * width, select(exists, inside, 0));
                for x in 0..width - rows {
                    halo[vector + select(x < before, x, x + rows)] = Vector::zero();
                }
                let offset = corner
                    + z * source.stride(2usize)
                    + y * source.stride(3usize)
                    + before * source.stride(WIDTH);
                let line = Line {
                    rows,
                    columns: self.groups - group,
                    offset,
                    residual: 0,
                    vector: vector + before,
                    pitch: 1,
                };
                self.lines.load::<E, A, V>(source, &line, halo);
            }
        }
    }

    /// Where a tap of the tile's first row lies in the halo.
    pub fn tap(&self, tap: &Tap) -> usize {
        let mut vector = 0usize;
        #[unroll]
        for axis in 0..3usize {
            vector = vector * self.size[axis] + self.lead[axis] + tap.shift[axis];
        }
        vector
    }

    /// How far a line of the tile lies from its first in the halo.
    pub fn line(&self, z: usize, y: usize) -> usize {
        (z * self.row_steps[0] * self.size[1] + y * self.row_steps[1]) * self.size[2]
    }
}

#[cube]
impl SpatialTile {
    /// The first row of one of its lines.
    pub fn line(&self, z: usize, y: usize) -> Row {
        let mut position = Sequence::<usize>::new();
        position.push(self.corner.position[0] + z);
        position.push(self.corner.position[1] + y);
        position.push(self.corner.position[2]);
        Row { batch: self.corner.batch, position }
    }
}
