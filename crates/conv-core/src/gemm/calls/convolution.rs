//! Each direction of either convolution, checked and restated as a job for the engine.

use cubecl::prelude::{Client, ElemType};
use half::{bf16, f16};

use super::{
    Call, Job, PackedWeight, Weight, bias::BiasJob, gather::GatherJob, reduction::ReductionJob,
};
use crate::{
    Error, Operand, Policy, Result, Strategy, Variant,
    gemm::{
        activation::Nonlinearity,
        plan::{gather::GatherPlan, routes::Routes},
        problem::Problem,
    },
    internal::{
        ConvGeometry, EitherArgs, Layout, Operands, Output, choose, expect_image, expect_type,
        unavailable,
    },
    tensor::{Element, MemoryOrder, TensorHandle},
};

/// What a gather reads.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub input: &'a TensorHandle,
    pub weight: Weight<'a>,
    pub bias: Option<&'a TensorHandle>,
    pub residual: Option<&'a TensorHandle>,
}

/// An operation of either op crate.
pub struct Convolution<const D: usize> {
    pub args: EitherArgs<D>,
    pub nonlinearity: Nonlinearity,
    pub policy: Policy,
}

/// A job whose operands have passed every check, and where its result will go.
pub(in crate::gemm) type Checked<'a, J> = (J, Output<'a>);

impl<const D: usize> Convolution<D> {
    pub fn forward<'a>(
        &self,
        client: &'a Client,
        inputs: Inputs<'a>,
        output: Option<&'a TensorHandle>,
    ) -> Result<Call<'a, impl Job + 'a>> {
        self.call(client, self.check_forward(client, inputs, output)?)
    }

    pub fn backward_input<'a>(
        &self,
        client: &'a Client,
        [grad_output, weight]: [&'a TensorHandle; 2],
        grad_input: Target<'a, D>,
    ) -> Result<Call<'a, impl Job + 'a>> {
        self.call(client, self.check_backward_input(client, grad_output, weight, grad_input)?)
    }

    pub fn backward_weight<'a>(
        &self,
        client: &'a Client,
        [input, grad_output]: [&'a TensorHandle; 2],
        grad_weight: Target<'a, D>,
    ) -> Result<Call<'a, impl Job + 'a>> {
        self.call(client, self.check_backward_weight(client, input, grad_output, grad_weight)?)
    }

    pub fn backward_bias<'a>(
        &self,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        grad_bias: Option<&'a TensorHandle>,
    ) -> Result<Call<'a, impl Job + 'a>> {
        self.nonlinearity.expect_identity()?;
        let (shape, dtype) = (grad_output.shape(), grad_output.dtype);
        expect_image(Operand::GradOutput, shape, D)?;
        expect_summable(Operand::GradOutput, dtype)?;
        let mut operands = Operands::new(client);
        let layout = operands.input(Operand::GradOutput, grad_output)?;
        let order = MemoryOrder::ChannelsFirst;
        let result = operands.output(Operand::GradBias, grad_bias, &shape[1..2], dtype, order)?;
        self.call(client, (BiasJob { grad_output, layout, grad_bias: result.layout() }, result))
    }

    /// Packs for the kernel that a forward pass over `input` would choose, or has been tuned to.
    pub fn pack_weight(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: &TensorHandle,
    ) -> Result<PackedWeight> {
        let inputs = Inputs { input, weight: weight.into(), bias: None, residual: None };
        let (job, result) = self.check_forward(client, inputs, None)?;
        let (device, problem) = (client.properties(), job.problem.clone());
        // What the caller keeps is not workspace.
        let policy = Policy { workspace_limit: None, ..self.policy };
        let mut preference = job.preference(device, &policy);
        preference.retain(|&variant| variant != Variant::Scalar);
        if policy.strategy == Strategy::Autotune {
            preference.insert(0, Call::new(client, policy, job, result)?.plan().variant());
        }
        let mut routes = Routes::best(device, &problem);
        // Blocks must suit every later input, which may be deeper or end inside one.
        let ends_unpadded = matches!(self.args, EitherArgs::Plain(args) if args.ends_unpadded());
        if D == 3 || !ends_unpadded || problem.axes[2].lead != 0 {
            routes.width_block = 1;
        }
        let (variant, packing) = choose(&policy, &preference, |variant| {
            match GatherPlan::new(device, &policy, &problem, variant, routes)?.packing {
                Some(packing) => Ok((variant, packing)),
                None => unavailable(variant, "it reads no packed weight"),
            }
        })?;
        Ok(PackedWeight {
            handle: packing.launch(client, weight),
            format: packing.format,
            variant,
            transposed: matches!(self.args, EitherArgs::Transposed(_)),
            groups: problem.groups,
            shape: weight.shape().to_vec(),
            layout: Operands::new(client).input(Operand::Weight, weight)?,
        })
    }

    fn call<'a, J: Job>(
        &self,
        client: &'a Client,
        (job, result): Checked<'a, J>,
    ) -> Result<Call<'a, J>> {
        Call::new(client, self.policy, job, result)
    }

    pub(in crate::gemm) fn check_forward<'a>(
        &self,
        client: &'a Client,
        inputs: Inputs<'a>,
        output: Option<&'a TensorHandle>,
    ) -> Result<Checked<'a, GatherJob<'a>>> {
        let Inputs { input, weight, bias, residual } = inputs;
        let (dtype, (weight_shape, weight_type)) = (input.dtype, weight.shape_and_type());
        let geometry = self.args.geometry(input.shape(), weight_shape)?;
        let shape = &geometry.output_shape;
        expect_summable(Operand::Input, dtype)?;
        expect_type(Operand::Weight, dtype, weight_type)?;
        self.nonlinearity.expect_defined_for(dtype)?;

        let mut operands = Operands::new(client);
        let source = operands.input(Operand::Input, input)?;
        let weight = match weight {
            Weight::Tensor(weight) => operands.input(Operand::Weight, weight)?,
            Weight::Packed(packed) => packed_layout(client, packed, &geometry)?,
        };
        let mut optional = |operand, tensor: Option<&'a TensorHandle>, shape| {
            tensor.map(|tensor| operands.matching(operand, tensor, shape, dtype)).transpose()
        };
        let bias = optional(Operand::Bias, bias, &shape[1..2])?;
        let residual = optional(Operand::Residual, residual, shape)?;
        let result =
            operands.output(Operand::Output, output, shape, dtype, MemoryOrder::of(input))?;

        let problem =
            Problem { bias, residual, ..Problem::new(&geometry, source, weight, result.layout()) };
        Ok((GatherJob { problem, inputs, nonlinearity: self.nonlinearity }, result))
    }

    /// The forward pass of the other convolution, over the gradient.
    pub(in crate::gemm) fn check_backward_input<'a>(
        &self,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        weight: &'a TensorHandle,
        grad_input: Target<'a, D>,
    ) -> Result<Checked<'a, GatherJob<'a>>> {
        self.nonlinearity.expect_identity()?;
        let (shape, given) = grad_input.resolve(Operand::GradInput, |size| {
            self.args.input_shape(grad_output.shape(), weight.shape(), size)
        })?;
        let (geometry, dtype) = (self.args.geometry(&shape, weight.shape())?, grad_output.dtype);
        expect_summable(Operand::GradOutput, dtype)?;
        expect_type(Operand::Weight, dtype, weight.dtype)?;

        let mut operands = Operands::new(client);
        let source =
            operands.matching(Operand::GradOutput, grad_output, &geometry.output_shape, dtype)?;
        let weight_layout = operands.input(Operand::Weight, weight)?;
        let result = operands.output(
            Operand::GradInput,
            given,
            &shape,
            dtype,
            MemoryOrder::of(grad_output),
        )?;

        let problem =
            Problem::new(&geometry.reversed(&shape), source, weight_layout, result.layout());
        let inputs =
            Inputs { input: grad_output, weight: weight.into(), bias: None, residual: None };
        Ok((GatherJob { problem, inputs, nonlinearity: self.nonlinearity }, result))
    }

    /// For a transposed convolution, that of the plain one with its images swapped.
    pub(in crate::gemm) fn check_backward_weight<'a>(
        &self,
        client: &'a Client,
        input: &'a TensorHandle,
        grad_output: &'a TensorHandle,
        grad_weight: Target<'a, D>,
    ) -> Result<Checked<'a, ReductionJob<'a>>> {
        self.nonlinearity.expect_identity()?;
        let (shape, given) = grad_weight.resolve(Operand::GradWeight, |kernel| {
            self.args.weight_shape(input.shape(), grad_output.shape(), kernel)
        })?;
        let (geometry, dtype) = (self.args.geometry(input.shape(), &shape)?, input.dtype);
        expect_summable(Operand::Input, dtype)?;

        let mut operands = Operands::new(client);
        let image = (input, operands.input(Operand::Input, input)?);
        let layout =
            operands.matching(Operand::GradOutput, grad_output, &geometry.output_shape, dtype)?;
        let result =
            operands.output(Operand::GradWeight, given, &shape, dtype, MemoryOrder::of(input))?;

        let (geometry, source, output) = match geometry.transposed {
            true => (geometry.reversed(input.shape()), (grad_output, layout), image),
            false => (geometry, image, (grad_output, layout)),
        };
        let problem = Problem::new(&geometry, source.1, result.layout(), output.1);
        Ok((ReductionJob { problem, source: source.0, output: output.0 }, result))
    }
}

