//! Checking, planning and launching the backward pass of any pool.

mod gradients;
mod kernel;
mod schedule;

use conv_core::{
    Operand, Plan, Result, Strategy,
    internal::{
        Layout, Operands, Output, StridedLaunch, describe, expect_float, expect_image,
        expect_workspace, launch,
    },
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::Client;

use self::{
    gradients::{IncomingLaunch, OutgoingLaunch},
    kernel::pool_backward,
    schedule::Schedule,
};
use crate::{
    forward::{Forward, Target},
    indices::{IndexAccess, expect_index_type},
    problem::{Problem, allowed_workspace, resized},
    reduction::RuleLaunch,
    windows::WindowsLaunch,
};

/// What a backward pass needs from the forward one.
#[derive(Clone, Copy)]
pub enum Saved<'a> {
    Nothing,
    Indices(&'a TensorHandle),
    Input(&'a TensorHandle),
}

/// Where the gradient goes.
#[derive(Clone, Copy)]
pub enum GradInput<'a> {
    Given(&'a TensorHandle),
    /// A new tensor with these spatial extents.
    Sized(&'a [usize]),
}

impl<'a> GradInput<'a> {
    /// Its checked shape, for an operation over `rank` spatial axes.
    pub fn shape(self, grad_output: &TensorHandle, rank: usize) -> Result<Vec<usize>> {
        match self {
            Self::Given(tensor) => {
                expect_image(Operand::GradInput, tensor.shape(), rank)?;
                Ok(tensor.shape().to_vec())
            }
            Self::Sized(size) => {
                resized(Operand::GradOutput, grad_output.shape(), Operand::GradInput, size)
            }
        }
    }

    pub fn given(self) -> Option<&'a TensorHandle> {
        if let Self::Given(tensor) = self { Some(tensor) } else { None }
    }
}

pub struct Backward<'a> {
    client: &'a Client,
    problem: Problem,
    grad_output: (&'a TensorHandle, Layout),
    indices: (Option<&'a TensorHandle>, IndexAccess),
    /// An Lp pool's input, and the pass that finds its norms again in f32.
    recomputed: Option<(&'a TensorHandle, Layout, Forward<'a>)>,
    grad_input: (Output<'a>, Layout),
    schedule: Schedule,
    workspace: usize,
}

impl<'a> Backward<'a> {
    /// `problem` was resolved against an input of `input_shape`.
    pub fn new(
        client: &'a Client,
        mut problem: Problem,
        input_shape: &[usize],
        grad_output: &'a TensorHandle,
        saved: Saved<'a>,
        grad_input: Option<&'a TensorHandle>,
    ) -> Result<Self> {
        let (shape, dtype) = (&problem.output_shape, grad_output.dtype);
        expect_float(Operand::GradOutput, dtype)?;
        let mut operands = Operands::new(client);
        let gradient_layout = operands.matching(Operand::GradOutput, grad_output, shape, dtype)?;
        let (mut indices, mut recomputed) = (None, None);
        match saved {
            Saved::Nothing => {}
            Saved::Indices(tensor) => {
                expect_index_type(tensor.dtype, problem.positions(), Some(problem.taps()))?;
                indices = Some((
                    tensor,
                    operands.matching(Operand::Indices, tensor, shape, tensor.dtype)?,
                ));
            }
            Saved::Input(input) => {
                let layout = operands.matching(Operand::Input, input, input_shape, dtype)?;
                // A forced variant names the kernel that gathers.
                let policy = problem.policy.strategy(Strategy::Heuristic);
                let norms = Problem { policy, ..problem.clone() };
                let norms = Forward::new(client, norms, input, Target::New(f32::TYPE), None)?;
                recomputed = Some((input, layout, norms));
            }
        }
        let order = MemoryOrder::of(grad_output);
        let grad_input =
            operands.output(Operand::GradInput, grad_input, input_shape, dtype, order)?;

        let mut result_layout = grad_input.layout();
        let mut images = vec![&mut result_layout];
        images.extend(recomputed.as_mut().map(|(_, layout, _)| layout));
        problem.flatten_if_global(&mut images);
        let (device, (indices, index_layout)) = (client.properties(), indices.unzip());
        let mut others = vec![gradient_layout];
        others.extend(index_layout.or(recomputed.as_ref().map(|(_, layout, _)| *layout)));
        let allowed = allowed_workspace(&problem.policy, others.iter().chain([&result_layout]));
        others.extend(recomputed.as_ref().map(|(.., norms)| norms.output_layout()));
        let schedule = Schedule::new(device, &problem, &result_layout, &others)?;

        let workspace = recomputed
            .as_ref()
            .map_or(0, |(.., norms)| norms.output_layout().bytes() + norms.schedule.workspace());
        expect_workspace(schedule.variant, workspace, allowed)?;
        Ok(Self {
            client,
            grad_output: (grad_output, gradient_layout),
            indices: (indices, IndexAccess::new(device, index_layout, problem.positions())),
            problem,
            recomputed,
            grad_input: (grad_input, result_layout),
            schedule,
            workspace,
        })
    }

    pub fn plan(&self) -> Plan {
        let norms = self.recomputed.iter().flat_map(|(.., norms)| norms.schedule.jobs());
        let gather = (self.schedule.job(), &self.schedule.dispatch);
        describe(self.schedule.variant, self.workspace, norms.chain([gather]))
    }

    pub fn launch(self) -> TensorHandle {
        let Self { client, problem, indices: (indices, index_access), recomputed, .. } = self;
        let ((grad_output, gradient_layout), (grad_input, result_layout)) =
            (self.grad_output, self.grad_input);
        let Schedule { share, owned, cells, dispatch, .. } = self.schedule;
        let grad_input = grad_input.into_tensor(client);
        if dispatch.is_empty() {
            return grad_input;
        }
        let (input, norms) = recomputed
            .map(|(input, layout, norms)| {
                let norm_layout = norms.output_layout();
                ((input, layout), (norms.launch().0, norm_layout))
            })
            .unzip();
        let side = index_access.layout.or(norms.as_ref().map(|(_, layout)| *layout));
        let store = share.store_width(&result_layout);
        // SAFETY: `Operands` found every tensor inside its buffer, the access widths divide the
        // layouts, and the kernel masks windows and positions that do not exist.
        unsafe {
            launch!(pool_backward, client, dispatch;
                share.run,
                share.load_width(&gradient_layout),
                side.map_or(1, |layout| share.load_width(&layout)),
                input.map_or(store, |(_, layout)| store.min(share.store_width(&layout))),
                cells.arg(),
                RuleLaunch::of(&problem, problem.reduction(indices.is_some())),
                WindowsLaunch::of(&problem, index_access.are_offsets()),
                IncomingLaunch::new(
                    StridedLaunch::bind(grad_output, &gradient_layout),
                    index_access.bind(indices),
                    norms.map(|(norms, layout)| StridedLaunch::bind(&norms, &layout)).into(),
                ),
                OutgoingLaunch::new(
                    StridedLaunch::bind(&grad_input, &result_layout),
                    input.map(|(input, layout)| StridedLaunch::bind(input, &layout)).into(),
                ),
                owned,
                [grad_output.dtype, index_access.held, index_access.stored()],
            );
        }
        grad_input
    }
}
