//! The GEMM on Hopper: `wgmma` fed by TMA, for wide channels-last layers of 16-bit values.

mod kernel;
mod pipeline;
mod producers;
mod ptx;

use std::sync::Arc;

use cubecl::prelude::ElemType;

pub use self::pipeline::PANEL;

use self::{
    kernel::{warpgroup_gather, warpgroup_reduction},
    pipeline::{Pipeline, RUN},
    producers::{ImageLoaderLaunch, PanelWeightsLaunch, TmaGatherLaunch, TmaReductionLaunch},
};
use super::{Family, Format};
use crate::{
    Result, Variant,
    gemm::{
        coordinates::{GatherLaunch, RowGrid},
        parts::{
            epilogue::{EpilogueLaunch, Store},
            tile::Extent,
            weights::WeightMatrix,
        },
        problem::Problem,
        routes::Routes,
        tensor_maps::{Im2colMap, Load, least_rank},
    },
    internal::{Device, Layout, Schedule, expect_within, launch, unavailable},
};

pub struct Hopper;

impl Family for Hopper {
    fn format(
        &self,
        schedule: &Schedule,
        problem: &Problem,
        routes: Routes,
    ) -> Result<Arc<dyn Format>> {
        let (device, dtype) = (schedule.device, problem.source.dtype);
        expect_wgmma(device, dtype)?;
        if problem.groups > 1 && !problem.channels().is_multiple_of(PANEL) {
            // The next group's channels would meet zero weights, and could bring a NaN.
            return unavailable(Variant::Wgmma, "a group's channels are no multiple of 64");
        }
        let problem = routes.without_blocks().restate(device, problem);
        let mut matrix =
            WeightMatrix::new(&problem, [PANEL, 1, tile(problem.columns()).columns], RUN, dtype);
        matrix.shuffled = true;
        let longest = matrix.groups.saturating_mul(matrix.rows).max(matrix.columns);
        expect_within("packed rows or columns", longest, i32::MAX as u64)?;
        Ok(Arc::new(Panels(matrix)))
    }

    fn reduction(&self, schedule: &mut Schedule, &problem: &Problem) -> Result<()> {
        let (device, dtype) = (schedule.device, problem.source.dtype);
        expect_wgmma(device, dtype)?;
        if problem.groups > 1 && !(problem.channels() | problem.outputs()).is_multiple_of(RUN) {
            return unavailable(
                Variant::Wgmma,
                "a group's channels start at no multiple of 16 bytes",
            );
        }
        let (load, rank) =
            (Load { rows: PANEL, channels: PANEL, swizzled: true, dtype }, least_rank(&problem));
        let maps = [
            Im2colMap::source(&problem, rank, load)?,
            Im2colMap::whole(&problem.output, rank, load)?,
        ];
        // Taps make the columns long, so they take the tile's long side.
        let pipeline = Pipeline::new(device, tile(256), Store::Columns, true)?;
        // SAFETY: `Operands` found every tensor inside its buffer, the maps fill what lies outside
        // them with zeros, and the epilogue masks every tap and channel past the last.
        pipeline.tiling().reduce(
            schedule,
            problem,
            device.parallelism,
            PANEL,
            move |on, reduction| unsafe {
                launch!(warpgroup_reduction, on;
                    reduction.store_width(2),
                    reduction.tiles.arg(),
                    TmaReductionLaunch::of(on, reduction, &maps),
                    reduction.epilogue(on),
                    pipeline,
                    [dtype, reduction.target.dtype],
                );
            },
        )
    }
}

/// A matrix in whole panels, which TMA loads.
#[derive(Debug)]
struct Panels(WeightMatrix);

impl Format for Panels {
    fn pack(&self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout> {
        self.0.pack(schedule, self.0.restate(problem)?)
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem, packed: Layout) -> Result<()> {
        let (device, matrix, problem) = (schedule.device, self.0, self.0.restate(problem)?);
        let pipeline =
            Pipeline::new(device, tile(problem.columns()), Store::of(&problem, RUN), false)?;
        let load =
            Load { rows: pipeline.tile.rows, channels: PANEL, swizzled: true, dtype: matrix.dtype };
        let map = Im2colMap::source(&problem, least_rank(&problem), load)?;
        let (tiling, rows) = (pipeline.tiling(), RowGrid::of(&problem, [1; 3]));
        let tiles = tiling.tiles(&problem, rows);
        let dispatch = tiling.dispatch(device, &problem, rows, tiles, &packed)?;
        // SAFETY: as for a reduction, and the weights are padded to the tile.
        schedule.push(tiling.job(&problem, None), dispatch, move |on| unsafe {
            let source = ImageLoaderLaunch::of(on, &map, &problem.source);
            let weights = PanelWeightsLaunch::of(on, &matrix, &packed);
            launch!(warpgroup_gather, on;
                pipeline.store.width(device, &problem, RUN),
                tiles.arg(),
                TmaGatherLaunch::new(GatherLaunch::of(&problem), rows.arg(), source, weights),
                EpilogueLaunch::of(on, &problem, rows),
                pipeline,
                [matrix.dtype, problem.output.dtype],
            );
        });
        Ok(())
    }
}

/// The tile that pads `columns` least. The L2 cache serves the source once for each tile across,
/// so the wider of two such tiles wins.
pub fn tile(columns: usize) -> Extent {
    let panels = columns.div_ceil(PANEL);
    if panels.is_multiple_of(3) && !panels.is_multiple_of(4) {
        Extent::new(256, 192)
    } else if panels.div_ceil(2).is_multiple_of(2) || columns > 1024 {
        Extent::new(128, 256)
    } else {
        Extent::new(256, 128)
    }
}

fn expect_wgmma(device: &Device, dtype: ElemType) -> Result<()> {
    if device.has_wgmma && dtype.size() == 2 {
        return Ok(());
    }
    unavailable(Variant::Wgmma, "it needs 16-bit values, a Hopper card and the `cuda-cpp` runtime")
}
