//! The GEMM tiled in registers alone, for software drivers and for layers with few channels.

mod kernels;

use std::sync::Arc;

use self::kernels::{BLOCK_STEPS, register_gather, register_reduction};
use super::{Family, Format};
use crate::{
    Result,
    gemm::{
        coordinates::RowGrid,
        parts::{
            epilogue::{EpilogueLaunch, Store},
            operands::GatherOperandsLaunch,
            tile::{Extent, TileGrid},
            tiling::Tiling,
            weights::WeightMatrix,
        },
        problem::Problem,
        routes::Routes,
    },
    internal::{Device, Layout, Schedule, dividing_width, launch},
};

/// A longer K is added in blocks, since one accumulator would drift.
const LONGEST_SUM: usize = 1024;

pub struct Registers;

impl Family for Registers {
    fn format(
        &self,
        schedule: &Schedule,
        problem: &Problem,
        routes: Routes,
    ) -> Result<Arc<dyn Format>> {
        let (device, dtype) = (schedule.device, problem.accumulator_type());
        let problem = routes.restate(problem);
        let share = share(device, problem.columns());
        let run = device.widest_vector(dtype).min(share.columns);
        // Each step is one load of the source, so the channels are never padded.
        let matrix = WeightMatrix::new(&problem, [1, 1, share.columns], run, dtype);
        Ok(Arc::new(RegisterFormat { matrix, share }))
    }

    fn reduction(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        let (device, problem) = (schedule.device, Routes::EXACT.restate(problem));
        let Extent { rows, columns: outputs } = share(device, problem.outputs());
        let run = rows.min(device.widest_vector(problem.accumulator_type()));
        let run = if problem.k() <= units(device) * run / 2 { 1 } else { run };
        reduce(schedule, problem, Extent::new(outputs, run))
    }
}

#[derive(Clone, Copy, Debug)]
struct RegisterFormat {
    matrix: WeightMatrix,
    share: Extent,
}

impl Format for RegisterFormat {
    fn merged(&self) -> [usize; 3] {
        self.matrix.merged
    }

    fn pack(&self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout> {
        self.matrix.pack(schedule, self.matrix.restate(problem)?)
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem, packed: Layout) -> Result<()> {
        let (device, Self { matrix, share }) = (schedule.device, *self);
        let (problem, units) = (matrix.restate(problem)?, units(device));
        let tile_k = problem.load_width(device.widest_vector(matrix.dtype));
        // A GPU has no registers for a second set of accumulators.
        let in_blocks = problem.k() > LONGEST_SUM && !device.is_gpu();
        let blocks = if in_blocks { problem.iterations(BLOCK_STEPS * tile_k) } else { 0 };
        device.expect_loops_finish(
            problem.iterations(tile_k).saturating_add(blocks.saturating_mul(2)),
        )?;
        let tiling = Tiling { tile: share.times(Extent::new(units, 1)), tile_k, units };
        let rows = RowGrid::of(&problem, [1; 3]);
        let tiles = tiling.tiles(&problem, rows);
        let dispatch = tiling.dispatch(device, &problem, rows, tiles, &packed)?;
        schedule.tile = Some(tiling.sides());
        // SAFETY: `Operands` found every tensor inside its buffer, the vector widths divide the
        // layouts, the weights are padded to the tile, and the kernel masks taps outside the source.
        schedule.push(tiling.job(&problem, None), dispatch, move |on| unsafe {
            launch!(register_gather, on;
                tile_k,
                matrix.run,
                Store::Columns.width(device, &problem, matrix.run),
                tiles.arg(),
                GatherOperandsLaunch::of(on, &problem, rows, matrix.bind(on, &packed), matrix.channels),
                EpilogueLaunch::of(on, &problem, rows),
                Extent::new(units, 1),
                share,
                in_blocks,
                [problem.source.dtype, matrix.dtype, problem.output.dtype],
            );
        });
        Ok(())
    }
}

/// A reduction in which each unit sums `share`: a few output channels by a run of taps and channels.
pub fn reduce(schedule: &mut Schedule, problem: Problem, share: Extent) -> Result<()> {
    let (device, dtype, run) = (schedule.device, problem.accumulator_type(), share.columns);
    let units = units(device);
    let tiling = Tiling { tile: share.times(Extent::new(1, units)), tile_k: 1, units };
    let tiles = TileGrid::new(&problem, Extent::new(problem.outputs(), problem.k()), tiling.tile);
    let splits = device.fixed_threads(&schedule.policy, problem.rows());
    let cubes =
        splits.map_or(device.busy_units() / units, |splits| splits.saturating_mul(tiles.count()));
    // SAFETY: `Operands` found every tensor inside its buffer, the vector widths divide the layouts,
    // and the kernel masks or clamps every row, tap and channel past the last.
    tiling.reduce(schedule, problem, cubes, move |on, reduction| unsafe {
        launch!(register_reduction, on;
            problem.load_width(run),
            problem.store_width(dividing_width(share.rows, device.widest_vector(dtype))),
            run,
            reduction.store_width(run),
            reduction.tiles.arg(),
            reduction.operands(on),
            reduction.epilogue(on),
            Extent::new(1, units),
            share,
            dividing_width(problem.channels(), run),
            [problem.source.dtype, dtype, reduction.target.dtype],
        );
    })
}

fn units(device: &Device) -> usize {
    device.hardware.max_units_per_cube.min(64) as usize
}

/// A unit's accumulators, 64 at most: the rows that it gathers, by an even part of `columns`.
fn share(device: &Device, columns: usize) -> Extent {
    // A software driver loads a shared value once for all its lanes, but gathers lane by lane. On
    // dcgan-discriminator2, nnunet-stage0 and unet3d-deepest-up, 1×64 beats 2×32 and 4×16.
    let (rows, widest) = if device.is_gpu() { (4, 16) } else { (1, 64) };
    let even = columns.div_ceil(columns.div_ceil(widest));
    Extent::new(rows, if even < 8 { even.next_power_of_two() } else { even.next_multiple_of(8) })
}
