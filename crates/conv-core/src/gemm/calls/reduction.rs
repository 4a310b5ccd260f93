//! Launching a weight gradient.

use cubecl::prelude::*;

use super::{Job, memo::Subject, tuning::problem_key};
use crate::{
    Plan, Policy, Result, Variant,
    gemm::{
        coordinates::{GatherLaunch, ScatterLaunch},
        families::{
            depthwise::reduction::{DepthwiseShapeLaunch, depthwise_reduction},
            hopper::{
                kernel::{PANEL, warpgroup_reduction},
                producers::{ImageLoaderLaunch, TmaReductionLaunch},
            },
            registers::kernels::register_reduction,
            tiled::{
                blueprint::{Blueprint, Multiply},
                kernel::staged_reduction,
            },
        },
        parts::{
            epilogue::{EpilogueLaunch, Finish},
            operands::ReductionOperandsLaunch,
        },
        plan::{
            preference::reduction_preference,
            reduction::{ReductionKernel, ReductionPlan},
            shapes::width_across_groups,
        },
        problem::Problem,
        tensor_maps::Im2colMap,
    },
    internal::{CHANNEL, StridedLaunch, dividing_width, launch, widest_vector},
    tensor::TensorHandle,
};

/// The source and the output of a plain convolution, whose weight is to be written.
pub struct ReductionJob<'a> {
    pub problem: Problem,
    pub source: &'a TensorHandle,
    pub output: &'a TensorHandle,
}

impl Job for ReductionJob<'_> {
    type Kernel = ReductionPlan;

    fn preference(&self, device: &DeviceProperties, _: &Policy) -> Vec<Variant> {
        reduction_preference(device, &self.problem)
    }

    fn kernel(
        &self,
        device: &DeviceProperties,
        policy: &Policy,
        variant: Variant,
    ) -> Result<ReductionPlan> {
        ReductionPlan::new(device, policy, &self.problem, variant)
    }

    fn subject(&self) -> Option<Subject> {
        Some(Subject::Reduction(self.problem.clone()))
    }

    fn tuning_key(&self) -> Option<String> {
        (self.problem.batch() > 0).then(|| problem_key("reduction", &self.problem))
    }

    fn describe(&self, plan: &ReductionPlan) -> Plan {
        plan.describe()
    }

    fn launch(&self, client: &Client, plan: &ReductionPlan, grad_weight: &TensorHandle) {
        plan.splits.launch(client, grad_weight, Finish::default(), |target, _| {
            self.write_splits(client, plan, target)
        });
    }
}

impl ReductionJob<'_> {
    fn write_splits(&self, client: &Client, plan: &ReductionPlan, target: &TensorHandle) {
        let (problem, dispatch, layout) = (&plan.problem, &plan.dispatch, plan.splits.first());
        let (stored, sum) = (problem.source.dtype, problem.accumulator_type());
        let store_width = |blueprint: &Blueprint| {
            let widest =
                blueprint.store_run().min(widest_vector(client.properties(), target.dtype));
            layout.vector_width(CHANNEL, dividing_width(problem.channels(), widest))
        };
        // SAFETY: `Operands` found every tensor inside its buffer, `SplitK` allocated the target for
        // its layout, the vector widths divide the layouts, and the kernels or their maps mask or clamp
        // every row, tap and channel past the last.
        unsafe {
            match (plan.kernel, &plan.maps) {
                (ReductionKernel::Depthwise(cells, strip, run), _) => {
                    let digits = [problem.outputs(), problem.groups / run].into();
                    let rows = problem.axes[strip.axis].rows();
                    let (strips, splits) = (plan.rows.spatial_tiles(), plan.splits.count);
                    let length = strips.div_ceil(splits);
                    let (span, split_step, strip_step) = match problem.source.lane_axis() {
                        CHANNEL => (length, length, 1),
                        _ => (strips, 1, splits),
                    };
                    launch!(depthwise_reduction, client, dispatch;
                        width_across_groups(&problem.source, problem.channels(), run),
                        width_across_groups(&problem.output, problem.outputs(), run),
                        run,
                        cells.arg(),
                        DepthwiseShapeLaunch::new(digits, problem.groups, split_step, strip_step, rows),
                        self.operands(plan, span),
                        StridedLaunch::bind(target, &layout),
                        strip,
                        [stored, sum, target.dtype],
                    )
                }
                (ReductionKernel::Tiled(tiles, blueprint, _), Some(maps)) => {
                    launch!(warpgroup_reduction, client, dispatch;
                        store_width(&blueprint),
                        tiles.arg(),
                        self.mapped_operands(plan, maps),
                        self.epilogue(plan, target),
                        blueprint,
                        [stored, target.dtype],
                    )
                }
                (ReductionKernel::Tiled(tiles, blueprint, staged), None) => {
                    macro_rules! tiled {
                        ($kernel:ident, $widest_output:expr, $types:expr) => {
                            launch!($kernel, client, dispatch;
                                problem.load_width(blueprint.run),
                                problem.store_width($widest_output),
                                blueprint.run,
                                store_width(&blueprint),
                                tiles.arg(),
                                self.operands(plan, plan.split_rows(blueprint.tile_k)),
                                self.epilogue(plan, target),
                                blueprint,
                                $types,
                            )
                        };
                    }
                    if let Multiply::Registers { sums, .. } = blueprint.multiply {
                        let widest =
                            dividing_width(sums.rows, widest_vector(client.properties(), sum));
                        tiled!(register_reduction, widest, [stored, sum, target.dtype])
                    } else {
                        tiled!(staged_reduction, blueprint.run, [stored, staged, sum, target.dtype])
                    }
                }
            }
        }
    }

    fn operands<E: Numeric, N: Size, O: Size>(
        &self,
        plan: &ReductionPlan,
        split_rows: usize,
    ) -> ReductionOperandsLaunch<E, N, O> {
        let problem = &plan.problem;
        ReductionOperandsLaunch::new(
            GatherLaunch::of(problem),
            plan.rows.arg(),
            StridedLaunch::bind(self.source, &problem.source),
            StridedLaunch::bind(self.output, &problem.output),
            problem.outputs(),
            split_rows,
        )
    }

    fn mapped_operands<E: Numeric>(
        &self,
        plan: &ReductionPlan,
        [source, output]: &[Im2colMap; 2],
    ) -> TmaReductionLaunch<E> {
        let (problem, tap_panels) = (&plan.problem, plan.problem.channels().div_ceil(PANEL));
        let [_, height, width] = problem.kernel();
        TmaReductionLaunch::new(
            GatherLaunch::of(problem),
            plan.rows.arg(),
            ImageLoaderLaunch::of(source, self.source),
            ImageLoaderLaunch::of(output, self.output),
            problem.outputs(),
            plan.split_rows(PANEL),
            problem.phase_taps() * tap_panels,
            [height, width, tap_panels].into(),
        )
    }

    fn epilogue<T: Numeric, N: Size>(
        &self,
        plan: &ReductionPlan,
        target: &TensorHandle,
    ) -> EpilogueLaunch<T, N> {
        EpilogueLaunch::new(
            ScatterLaunch::weight(&plan.problem, if plan.maps.is_some() { PANEL } else { 1 }),
            StridedLaunch::bind(target, &plan.splits.first()),
            Finish::default().arg(target.dtype),
        )
    }
}