/// Where a gradient goes: to a new tensor with these spatial axes, or to the caller's.
#[derive(Clone, Copy)]
pub enum Target<'a, const D: usize> {
    New([usize; D]),
    Given(&'a TensorHandle),
}

impl<'a, const D: usize> Target<'a, D> {
    fn resolve(
        self,
        operand: Operand,
        shape: impl FnOnce([usize; D]) -> Result<Vec<usize>>,
    ) -> Result<(Vec<usize>, Option<&'a TensorHandle>)> {
        match self {
            Self::New(size) => Ok((shape(size)?, None)),
            Self::Given(tensor) => {
                expect_image(operand, tensor.shape(), D)?;
                Ok((shape(std::array::from_fn(|axis| tensor.shape()[axis + 2]))?, Some(tensor)))
            }
        }
    }
}

fn packed_layout(
    client: &Client,
    packed: &PackedWeight,
    geometry: &ConvGeometry,
) -> Result<Layout> {
    if packed.handle.service != client.service_id() {
        return Err(Error::ForeignDevice { operand: Operand::Weight });
    }
    if (packed.transposed, packed.groups) != (geometry.transposed, geometry.groups) {
        return Err(Error::PackedForAnother);
    }
    Ok(packed.layout)
}

fn expect_summable(operand: Operand, found: ElemType) -> Result<()> {
    if [f32::TYPE, f16::TYPE, bf16::TYPE, f64::TYPE, i32::TYPE].contains(&found) {
        return Ok(());
    }
    Err(Error::UnsupportedType { operand, expected: "f32, f16, bf16, f64 or i32", found })
}
