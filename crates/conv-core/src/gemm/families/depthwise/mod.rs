//! The kernels for groups of very few channels, where there is no matrix to multiply.
//!
//! A unit's vectors run across groups. It owns a strip of neighbouring rows along one axis, and
//! loads the segment of the source that their windows cover once for several taps. The kernels are
//! bound by their multiply-adds for large windows, and by memory for small ones.

mod gather;
mod reduction;
mod strip;

use std::sync::Arc;

use self::{
    gather::depthwise_gather,
    reduction::{DepthwiseShapeLaunch, depthwise_reduction},
    strip::StripShape,
};
use super::{Family, Format};
use crate::{
    Result,
    gemm::{
        coordinates::RowGrid,
        parts::{
            epilogue::EpilogueLaunch,
            operands::{GatherOperandsLaunch, ReductionOperandsLaunch},
            split_k::{FILTERS_FASTEST, SplitK, SplitRequest},
            tile::phased_cells,
            weights::WeightMatrix,
        },
        problem::{Finish, Problem},
        routes::Routes,
    },
    internal::{
        BATCH, CHANNEL, CellGrid, Device, Dispatch, Layout, Schedule, counted, dividing_width,
        launch, nested_iterations,
    },
};

pub struct Depthwise;

impl Family for Depthwise {
    fn format(
        &self,
        schedule: &Schedule,
        problem: &Problem,
        routes: Routes,
    ) -> Result<Arc<dyn Format>> {
        // Two phases double what a segment serves, if all their taps fit one.
        let (index, axis) = (strip_axis(problem), problem.axes[strip_axis(problem)]);
        let merges = axis.phases == 2 && axis.taps() <= 8 && routes.fixed_strides;
        let merged =
            problem.with_merged_phases(std::array::from_fn(|other| merges && other == index));
        let (run, dtype) = (group_run(schedule.device, problem), problem.accumulator_type());
        Ok(Arc::new(ByGroups(WeightMatrix::new(
            &merged.with_groups_as_columns(),
            [1; 3],
            run,
            dtype,
        ))))
    }

    fn reduction(&self, schedule: &mut Schedule, &problem: &Problem) -> Result<()> {
        let device = schedule.device;
        let (strip, run) = (
            StripShape::new(device, &problem, strip_axis(&problem)).for_reduction(),
            group_run(device, &problem),
        );
        let rows = RowGrid::of(&problem, strip.spatial_tile());
        let (strips, along_channels) =
            (rows.spatial_tiles(), problem.source.lane_axis() == CHANNEL);
        let cells = |splits| {
            let [outputs, channels, depth, height, width] = problem.weight.shape;
            let shape = [splits, channels * outputs * (problem.groups / run), depth, height, width];
            let lane_axis = if along_channels { CHANNEL } else { BATCH };
            CellGrid::new(shape, lane_axis).with_runs(strip.axis + 2, strip.taps)
        };
        let splits = device.summing_units(&schedule.policy, rows.count()) / cells(1).count();
        let request = SplitRequest {
            splits,
            iterations: strips,
            least_iterations: 8,
            order: FILTERS_FASTEST,
        };
        let split = SplitK::new(schedule, &request, problem.whole_weight())?;
        let (cells, target, length) =
            (cells(split.count), split.first(), strips.div_ceil(split.count.max(1)));
        let (span, split_step, strip_step) =
            if along_channels { (length, length, 1) } else { (strips, 1, split.count) };
        let index_bound = problem
            .index_bound_with(strip.spatial_tile())
            .max(rows.count())
            .max(target.index_bound());
        let dispatch = dispatch(device, cells, problem.tensors(), index_bound)?;
        let job = format!("sum {} of {} a unit", counted(strip.taps, "tap"), counted(run, "group"));
        // SAFETY: `Operands` found every tensor inside its buffer, the target has a place for each
        // cell, the vector widths divide the layouts, and the kernel masks rows and taps past the last.
        schedule.push(job, dispatch, move |on| unsafe {
            let (digits, length) = ([problem.outputs(), problem.groups / run], problem.axes[strip.axis].rows());
            launch!(depthwise_reduction, on;
                width_across_groups(&problem.source, problem.channels(), run),
                width_across_groups(&problem.output, problem.outputs(), run),
                run,
                cells.arg(),
                DepthwiseShapeLaunch::new(digits.into(), problem.groups, split_step, strip_step, length),
                ReductionOperandsLaunch::of(on, &problem, rows, span),
                on.bind(&target),
                strip,
                [problem.source.dtype, problem.accumulator_type(), target.dtype],
            );
        });
        split.add_up(schedule, Finish::default())
    }
}

