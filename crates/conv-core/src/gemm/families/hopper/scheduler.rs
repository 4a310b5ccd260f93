//! The tile scheduler of a persistent kernel, which has one cube for each multiprocessor.
//!
//! Cubes take *items* in turn. Whole waves of tiles are an item each. The tiles that are left over
//! may be split along K, so that they fill the card too.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::pipeline::{Form, PANEL, Pipeline};
use crate::{
    Result,
    gemm::{
        coordinates::Gather,
        parts::tile::{Extent, Tile, TileGrid, Tiles},
        problem::Problem,
    },
    internal::{Dispatch, Layout, Schedule},
    tensor::Element,
};

/// From the one that moves the least for its area.
const TILES: [Extent; 8] = [
    Extent::new(256, 192),
    Extent::new(128, 256),
    Extent::new(256, 128),
    Extent::new(128, 192),
    Extent::new(128, 128),
    Extent::new(256, 64),
    Extent::new(256, 48),
    Extent::new(256, 32),
];
/// A shorter split would mostly fill and drain the pipeline.
const LEAST_STEPS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct TileSchedule {
    pub pipeline: Pipeline,
    grid: TileGrid,
    /// The last tiles, and the splits of each. Both are as if there were none, 0 and 1, or neither is.
    pub split_tiles: usize,
    pub splits: usize,
    /// Each split's accumulators, as the units hold them.
    pub partials: Option<Layout>,
}

impl TileSchedule {
    /// The tile and the splits that should take the least time, for a result of `matrix` whose
    /// longest sum has `steps`. It takes their workspace.
    pub fn new(
        schedule: &mut Schedule,
        problem: &Problem,
        form: Form,
        matrix: Extent,
        steps: usize,
    ) -> Result<Self> {
        let (device, room) = (schedule.device, schedule.room() / size_of::<f32>());
        let mut choices = Vec::new();
        // The largest tile leaves no registers for the places of such columns.
        let tiles = &TILES[usize::from(problem.phases_fastest)..];
        for &tile in tiles.iter().filter(|&&tile| form.allows(tile)) {
            let pipeline = Pipeline::new(device, form, tile)?;
            let grid = TileGrid::new(problem, matrix, pipeline.result_tile());
            let left_over = grid.count() % device.parallelism;
            let most = device.parallelism.min(room / tile.area()).checked_div(left_over);
            let splits = most.unwrap_or(0).min(steps / LEAST_STEPS);
            let whole = Self { pipeline, grid, split_tiles: 0, splits: 1, partials: None };
            choices.push(whole);
            choices.extend((splits > 1).then_some(Self {
                split_tiles: left_over,
                splits,
                ..whole
            }));
        }
        let cycles = |choice: &Self| choice.cycles(device.parallelism, steps);
        let best = choices.iter().fold(choices[0], |best, other| {
            if cycles(other) < cycles(&best) { *other } else { best }
        });
        let partials = Layout::row(best.partial_sums(), f32::TYPE);
        let partials = (best.splits > 1).then(|| schedule.workspace(partials)).transpose()?;
        Ok(Self { partials, ..best })
    }

    /// An estimate, from an H100's rates for one multiprocessor.
    fn cycles(&self, multiprocessors: usize, steps: usize) -> f64 {
        let tile @ Extent { rows, columns } = self.pipeline.tile;
        // The tensor cores, shared memory at a row a cycle, and L2 at a third of that.
        let shared = rows / PANEL * (PANEL + columns) + rows + columns;
        let step = (tile.area() / 32).max(shared).max(3 * (rows + columns));
        let item = |steps: usize| steps as f64 * step as f64 + (tile.area() / 16) as f64;
        let waves = self.whole_tiles().div_ceil(multiprocessors) as f64 * item(steps);
        if self.splits == 1 {
            return waves;
        }
        // One more launch, and each partial sum to L2 and back at 3,000 bytes a cycle.
        waves
            + item(steps.div_ceil(self.splits))
            + 4000.0
            + self.partial_sums() as f64 * 8.0 / 3000.0
    }

    fn whole_tiles(&self) -> usize {
        self.grid.count() - self.split_tiles
    }

    fn items(&self) -> usize {
        self.whole_tiles().saturating_add(self.split_tiles * self.splits)
    }

    fn partial_sums(&self) -> usize {
        self.split_tiles * self.splits * self.pipeline.tile.area()
    }

    /// `index_bound` bounds the rows and the columns of the result.
    pub fn dispatch(
        &self,
        schedule: &Schedule,
        problem: &Problem,
        index_bound: usize,
    ) -> Result<Dispatch> {
        let (device, units) = (schedule.device, self.pipeline.tiling().units);
        let index_bound =
            problem.index_bound().max(index_bound.max(self.items()).saturating_add(1024));
        let tensors = problem.tensors().chain(&self.partials);
        Dispatch::new(device, self.items().min(device.parallelism), units, tensors, index_bound)
    }

    /// For the end of a launch's job.
    pub fn remark(&self) -> String {
        match self.splits {
            1 => String::new(),
            splits => format!(", the last {} split {splits} ways along K", self.split_tiles),
        }
    }

    pub fn arg(&self) -> SchedulerLaunch {
        let (tiles, tile) = (self.grid.arg(), self.pipeline.result_tile());
        SchedulerLaunch::new(
            tiles,
            self.items(),
            self.whole_tiles(),
            self.splits,
            self.splits,
            tile,
        )
    }
}

/// A [`TileSchedule`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Scheduler {
    tiles: Tiles,
    pub items: usize,
    pub whole_tiles: usize,
    pub splits: usize,
    by_splits: FastDivmod<usize>,
    #[cube(comptime)]
    extent: Extent,
}

#[cube]
impl Scheduler {
    pub fn tile(&self, number: usize, gather: &Gather) -> Tile {
        let extent = comptime![self.extent];
        self.tiles.tile(number, gather, extent.rows, extent.columns)
    }

    pub fn item_tile(&self, item: usize, gather: &Gather) -> Tile {
        let later = item - min(item, self.whole_tiles);
        self.tile(item - later + self.by_splits.div(later), gather)
    }

    /// An item's first step and the one after its last, where its tile has `steps`.
    pub fn item_steps(&self, item: usize, steps: usize) -> (usize, usize) {
        let (_, split) = self.by_splits.div_mod(item - min(item, self.whole_tiles));
        let length =
            select(item < self.whole_tiles, steps, self.by_splits.div(steps + self.splits - 1));
        (min(split * length, steps), min((split + 1) * length, steps))
    }
}
