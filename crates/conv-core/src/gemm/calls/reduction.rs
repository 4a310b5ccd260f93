//! Launching a weight gradient.

use cubecl::prelude::*;

use super::{Job, tuning::problem_key};
use crate::{
    Plan, Policy, Result, Variant,
    gemm::{
        activation::Nonlinearity,
        coordinates::{GatherLaunch, ScatterLaunch},
        kernels::{
            blueprint::Multiply,
            depthwise::{DepthwiseShapeLaunch, depthwise_reduction},
            epilogue::EpilogueLaunch,
            feed::ReductionOperandsLaunch,
            registers::register_reduction,
            staged::staged_reduction,
        },
        plan::{ReductionKernel, ReductionPlan, reduction_preference, width_across_groups},
        problem::Problem,
    },
    internal::{CHANNEL, StridedLaunch, dividing_width, widest_vector},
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

    fn tuning_key(&self) -> Option<String> {
        (self.problem.batch() > 0).then(|| problem_key("reduction", &self.problem))
    }

    fn describe(&self, plan: &ReductionPlan) -> Plan {
        plan.describe()
    }

    fn launch(&self, client: &Client, plan: &ReductionPlan, grad_weight: &TensorHandle) {
        plan.slices.launch(client, grad_weight, |target| self.write_slices(client, plan, target));
    }
}

impl ReductionJob<'_> {
    fn write_slices(&self, client: &Client, plan: &ReductionPlan, target: &TensorHandle) {
        let (problem, dispatch, layout) = (&self.problem, &plan.dispatch, plan.slices.first());
        let (stored, sum) = (problem.source.dtype, problem.sum_type());
        let (count, dim, address) = (dispatch.count(), dispatch.dim(), dispatch.address);
        // SAFETY: `Operands` found every tensor inside its buffer, `Slices` allocated the target for
        // its layout, the vector widths divide the layouts, and the kernels mask or clamp every row,
        // tap and channel past the last.
        unsafe {
            match plan.kernel {
                ReductionKernel::Depthwise(cells, strip, run) => {
                    depthwise_reduction::launch_unchecked(
                        client,
                        count,
                        dim,
                        address,
                        width_across_groups(&problem.source, problem.channels(), run),
                        width_across_groups(&problem.output, problem.outputs(), run),
                        run,
                        cells.arg(),
                        DepthwiseShapeLaunch::new(
                            [problem.outputs(), problem.groups / run].into(),
                            problem.groups,
                            plan.slices.count,
                            problem.axes[strip.axis].rows(),
                        ),
                        self.operands(plan, 1),
                        StridedLaunch::bind(target, &layout),
                        strip,
                        [stored, sum, target.dtype],
                    )
                }
                ReductionKernel::Tiled(tiles, blueprint, staged) => {
                    let widest =
                        blueprint.run.min(widest_vector(client.properties(), target.dtype));
                    let store =
                        layout.vector_width(CHANNEL, dividing_width(problem.channels(), widest));
                    macro_rules! launch {
                        ($kernel:ident, $widest_output:expr, $types:expr) => {
                            $kernel::launch_unchecked(
                                client,
                                count,
                                dim,
                                address,
                                problem.load_width(blueprint.run),
                                problem.store_width($widest_output),
                                blueprint.run,
                                store,
                                tiles.arg(),
                                self.operands(plan, blueprint.depth),
                                self.epilogue(plan, target),
                                blueprint,
                                $types,
                            )
                        };
                    }
                    if let Multiply::Registers { sums, .. } = blueprint.multiply {
                        let widest =
                            dividing_width(sums.rows, widest_vector(client.properties(), sum));
                        launch!(register_reduction, widest, [stored, sum, target.dtype])
                    } else {
                        launch!(
                            staged_reduction,
                            blueprint.run,
                            [stored, staged, sum, target.dtype]
                        )
                    }
                }
            }
        }
    }

    fn operands<E: Numeric, N: Size, O: Size>(
        &self,
        plan: &ReductionPlan,
        step: usize,
    ) -> ReductionOperandsLaunch<E, N, O> {
        let problem = &self.problem;
        ReductionOperandsLaunch::new(
            GatherLaunch::of(problem),
            plan.rows.arg(),
            StridedLaunch::bind(self.source, &problem.source),
            StridedLaunch::bind(self.output, &problem.output),
            problem.outputs(),
            plan.rows.count().div_ceil(plan.slices.count).next_multiple_of(step),
        )
    }

    fn epilogue<T: Numeric, N: Size>(
        &self,
        plan: &ReductionPlan,
        target: &TensorHandle,
    ) -> EpilogueLaunch<T, N> {
        EpilogueLaunch::new(
            ScatterLaunch::weight(&self.problem),
            StridedLaunch::bind(target, &plan.slices.first()),
            None.into(),
            None.into(),
            Nonlinearity::default().arg(self.problem.sum_type()),
        )
    }
}
