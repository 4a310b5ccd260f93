//! The launches of any family in which a cube owns a tile of the result.

use cubecl::prelude::*;

use super::{
    epilogue::EpilogueLaunch,
    operands::ReductionOperandsLaunch,
    split_k::{CHANNELS_FASTEST, SplitK, SplitRequest},
    tile::{Extent, TileGrid},
};
use crate::{
    Result,
    gemm::{
        coordinates::RowGrid,
        problem::{Finish, Problem},
    },
    internal::{Bindings, CHANNEL, Device, Dispatch, Layout, Schedule, dividing_width},
};

/// A cube's part of a GEMM.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub tile: Extent,
    /// The part of K in each step.
    pub tile_k: usize,
    pub units: usize,
}

impl Tiling {
    /// The words for a gather. `walk` names the way through K, if that is not tap by tap.
    pub fn job(&self, problem: &Problem, walk: Option<&str>) -> String {
        let pointwise = (problem.phase_taps() == 1).then_some("pointwise");
        let walk = blocks(problem).or(walk).or(pointwise);
        self.words("multiply", [walk, (problem.merged() != [1; 3]).then_some("phases merged")])
    }

    pub fn reduction_job(&self, problem: &Problem) -> String {
        self.words("sum over positions", [blocks(problem), None])
    }

    pub fn sides(&self) -> [usize; 3] {
        [self.tile.rows, self.tile.columns, self.tile_k]
    }

    pub fn tiles(&self, problem: &Problem, rows: RowGrid) -> TileGrid {
        TileGrid::new(problem, Extent::new(rows.count(), problem.columns()), self.tile)
    }

    /// A cube for each tile of a gather.
    pub fn dispatch(
        &self,
        device: &Device,
        problem: &Problem,
        rows: RowGrid,
        tiles: TileGrid,
        packed: &Layout,
    ) -> Result<Dispatch> {
        let last_row = rows.count().saturating_add(self.tile.rows);
        let index_bound = problem.index_bound_with(rows.spatial_tile).max(last_row);
        Dispatch::new(
            device,
            tiles.count(),
            self.units,
            problem.tensors().chain([packed]),
            index_bound,
        )
    }

    /// Schedules a reduction, split until it has about `cubes` cubes, and the sum of its splits.
    pub fn reduce(
        &self,
        schedule: &mut Schedule,
        problem: Problem,
        cubes: usize,
        launch: impl Fn(&Bindings, &Reduction) + Send + Sync + 'static,
    ) -> Result<()> {
        let (device, rows) = (schedule.device, RowGrid::of(&problem, [1; 3]));
        let tiles = TileGrid::new(&problem, Extent::new(problem.outputs(), problem.k()), self.tile);
        let request = SplitRequest {
            splits: cubes / tiles.count(),
            iterations: rows.count().div_ceil(self.tile_k),
            least_iterations: 256 / self.tile_k,
            order: CHANNELS_FASTEST,
        };
        let split = SplitK::new(schedule, &request, problem.whole_weight())?;
        let (tiles, target) = (tiles.with_splits(split.count), split.first());
        // Each split is rounded up to whole steps.
        let split_rows = rows.count().div_ceil(split.count.max(1)).next_multiple_of(self.tile_k);
        let index_bound =
            problem.index_bound().max(rows.count().saturating_mul(2)).max(target.index_bound());
        let dispatch =
            Dispatch::new(device, tiles.count(), self.units, problem.tensors(), index_bound)?;
        let job = self.reduction_job(&problem);
        schedule.tile = Some(self.sides());
        let reduction = Reduction { device, problem, tiles, rows, split_rows, target };
        schedule.push(job, dispatch, move |on| launch(on, &reduction));
        split.add_up(schedule, Finish::default())
    }

    fn words(&self, verb: &str, routes: [Option<&str>; 2]) -> String {
        let [rows, columns, tile_k] = self.sides();
        let job = format!("{verb} in tiles of {rows}x{columns}x{tile_k}");
        routes.into_iter().flatten().fold(job, |job, route| job + ", " + route)
    }
}

fn blocks(problem: &Problem) -> Option<&'static str> {
    (problem.width_block > 1).then_some("width in blocks")
}

/// What a family's kernel for a reduction is launched with.
pub struct Reduction {
    device: &'static Device,
    pub problem: Problem,
    pub tiles: TileGrid,
    pub rows: RowGrid,
    pub split_rows: usize,
    /// The weight gradient, or its partial sums.
    pub target: Layout,
}

impl Reduction {
    /// The elements of each store, where a unit holds `run` side by side.
    pub fn store_width(&self, run: usize) -> usize {
        let widest = run.min(self.device.widest_vector(self.target.dtype));
        self.target.vector_width(CHANNEL, dividing_width(self.problem.channels(), widest))
    }

    pub fn operands<E: Numeric, N: Size, O: Size>(
        &self,
        on: &Bindings,
    ) -> ReductionOperandsLaunch<E, N, O> {
        ReductionOperandsLaunch::of(on, &self.problem, self.rows, self.split_rows)
    }

    pub fn epilogue<T: Numeric, N: Size>(&self, on: &Bindings) -> EpilogueLaunch<T, N> {
        EpilogueLaunch::of_weight(on, &self.problem, &self.target, 1)
    }
}
