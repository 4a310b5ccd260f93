//! Each direction of either convolution, checked and restated as a job for the engine.

use cubecl::prelude::{Client, ElemType};
use half::{bf16, f16};

use super::{
    job::Job,
    packed::{PackedWeight, Packing, Weight},
};
use crate::{
    Error, Operand, Policy, Result, Strategy, Variant,
    gemm::{
        activation::Nonlinearity,
        bias::bias_gradient,
        padding::PaddedCopy,
        problem::{Finish, Problem},
        routes::Routes,
    },
    internal::{
        Buffer, Call, EitherArgs, Layout, NEW, Operands, Schedule, Target, expect_image,
        expect_type, is_same_view,
    },
    tensor::{Element, MemoryOrder, TensorHandle},
};

/// An operation of either op crate.
#[derive(Clone, Copy, Debug)]
pub struct Convolution<const D: usize> {
    pub args: EitherArgs<D>,
    pub nonlinearity: Nonlinearity,
    pub policy: Policy,
}

/// A problem whose operands have passed every check.
type Checked<'a> = Result<(Operands<'a>, Problem)>;

impl<const D: usize> Convolution<D> {
    pub fn forward<'a>(
        &self,
        client: &'a Client,
        input: &'a TensorHandle,
        weight: Weight<'a>,
        [bias, residual]: [Option<&'a TensorHandle>; 2],
        output: Target<'a>,
    ) -> Result<Call<'a>> {
        let (operands, job) =
            self.forward_job(Operands::new(client), input, weight, [bias, residual], output)?;
        job.call(operands, self.policy)
    }

    /// Checks a forward pass's tensors, after any others that the call has.
    pub fn forward_job<'a>(
        &self,
        operands: Operands<'a>,
        input: &'a TensorHandle,
        weight: Weight<'a>,
        [bias, residual]: [Option<&'a TensorHandle>; 2],
        output: Target<'a>,
    ) -> Result<(Operands<'a>, Job)> {
        let (mut operands, problem) =
            self.check_forward(operands, input, weight, [bias, residual], output)?;
        let job = match weight {
            Weight::Tensor(_) => Job::Gather(problem),
            Weight::Packed(weight) => {
                let packed = operands.own(Operand::Weight, &weight.handle, weight.packed)?;
                Job::Packed(problem, weight.packing.clone(), packed)
            }
        };
        Ok((operands, job))
    }

    pub fn backward_input<'a>(
        &self,
        client: &'a Client,
        tensors: [&'a TensorHandle; 2],
        grad_input: Target<'a, [usize; D]>,
    ) -> Result<Call<'a>> {
        let (operands, problem) = self.check_backward_input(client, tensors, grad_input)?;
        Job::Gather(problem).call(operands, self.policy)
    }

    pub fn backward_weight<'a>(
        &self,
        client: &'a Client,
        tensors: [&'a TensorHandle; 2],
        grad_weight: Target<'a, [usize; D]>,
    ) -> Result<Call<'a>> {
        let (operands, problem) = self.check_backward_weight(client, tensors, grad_weight)?;
        Job::Reduction(problem).call(operands, self.policy)
    }

    pub fn backward_bias<'a>(
        &self,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        grad_bias: Target<'a>,
    ) -> Result<Call<'a>> {
        self.nonlinearity.expect_identity()?;
        let (shape, dtype) = (grad_output.shape(), grad_output.dtype);
        expect_image(Operand::GradOutput, shape, D)?;
        expect_summable(Operand::GradOutput, dtype)?;
        let mut operands = Operands::new(client);
        let layout = operands.input(Operand::GradOutput, grad_output)?;
        let order = MemoryOrder::ChannelsFirst;
        let result = operands.output(Operand::GradBias, grad_bias, &shape[1..2], dtype, order)?;
        operands.schedule(self.policy, |schedule| {
            schedule.first_of(&[Variant::Sum], |schedule| bias_gradient(schedule, layout, result))
        })
    }

    /// Packs for the kernel that a forward pass over `input` would choose, or has been tuned to.
    pub fn pack_weight(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: &TensorHandle,
    ) -> Result<PackedWeight> {
        let (operands, mut problem) =
            self.check_forward(Operands::new(client), input, weight.into(), [None; 2], NEW)?;
        // What the caller keeps is not workspace.
        let (device, mut policy) = (operands.device, operands.directed(self.policy));
        policy.workspace_limit = None;
        let tuned =
            || Job::Gather(problem).call(operands, policy).map(|call| call.plan().variant());
        let tuned = (policy.strategy == Strategy::Autotune).then(tuned).transpose()?;
        let routes = Routes {
            fixed_strides: self
                .args
                .strides()
                .into_iter()
                .eq(problem.axes[3 - D..].iter().map(|axis| axis.phases * axis.row_step)),
            // Blocks must suit every later input, which may be deeper or end inside one.
            width_blocks: D < 3 && self.args.ends_unpadded() && problem.axes[2].lead == 0,
            zero_taps: false,
        };

        let mut operands = Operands::new(client);
        let layout = operands.input(Operand::Weight, weight)?;
        problem.weight.buffer = layout.buffer;
        let mut schedule = Schedule::new(device, policy, usize::MAX);
        let (packing, packed) = Packing::schedule(&mut schedule, &problem, routes, tuned)?;
        Ok(PackedWeight {
            handle: operands.call(schedule.into()).workspace()?,
            packed,
            packing,
            transposed: matches!(self.args, EitherArgs::Transposed(_)),
            groups: problem.groups,
            shape: weight.shape().to_vec(),
            dtype: weight.dtype,
            layout: Layout { buffer: Buffer::Unbound, ..layout },
        })
    }

    pub(in crate::gemm) fn check_forward<'a>(
        &self,
        mut operands: Operands<'a>,
        input: &'a TensorHandle,
        weight: Weight<'a>,
        [bias, residual]: [Option<&'a TensorHandle>; 2],
        output: Target<'a>,
    ) -> Checked<'a> {
        let (dtype, (weight_shape, weight_type)) = (input.dtype, (weight.shape(), weight.dtype()));
        let mut geometry = self.args.geometry(input.shape(), weight_shape)?;
        let shape = &geometry.output_shape;
        expect_summable(Operand::Input, dtype)?;
        expect_type(Operand::Weight, dtype, weight_type)?;
        self.nonlinearity.expect_defined_for(dtype)?;

        let kind = (geometry.transposed, geometry.groups);
        let source = operands.input(Operand::Input, input)?;
        let weight = match weight {
            Weight::Tensor(weight) => operands.input(Operand::Weight, weight)?,
            Weight::Packed(packed) if (packed.transposed, packed.groups) == kind => packed.layout,
            Weight::Packed(_) => return Err(Error::PackedForAnother),
        };
        let mut optional = |operand, tensor: Option<&'a TensorHandle>, shape| {
            tensor.map(|tensor| operands.matching(operand, tensor, shape, dtype)).transpose()
        };
        let bias = optional(Operand::Bias, bias, &shape[1..2])?;
        let in_place = matches!((residual, output), (Some(residual), Target::Given(output)) if is_same_view(residual, output));
        let residual = optional(Operand::Residual, residual.filter(|_| !in_place), shape)?;
        let output =
            operands.output(Operand::Output, output, shape, dtype, MemoryOrder::of(input))?;
        let finish =
            Finish { bias, residual, in_place, nonlinearity: self.nonlinearity, nan_flag: None };
        let (source, padded) = PaddedCopy::of_input(operands.device, &mut geometry, source)?;
        Ok((
            operands,
            Problem { finish, padded, ..Problem::new(&geometry, source, weight, output) },
        ))
    }

    /// The forward pass of the other convolution, over the gradient.
    pub(in crate::gemm) fn check_backward_input<'a>(
        &self,
        client: &'a Client,
        [grad_output, weight]: [&'a TensorHandle; 2],
        grad_input: Target<'a, [usize; D]>,
    ) -> Checked<'a> {
        self.nonlinearity.expect_identity()?;
        let size = grad_input.size(Operand::GradInput)?;
        let shape = self.args.input_shape(grad_output.shape(), weight.shape(), size)?;
        let (mut geometry, dtype) =
            (self.args.geometry(&shape, weight.shape())?, grad_output.dtype);
        expect_summable(Operand::GradOutput, dtype)?;
        expect_type(Operand::Weight, dtype, weight.dtype)?;

        let (mut operands, order) = (Operands::new(client), MemoryOrder::of(grad_output));
        let source =
            operands.matching(Operand::GradOutput, grad_output, &geometry.output_shape, dtype)?;
        let weight = operands.input(Operand::Weight, weight)?;
        let result = operands.output(Operand::GradInput, grad_input, &shape, dtype, order)?;
        let (result, padded) = PaddedCopy::of_gradient(operands.device, &mut geometry, result)?;
        let problem = Problem::new(&geometry.reversed(&shape), source, weight, result);
        Ok((operands, Problem { padded, ..problem }))
    }

    /// For a transposed convolution, that of the plain one with its images swapped.
    pub(in crate::gemm) fn check_backward_weight<'a>(
        &self,
        client: &'a Client,
        [input, grad_output]: [&'a TensorHandle; 2],
        grad_weight: Target<'a, [usize; D]>,
    ) -> Checked<'a> {
        self.nonlinearity.expect_identity()?;
        let kernel = grad_weight.size(Operand::GradWeight)?;
        let shape = self.args.weight_shape(input.shape(), grad_output.shape(), kernel)?;
        let (mut geometry, dtype) = (self.args.geometry(input.shape(), &shape)?, input.dtype);
        expect_summable(Operand::Input, dtype)?;

        let (mut operands, order) = (Operands::new(client), MemoryOrder::of(input));
        let image = operands.input(Operand::Input, input)?;
        let gradient =
            operands.matching(Operand::GradOutput, grad_output, &geometry.output_shape, dtype)?;
        let result = operands.output(Operand::GradWeight, grad_weight, &shape, dtype, order)?;
        let (image, padded) = PaddedCopy::of_input(operands.device, &mut geometry, image)?;
        let problem = match geometry.transposed {
            true => Problem::new(&geometry.reversed(input.shape()), gradient, result, image),
            false => Problem::new(&geometry, image, result, gradient),
        };
        Ok((operands, Problem { padded, ..problem }))
    }
}

fn expect_summable(operand: Operand, found: ElemType) -> Result<()> {
    if [f32::TYPE, f16::TYPE, bf16::TYPE, f64::TYPE, i32::TYPE].contains(&found) {
        return Ok(());
    }
    Err(Error::UnsupportedType { operand, expected: "f32, f16, bf16, f64 or i32", found })
}
