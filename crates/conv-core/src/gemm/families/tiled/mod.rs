//! The GEMM through shared memory, with fused multiply-adds, cooperative matrices or `mma.sync`.

mod blueprint;
mod gather;
mod halo;
mod kernel;
mod loader;
mod multiply;
mod prefetch;
mod ptx;
mod shapes;
mod stage;

use std::sync::Arc;

pub use self::gather::halo_pays;

use self::{
    blueprint::{Blueprint, Left},
    gather::TiledFormat,
    kernel::staged_reduction,
    shapes::TileShape,
};
use super::{Family, Format};
use crate::{
    Result,
    gemm::{problem::Problem, routes::Routes},
    internal::{CHANNEL, Schedule, dividing_width, launch, unavailable},
};

pub struct TiledGemm;

impl Family for TiledGemm {
    fn format(
        &self,
        schedule: &Schedule,
        problem: &Problem,
        routes: Routes,
    ) -> Result<Arc<dyn Format>> {
        Ok(Arc::new(TiledFormat::new(schedule, problem, routes)?))
    }

    fn reduction(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        let Schedule { device, policy, variant, .. } = *schedule;
        if variant.loads_halo() {
            return unavailable(variant, "a weight gradient has no halo kernel");
        }
        let mut problem = Routes::EXACT.restate(problem);
        // Units share the loads of a reduction's tile evenly only if its sides are powers of two.
        let outputs = problem.outputs().next_power_of_two();
        let mut shape = TileShape::new(device, &policy, problem.source.dtype, outputs, variant)?;
        // A gather's tile is narrow in output channels, which are the rows here.
        shape.multiply = shape.multiply.transposed();
        problem.source = shape.staged(schedule, "source", problem.source, problem.source_uses())?;
        problem.output = shape.staged(schedule, "output", problem.output, problem.k())?;
        let blueprint = Blueprint::new(device, &problem, shape, Left::Transposed);
        device.expect_shared_bytes(blueprint.shared_bytes())?;
        // As many cubes as are resident at once, so that there is one even wave. However large
        // a cube is, a multiprocessor holds one.
        let (run, cubes) = (shape.run, device.parallelism * 512 / blueprint.units().min(512));
        // SAFETY: `Operands` found every tensor inside its buffer, the vector widths divide the
        // layouts, and the kernel masks every row, tap and channel past the last.
        blueprint.tiling().reduce(schedule, problem, cubes, move |on, reduction| unsafe {
            launch!(staged_reduction, on;
                problem.load_width(run),
                problem.store_width(run),
                run,
                reduction.store_width(if shape.multiply.is_mma() { 2 } else { run }),
                reduction.tiles.arg(),
                reduction.operands(on),
                reduction.epilogue(on),
                blueprint,
                dividing_width(problem.channels(), run),
                problem.output.lane_axis() == CHANNEL,
                [problem.source.dtype, shape.dtype, problem.accumulator_type(), reduction.target.dtype],
            );
        })
    }
}
