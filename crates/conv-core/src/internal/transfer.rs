//! Kernels in which each unit writes a run of one tensor from the elements of another.

use cubecl::prelude::*;

use super::{CellGrid, Cells, Device, DeviceKind, Layout, Offsets, Runs};
use crate::{Variant, tensor::Element};

/// How the elements of a run move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Movement {
    /// From a run of the source.
    Together,
    /// From separate places in the source, to one access of the target.
    Gathered,
    /// Each by itself. Only a processor then has runs, since its compiler joins neighbours.
    Apart,
}

/// A unit's run along `axis`, and the elements in each of its loads and stores.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub axis: usize,
    pub run: usize,
    pub load: usize,
    pub store: usize,
    /// Whether the source's and the target's neighbours along the axis are neighbours in memory.
    contiguous: [bool; 2],
}

impl Transfer {
    pub fn new(
        device: &Device,
        runs: &Runs,
        [source, target]: [&Layout; 2],
        movement: Movement,
    ) -> Self {
        let (axis, lanes) = (runs.axis, device.register_lanes(f32::TYPE));
        let is_processor = device.kind == DeviceKind::Processor;
        let (load, store) = match movement {
            Movement::Together => (runs.widest_access(source), runs.widest_access(target)),
            Movement::Gathered if is_processor => (1, runs.widest_access(target).min(lanes)),
            Movement::Gathered => (1, runs.widest_access(target)),
            Movement::Apart => (1, 1),
        };
        let contiguous = [source, target].map(|tensor| is_processor && tensor.strides[axis] == 1);
        let aligned = Self { axis, run: load.max(store), load, store, contiguous };
        let may_overlap = is_processor && runs.variant != Variant::Scalar;
        if may_overlap && aligned.run < lanes && target.shape[axis] >= lanes {
            return Self { run: lanes, load: 1, store: 1, ..aligned };
        }
        aligned
    }

    /// A cell for each run of a space whose run axis is the target's.
    pub fn cells(&self, shape: [usize; 5]) -> CellGrid {
        CellGrid::new(shape, self.axis).with_runs(self.axis, self.run)
    }

    pub fn arg(&self, shape: [usize; 5]) -> RunCellsLaunch {
        RunCellsLaunch::new(
            self.cells(shape).arg(),
            shape[self.axis] - self.run,
            self.axis,
            self.contiguous,
        )
    }
}

/// A [`Transfer`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct RunCells {
    cells: Cells,
    last_start: usize,
    #[cube(comptime)]
    pub axis: usize,
    #[cube(comptime)]
    contiguous: [bool; 2],
}

#[cube]
impl RunCells {
    /// The five coordinates at which this unit's run starts. A unit past the last run ends here.
    ///
    /// A run that would overhang its axis overlaps the one before it, and writes the same values again.
    pub fn claim(&self) -> Sequence<usize> {
        let cell = self.cells.claim();
        let mut place = Sequence::<usize>::new();
        #[unroll]
        for axis in 0..5usize {
            let coordinate = if comptime![axis == 0] {
                cell.batch
            } else if comptime![axis == 1] {
                cell.channel
            } else {
                cell.position[comptime![axis - 2]]
            };
            if comptime![axis == self.axis] {
                place.push(min(coordinate, self.last_start));
            } else {
                place.push(coordinate);
            }
        }
        place
    }

    pub fn source_step(&self, source: &Offsets) -> usize {
        self.step(source, 0usize)
    }

    pub fn target_step(&self, target: &Offsets) -> usize {
        self.step(target, 1usize)
    }

    fn step(&self, tensor: &Offsets, #[comptime] which: usize) -> usize {
        if comptime![self.contiguous[which]] {
            1usize.runtime()
        } else {
            tensor.stride(comptime![self.axis])
        }
    }
}
