//! The baseline: one sum a unit, with the weight read in place.

mod kernel;

use std::sync::Arc;

use self::kernel::scalar_convolution;
use super::{Family, Format, registers};
use crate::{
    Result, Variant,
    gemm::{
        coordinates::{GatherLaunch, RowGrid},
        parts::{
            epilogue::EpilogueLaunch,
            tile::{Extent, phased_cells},
            weights::WeightInPlaceLaunch,
        },
        problem::Problem,
        routes::Routes,
    },
    internal::{CHANNEL, Device, Dispatch, Layout, Schedule, clear, launch, unavailable},
    tensor::Element,
};

pub struct Scalar;

impl Family for Scalar {
    fn is_worth_tuning(&self, _: &Device) -> bool {
        false
    }

    fn format(&self, _: &Schedule, _: &Problem, _: Routes) -> Result<Arc<dyn Format>> {
        unavailable(Variant::Scalar, "it reads no packed weight")
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        sum_outputs(schedule, "sum one output a unit", *problem, None)
    }

    fn reduction(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        registers::reduce(schedule, *problem, Extent::new(1, 1))
    }
}

/// Schedules `gather`, and then replaces each NaN that it writes by the sum over that output's own taps.
pub fn summing_nans_again(
    schedule: &mut Schedule,
    problem: &Problem,
    gather: impl FnOnce(&mut Schedule, &Problem) -> Result<()>,
) -> Result<()> {
    let flag = schedule.workspace(Layout::row(1, u32::TYPE))?;
    clear(schedule, "clear the flag for NaNs", &flag)?;
    let mut flagging = *problem;
    flagging.finish.nan_flag = Some(flag);
    gather(schedule, &flagging)?;
    sum_outputs(schedule, "sum each NaN again without zero taps", *problem, Some(flag))
}

fn sum_outputs(
    schedule: &mut Schedule,
    job: &str,
    problem: Problem,
    nan_flag: Option<Layout>,
) -> Result<()> {
    let device = schedule.device;
    device.expect_loops_finish(problem.iterations(1))?;
    let cells = phased_cells(&problem, problem.output.shape[CHANNEL], [1; 3]);
    let dispatch = Dispatch::flat(device, cells.count(), problem.tensors(), problem.index_bound())?;
    // SAFETY: `Operands` found every tensor inside its buffer, the geometry matches their
    // shapes, and the kernel skips taps outside the source.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(scalar_convolution, on;
            cells.arg(),
            GatherLaunch::of(&problem),
            problem.outputs(),
            on.bind(&problem.source),
            WeightInPlaceLaunch::of(on, &problem),
            EpilogueLaunch::of(on, &problem, RowGrid::of(&problem, [1; 3])),
            nan_flag.map(|flag| on.bind(&flag)).into(),
            [problem.source.dtype, problem.accumulator_type(), problem.output.dtype],
        );
    });
    Ok(())
}
