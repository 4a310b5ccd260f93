//! The box of the source that a spatial tile reads through all its taps.

use cubecl::prelude::*;

use crate::{
    gemm::{
        coordinates::{RowGrid, place_in},
        problem::Problem,
    },
    internal::saturating_product,
};

/// A spatial tile of rows, and the box of the source that their taps read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Halo {
    pub spatial_tile: [usize; 3],
    pub size: [usize; 3],
    /// From the box's corner to the first tap of the first row. Phases step backwards.
    pub lead: [usize; 3],
    pub row_steps: [usize; 3],
    /// Runs from one position to the next.
    pub pitch: usize,
}

impl Halo {
    pub fn new(problem: &Problem, spatial_tile: [usize; 3], pitch: usize) -> Self {
        let spans = problem.axes.map(|axis| (axis.taps() - 1) * axis.tap_step.unsigned_abs());
        let row_steps = problem.axes.map(|axis| axis.row_step);
        let size = std::array::from_fn(|axis| {
            (spatial_tile[axis] - 1).saturating_mul(row_steps[axis]).saturating_add(spans[axis] + 1)
        });
        let lead =
            std::array::from_fn(
                |axis| if problem.axes[axis].tap_step < 0 { spans[axis] } else { 0 },
            );
        Self { spatial_tile, size, lead, row_steps, pitch }
    }

    pub fn positions(&self) -> usize {
        saturating_product(self.size)
    }

    /// In loads of one row from the source, each of which costs about as much as multiplying it.
    pub fn cost(&self, problem: &Problem) -> usize {
        let tiles = RowGrid::new(1, problem.row_extents(), self.spatial_tile).spatial_tiles();
        let products = saturating_product(self.spatial_tile).saturating_mul(problem.phase_taps());
        tiles.saturating_mul(products.saturating_add(self.positions()))
    }

    /// Positions from one place to the next on each axis.
    pub fn strides(&self) -> [usize; 3] {
        [self.size[1] * self.size[2], self.size[2], 1]
    }
}

/// How many positions a row of the spatial tile lies after its first.
#[cube]
pub fn halo_position(row: usize, #[comptime] halo: Halo) -> usize {
    let place = place_in(row, halo.spatial_tile);
    let mut position = 0;
    #[unroll]
    for axis in 0..3usize {
        position += place[axis] * comptime![halo.row_steps[axis] * halo.strides()[axis]];
    }
    position
}
