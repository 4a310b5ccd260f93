//! A gather as a job: a forward pass, or an input gradient.

use cubecl::prelude::{Client, DeviceProperties};

use super::{
    Job, convolution::Inputs, gather_launch::GatherLauncher, memo::Subject, packed::Weight,
    tuning::problem_key,
};
use crate::{
    Error, Plan, Policy, Result, Variant,
    gemm::{
        activation::Nonlinearity,
        parts::{epilogue::Finish, split_k::SplitK},
        plan::{gather::GatherPlan, preference::gather_preference, routes::Routes},
        problem::Problem,
    },
    internal::{choose, expect_workspace, workspace_allowance},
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
    let plan = GatherPlan::new(device, policy, problem, variant, Routes::best(device, problem))?;
    let allowed = workspace_allowance(policy, problem.operand_bytes());
    expect_workspace(variant, plan.workspace(true), allowed).map(|()| plan)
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
        let merged = packed.format.merged.map(|phases| phases > 1);
        let routes = Routes { merged, width_block: packed.format.width_block };
        let plan = GatherPlan::new(device, policy, &self.problem, variant, routes)?;
        let format = plan.packing.as_ref().map(|packing| packing.format);
        if variant == packed.variant && format == Some(packed.format) {
            Ok(plan)
        } else {
            Err(Error::PackedForAnother)
        }
    }

    fn subject(&self) -> Option<Subject> {
        let packed = match self.inputs.weight {
            Weight::Tensor(_) => None,
            Weight::Packed(packed) => Some((packed.variant, packed.format)),
        };
        Some(Subject::Gather(self.problem.clone(), packed))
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
        let (problem, Inputs { input: source, weight, bias, residual }) =
            (&plan.problem, self.inputs);
        let finish = Finish {
            bias: bias.zip(problem.bias),
            residual: residual.zip(problem.residual),
            nonlinearity: self.nonlinearity,
        };
        let launch = |target: &TensorHandle, finish: Finish| {
            let layout = plan.splits.as_ref().map_or(problem.output, SplitK::first);
            let launcher = GatherLauncher { client, plan, source, target, layout, finish };
            match (weight, &plan.packing) {
                (Weight::Packed(packed), _) => {
                    launcher.with_packed(packed.format, packed.handle.clone())
                }
                (Weight::Tensor(weight), Some(packing)) => {
                    launcher.with_packed(packing.format, packing.launch(client, weight))
                }
                (Weight::Tensor(weight), None) => launcher.in_place(weight),
            }
        };
        match &plan.splits {
            Some(splits) => splits.launch(client, output, finish, launch),
            None => launch(output, finish),
        }
    }
}
