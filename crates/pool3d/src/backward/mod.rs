//! Checking and launching the backward pass of any pool.

mod gradients;
mod kernel;
mod parts;
mod plan;
mod scatter;

use conv_core::{
    Operand, Result, Variant,
    internal::{
        CHANNEL, Call, Dispatch, Layout, Operands, Packed, Schedule, Target, counted, expect_float,
        launch,
    },
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::Client;

use self::{
    gradients::{IncomingLaunch, OutgoingLaunch},
    kernel::pool_backward,
    plan::Division,
};
use crate::{
    forward::Forward,
    indices::{IndexAccess, IndexType, Use, expect_index_type},
    problem::{Problem, resized},
    reduction::{Kind, RuleLaunch},
    windows::WindowsLaunch,
};

/// What a backward pass needs from the forward one.
#[derive(Clone, Copy)]
pub enum Saved<'a> {
    Nothing,
    Indices(&'a TensorHandle),
    Input(&'a TensorHandle),
}

/// The checked shape of an input gradient.
pub fn input_shape<const D: usize>(
    grad_output: &TensorHandle,
    grad_input: Target<[usize; D]>,
) -> Result<Vec<usize>> {
    let size = grad_input.size(Operand::GradInput)?;
    match grad_input {
        Target::New(_) => {
            resized(Operand::GradOutput, grad_output.shape(), Operand::GradInput, &size)
        }
        Target::Given(tensor) => Ok(tensor.shape().to_vec()),
    }
}

/// `problem` was resolved against an input of `input_shape`.
pub fn call<'a, T>(
    client: &'a Client,
    problem: Problem,
    input_shape: &[usize],
    grad_output: &'a TensorHandle,
    saved: Saved<'a>,
    grad_input: Target<'a, T>,
) -> Result<Call<'a>> {
    let (shape, dtype, order) =
        (&problem.output_shape, grad_output.dtype, MemoryOrder::of(grad_output));
    expect_float(Operand::GradOutput, dtype)?;
    let mut operands = Operands::new(client);
    let grad_output = operands.matching(Operand::GradOutput, grad_output, shape, dtype)?;
    let (mut indices, mut input) = (None, None);
    match saved {
        Saved::Nothing => {}
        Saved::Indices(tensor) => {
            expect_index_type(tensor.dtype, problem.positions(), Some(problem.taps()))?;
            indices = Some(operands.matching(Operand::Indices, tensor, shape, tensor.dtype)?);
        }
        Saved::Input(tensor) => {
            let layout = operands.matching(Operand::Input, tensor, input_shape, dtype)?;
            let norms = Packed::new(
                operands.device,
                Operand::Output,
                shape,
                f32::TYPE,
                MemoryOrder::of(tensor),
            )?;
            input = Some((layout, norms.layout()));
        }
    }
    let grad_input = operands.output(Operand::GradInput, grad_input, input_shape, dtype, order)?;
    let indices = IndexAccess::new(operands.device, indices, problem.positions());
    let mut backward = Backward { problem, grad_output, indices, input, grad_input };
    let mut images = vec![&mut backward.grad_input];
    images.extend(backward.input.as_mut().map(|(input, _)| input));
    backward.problem.flatten_if_global(&mut images);

    let preferred = match backward.prefers_scatter(operands.device) {
        true => &[Variant::Scalar],
        false => plan::preferred(&backward.problem, &backward.grad_input),
    };
    operands.schedule(backward.problem.policy, |schedule| {
        schedule.choose(preferred, |schedule| backward.clone().schedule(schedule))
    })
}

/// The checked tensors of a backward pass.
#[derive(Clone)]
struct Backward {
    problem: Problem,
    grad_output: Layout,
    indices: IndexAccess,
    /// An Lp pool's input, and the layout in which its norms are found again in f32.
    input: Option<(Layout, Layout)>,
    grad_input: Layout,
}

impl Backward {
    fn schedule(self, schedule: &mut Schedule) -> Result<()> {
        if schedule.variant == Variant::Scalar && self.can_scatter(schedule.device) {
            return self.scatter(schedule);
        }
        let (indices, norms) = self.recompute(schedule)?;
        let Self { problem, grad_output, input, grad_input, .. } = self;
        let Division { share, owned, cells, split } =
            plan::divide(schedule, &problem, &grad_input)?;
        let (input, target) = (input.unzip().0, split.map_or(grad_input, |split| split.stack));

        let (cells, side) = (cells.with_runs(CHANNEL, share.run), indices.layout.or(norms));
        let tensors = [&grad_output, &target].into_iter().chain(&side).chain(&input);
        let dispatch =
            Dispatch::flat(schedule.device, cells.count(), tensors, problem.index_bound())?;
        let job = format!("gather {} a unit", counted(owned.positions() * share.run, "gradient"));
        let store = share.store_width(&target);
        // SAFETY: `Operands` found every tensor inside its buffer, the access widths divide the
        // layouts, and the kernel masks windows and positions that do not exist.
        schedule.push(job, dispatch, move |on| unsafe {
            launch!(pool_backward, on;
                share.run,
                share.load_width(&grad_output),
                side.map_or(1, |layout| share.load_width(&layout)),
                input.map_or(store, |layout| store.min(share.store_width(&layout))),
                cells.arg(),
                RuleLaunch::of(problem.kind, indices.layout.is_some()),
                WindowsLaunch::of(&problem, indices.are_offsets()),
                IncomingLaunch::new(
                    on.bind(&grad_output),
                    indices.bind(on, Use::Read),
                    norms.map(|norms| on.bind(&norms)).into(),
                ),
                OutgoingLaunch::new(on.bind(&target), input.map(|input| on.bind(&input)).into()),
                split.map(|split| split.arg()).into(),
                owned,
                [grad_output.dtype, target.dtype, indices.held, indices.stored()],
            );
        });
        split.map_or(Ok(()), |split| split.add_up(schedule, grad_input))
    }

    /// The indices or the norms that the gather reads. An Lp pool runs forward again for them.
    fn recompute(&self, schedule: &mut Schedule) -> Result<(IndexAccess, Option<Layout>)> {
        let Some((input, like)) = self.input else { return Ok((self.indices, None)) };
        let (device, positions) = (schedule.device, self.problem.positions());
        let norms = schedule.workspace(like)?;
        let dtype = IndexType::smallest(positions, usize::MAX).dtype();
        let is_max = self.problem.kind == Kind::Lp(f32::INFINITY);
        let indices = is_max.then(|| schedule.workspace(Layout { dtype, ..like })).transpose()?;
        Forward::new(device, self.problem.clone(), input, norms, indices).assist(schedule)?;
        Ok((IndexAccess::new(device, indices, positions), (!is_max).then_some(norms)))
    }
}
