//! The box of the source that a spatial tile reads through all its taps.

use cubecl::prelude::*;

use crate::{
    gemm::{
        coordinates::{RowGrid, place_in},
        problem::Problem,
    },
    internal::{WIDTH, saturating_product},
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
    /// The positions of each load, which is above 1 only for a channels-first source.
    pub load_positions: usize,
    /// The neighbouring taps that each step multiplies, and the positions from one to the next.
    pub step_taps: usize,
    pub tap_step: isize,
    /// Present where there is a second copy: the steps over which the next block's halo is loaded.
    pub steps_ahead: Option<usize>,
}

impl Halo {
    /// With one copy, a tap in each step, and loads of up to `widest` positions.
    pub fn new(problem: &Problem, spatial_tile: [usize; 3], pitch: usize, widest: usize) -> Self {
        let spans = problem.axes.map(|axis| (axis.taps() - 1) * axis.tap_step.unsigned_abs());
        let row_steps = problem.axes.map(|axis| axis.row_step);
        let mut size: [usize; 3] = std::array::from_fn(|axis| {
            (spatial_tile[axis] - 1).saturating_mul(row_steps[axis]).saturating_add(spans[axis] + 1)
        });
        let mut lead: [usize; 3] =
            std::array::from_fn(
                |axis| if problem.axes[axis].tap_step < 0 { spans[axis] } else { 0 },
            );
        // The box grows along the width until it starts and ends with a whole load.
        let width = problem.axes[2];
        let load_positions =
            if width.phases == 1 { problem.source.vector_width(WIDTH, widest) } else { 1 };
        let before = (width.lead as usize).wrapping_sub(lead[2]) % load_positions;
        lead[2] += before;
        size[2] =
            size[2].saturating_add(before + load_positions - 1) / load_positions * load_positions;
        let (step_taps, tap_step, steps_ahead) = (1, 0, None);
        Self {
            spatial_tile,
            size,
            lead,
            row_steps,
            pitch,
            load_positions,
            step_taps,
            tap_step,
            steps_ahead,
        }
    }

    /// The same halo with more work between barriers, from the most to the least, up to `most_taps`
    /// in a step.
    pub fn pipelines(self, problem: &Problem, blocks: usize, most_taps: usize) -> Vec<Self> {
        let (width, taps) = (problem.axes[2], problem.phase_taps());
        let most_taps = if width.phases == 1 { most_taps } else { 1 };
        let step_taps = (2..=most_taps).rfind(|&count| width.kernel.is_multiple_of(count));
        let rows = step_taps.map_or(self, |step_taps| Self {
            step_taps,
            tap_step: width.tap_step,
            ..self
        });
        let ahead = Self { steps_ahead: (blocks > 1).then_some(taps / rows.step_taps), ..rows };
        vec![ahead, rows]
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
