//! Launching a gather: a forward pass, or an input gradient.

use cubecl::{prelude::*, server::Handle};

use super::{Inputs, Job, Weight, tuning::problem_key};
use crate::{
    Error, Plan, Policy, Result, Variant,
    gemm::{
        activation::Nonlinearity,
        coordinates::{GatherLaunch, ScatterLaunch},
        kernels::{
            blueprint::Multiply,
            depthwise::depthwise_gather,
            epilogue::EpilogueLaunch,
            feed::GatherOperandsLaunch,
            registers::register_gather,
            scalar::scalar_convolution,
            staged::staged_gather,
            weights::{Format, WeightInPlaceLaunch},
        },
        plan::{GatherKernel, GatherPlan, axes_to_merge, gather_preference, width_across_groups},
        problem::Problem,
    },
    internal::{Layout, StridedLaunch, choose, expect_workspace, workspace_allowance},
    tensor::TensorHandle,
};

pub struct GatherJob<'a> {
    pub problem: Problem,
    pub inputs: Inputs<'a>,
    pub nonlinearity: Nonlinearity,
}

/// What a gather would launch on a device, which need not be present.
pub fn plan_gather(device: &DeviceProperties, policy: &Policy, problem: &Problem) -> Result<Plan> {
    let preference = gather_preference(device, policy, problem);
    let plan = choose(policy, &preference, |variant| {
        packing_its_weight(device, policy, problem, variant)
    })?;
    Ok(plan.describe(true))
}

fn packing_its_weight(
    device: &DeviceProperties,
    policy: &Policy,
    problem: &Problem,
    variant: Variant,
) -> Result<GatherPlan> {
    let plan = GatherPlan::new(device, policy, problem, variant, axes_to_merge(problem))?;
    let allowed = workspace_allowance(policy, problem.operand_bytes());
    expect_workspace(variant, plan.workspace(), allowed).map(|()| plan)
}

impl Job for GatherJob<'_> {
    type Kernel = GatherPlan;

    fn preference(&self, device: &DeviceProperties, policy: &Policy) -> Vec<Variant> {
        match self.inputs.weight {
            Weight::Tensor(_) => gather_preference(device, policy, &self.problem),
            Weight::Packed(packed) => vec![packed.variant],
        }
    }

    fn kernel(
        &self,
        device: &DeviceProperties,
        policy: &Policy,
        variant: Variant,
    ) -> Result<GatherPlan> {
        let Weight::Packed(packed) = self.inputs.weight else {
            return packing_its_weight(device, policy, &self.problem, variant);
        };
        let merge = packed.format.merged.map(|phases| phases > 1);
        let plan = GatherPlan::new(device, policy, &self.problem, variant, merge)?;
        let format = plan.packing.as_ref().map(|packing| packing.format);
        if variant == packed.variant && format == Some(packed.format) {
            Ok(plan)
        } else {
            Err(Error::PackedForAnother)
        }
    }

    fn tuning_key(&self) -> Option<String> {
        let chooses = matches!(self.inputs.weight, Weight::Tensor(_)) && self.problem.batch() > 0;
        chooses.then(|| problem_key("gather", &self.problem))
    }

    fn describe(&self, plan: &GatherPlan) -> Plan {
        plan.describe(matches!(self.inputs.weight, Weight::Tensor(_)))
    }

    fn launch(&self, client: &Client, plan: &GatherPlan, output: &TensorHandle) {
        if plan.dispatch.is_empty() {
            return;
        }
        let launcher = Launcher { client, job: self, plan, output };
        match (self.inputs.weight, &plan.packing) {
            (Weight::Packed(packed), _) => {
                launcher.with_packed(packed.format, packed.handle.clone())
            }
            (Weight::Tensor(weight), Some(packing)) => {
                launcher.with_packed(packing.format, packing.launch(client, weight));
            }
            (Weight::Tensor(weight), None) => launcher.in_place(weight),
        }
    }
}

struct Launcher<'a> {
    client: &'a Client,
    job: &'a GatherJob<'a>,
    plan: &'a GatherPlan,
    output: &'a TensorHandle,
}