/// A matrix whose columns are the groups. It has no padding, so runs of any length can read it.
#[derive(Debug)]
struct ByGroups(WeightMatrix);

impl Format for ByGroups {
    fn pack(&self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout> {
        self.0.pack(schedule, self.0.restate(problem)?.with_groups_as_columns())
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem, packed: Layout) -> Result<()> {
        let (device, problem) = (schedule.device, self.0.restate(problem)?);
        // A strip shares its segment between merged phases, so it must lie along them.
        let merged = problem.axes.iter().position(|axis| axis.merged > 1);
        let strip = StripShape::new(device, &problem, merged.unwrap_or(strip_axis(&problem)));
        let run = group_run(device, &problem);
        let iterations = nested_iterations(strip.trips(&problem));
        device.expect_loops_finish(iterations.saturating_mul(problem.channels() + 1))?;

        let (matrix, rows) = (WeightMatrix { run, ..self.0 }, RowGrid::of(&problem, [1; 3]));
        let cells =
            phased_cells(&problem, problem.output.shape[CHANNEL] / run, strip.spatial_tile());
        let (tensors, index_bound) =
            (problem.tensors().chain([&packed]), problem.index_bound_with(strip.spatial_tile()));
        let dispatch = dispatch(device, cells, tensors, index_bound)?;
        let job = format!("sum {} outputs of {} a unit", strip.rows, counted(run, "group"));
        // SAFETY: `Operands` found every tensor inside its buffer, the vector widths divide the
        // layouts, and the kernel masks taps outside the source and rows past the last.
        schedule.push(job, dispatch, move |on| unsafe {
            let narrowed = |run, image| width_across_groups(image, problem.outputs(), run);
            launch!(depthwise_gather, on;
                width_across_groups(&problem.source, problem.channels(), run),
                run,
                problem.finish.residual.iter().chain([&problem.output]).fold(run, narrowed),
                cells.arg(),
                problem.groups / run,
                GatherOperandsLaunch::of(on, &problem, rows, matrix.bind(on, &packed), matrix.channels),
                EpilogueLaunch::of(on, &problem, rows),
                strip,
                [problem.source.dtype, matrix.dtype, problem.output.dtype],
            );
        });
        Ok(())
    }
}

/// In cubes of 256 units, ptxas spills a few registers to fit one more cube on a multiprocessor.
fn dispatch<'a>(
    device: &Device,
    cells: CellGrid,
    tensors: impl IntoIterator<Item = &'a Layout>,
    index_bound: usize,
) -> Result<Dispatch> {
    let units = Dispatch::units(device, usize::MAX).min(128);
    Dispatch::new(device, cells.count().div_ceil(units), units, tensors, index_bound)
}

/// Units lie along the width of a channels-first image, so their strips must run down it.
fn strip_axis(problem: &Problem) -> usize {
    if problem.source.lane_axis() == CHANNEL || problem.axes[1].output < 4 { 2 } else { 1 }
}

/// The groups in each of a unit's vectors.
fn group_run(device: &Device, problem: &Problem) -> usize {
    let widest = device.widest_vector(problem.accumulator_type());
    dividing_width(problem.groups, if problem.source.lane_axis() == CHANNEL { widest } else { 1 })
}

/// The widest access to a run of groups that have `channels` each.
fn width_across_groups(layout: &Layout, channels: usize, run: usize) -> usize {
    if channels == 1 { layout.vector_width(CHANNEL, run) } else { 1 }
}