impl Launcher<'_> {
    fn in_place(&self, weight: &TensorHandle) {
        let GatherPlan { problem, dispatch, kernel: GatherKernel::Scalar(cells), .. } = self.plan
        else {
            unreachable!("only the scalar baseline has no packing");
        };
        // SAFETY: `Operands` found every tensor inside its buffer, the geometry matches their
        // shapes, and the kernel skips taps outside the source.
        unsafe {
            scalar_convolution::launch_unchecked(
                self.client,
                dispatch.count(),
                dispatch.dim(),
                dispatch.address,
                cells.arg(),
                GatherLaunch::of(problem),
                problem.outputs(),
                StridedLaunch::bind(self.job.inputs.input, &problem.source),
                WeightInPlaceLaunch::bind(weight, problem),
                self.epilogue(),
                [problem.source.dtype, problem.sum_type()],
            );
        }
    }

    fn with_packed(&self, format: Format, packed: Handle) {
        let GatherPlan { problem, dispatch, kernel, .. } = self.plan;
        let (stored, sum) = (problem.source.dtype, problem.sum_type());
        // The kernels differ in their vector widths, their grid, their shape and their types.
        macro_rules! launch {
            ($kernel:ident, [$($width:expr),+], [$($grid:expr),+], $shape:expr, $types:expr) => {
                $kernel::launch_unchecked(
                    self.client,
                    dispatch.count(),
                    dispatch.dim(),
                    dispatch.address,
                    $($width,)+
                    $($grid,)+
                    self.operands(format, packed),
                    self.epilogue(),
                    $shape,
                    $types,
                )
            };
        }
        // SAFETY: as in `in_place`. The vector widths divide the layouts, the packed weights are
        // padded to the tile, and the kernels mask every row, column and channel past the last.
        unsafe {
            match *kernel {
                GatherKernel::Depthwise(cells, strip, run) => {
                    let load = width_across_groups(&problem.source, problem.channels(), run);
                    let narrowed = |run, image| width_across_groups(image, problem.outputs(), run);
                    let store =
                        problem.residual.iter().chain([&problem.output]).fold(run, narrowed);
                    let group_runs = problem.groups / run;
                    launch!(
                        depthwise_gather,
                        [load, run, store],
                        [cells.arg(), group_runs],
                        strip,
                        [stored, sum]
                    )
                }
                GatherKernel::Tiled(tiles, blueprint) => {
                    let (run, store) = (blueprint.run, problem.store_width(blueprint.run));
                    if let Multiply::Registers { .. } = blueprint.multiply {
                        let load = blueprint.depth;
                        launch!(
                            register_gather,
                            [load, run, store],
                            [tiles.arg()],
                            blueprint,
                            [stored, sum]
                        )
                    } else {
                        let (load, types) = (problem.load_width(run), [stored, format.dtype, sum]);
                        launch!(staged_gather, [load, run, store], [tiles.arg()], blueprint, types)
                    }
                }
                GatherKernel::Scalar(_) => unreachable!("the scalar baseline has no packing"),
            }
        }
    }

    fn operands<E: Numeric, N: Size, S: Numeric, R: Size>(
        &self,
        format: Format,
        packed: Handle,
    ) -> GatherOperandsLaunch<E, N, S, R> {
        let GatherPlan { problem, rows, .. } = self.plan;
        let source = StridedLaunch::bind(self.job.inputs.input, &problem.source);
        GatherOperandsLaunch::new(
            GatherLaunch::of(problem),
            rows.arg(),
            source,
            format.bind(packed),
        )
    }

    fn epilogue<E: Numeric, N: Size>(&self) -> EpilogueLaunch<E, N> {
        fn optional<E: Numeric, N: Size>(
            tensor: Option<&TensorHandle>,
            layout: Option<Layout>,
        ) -> Option<StridedLaunch<E, N>> {
            tensor.zip(layout).map(|(tensor, layout)| StridedLaunch::bind(tensor, &layout))
        }
        let (GatherPlan { problem, rows, .. }, inputs) = (self.plan, self.job.inputs);
        EpilogueLaunch::new(
            ScatterLaunch::output(problem, *rows),
            StridedLaunch::bind(self.output, &problem.output),
            optional(inputs.bias, problem.bias).into(),
            optional(inputs.residual, problem.residual).into(),
            self.job.nonlinearity.arg(problem.sum_type()),
        )
    }
}
