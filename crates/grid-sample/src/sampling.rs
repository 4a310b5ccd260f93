//! Checking the operands of any sampler's call, and choosing its kernel.

use conv_core::{
    Operand, Policy, Result, SampleArgs, Variant,
    internal::{
        Layout, Operands, choose, expect_extent, expect_float, expect_image, expect_shape,
        expect_type, is_deterministic, is_software, workspace_allowance,
    },
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::{Client, ElemType};

use crate::{
    backward::Backward,
    footprint::Geometry,
    forward,
    points::{Source, spatial_rank},
    schedule::{Call, Schedule},
    view::View,
};

const PREFERRED: &[Variant] = &[Variant::VectorChannels, Variant::Scalar];

/// A sampler of any rank and source.
pub struct Sampling<'a> {
    args: SampleArgs,
    policy: Policy,
    source: Source,
    rank: usize,
    /// The output's spatial axes, where the points' own shape does not give them.
    output_size: Option<&'a [usize]>,
}

/// The input of a backward pass. The input gradient needs only its shape.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Values(&'a TensorHandle),
    Shape(&'a [usize]),
}

/// What a backward pass does about one gradient.
#[derive(Clone, Copy)]
pub enum Gradient<'a> {
    Skip,
    New,
    Given(&'a TensorHandle),
}

impl<'a> Gradient<'a> {
    /// If the gradient is wanted: the caller's tensor for it, if there is one.
    fn wanted(self) -> Option<Option<&'a TensorHandle>> {
        match self {
            Self::Skip => None,
            Self::New => Some(None),
            Self::Given(tensor) => Some(Some(tensor)),
        }
    }
}

impl<'s> Sampling<'s> {
    pub fn new<const D: usize>(
        args: SampleArgs,
        policy: Policy,
        source: Source,
        output_size: Option<&'s [usize]>,
    ) -> Self {
        Self { args, policy, source, rank: spatial_rank::<D>(), output_size }
    }

    pub fn output_shape(&self, input: &[usize], points: &[usize]) -> Result<Vec<usize>> {
        let (rank, (operand, _)) = (self.rank, self.source.operands());
        expect_image(Operand::Input, input, rank)?;
        let size = if let Some(size) = self.output_size {
            expect_shape(operand, &[input[0], rank, rank + 1], points)?;
            size
        } else {
            expect_image(operand, points, rank)?;
            expect_extent(operand, 0, input[0], points[0])?;
            expect_extent(operand, rank + 1, rank, points[rank + 1])?;
            &points[1..=rank]
        };
        let shape = [&input[..2], size].concat();
        expect_image(Operand::Output, &shape, rank).map(|()| shape)
    }

    pub fn forward<'a>(
        &self,
        client: &'a Client,
        input: &TensorHandle,
        points: &TensorHandle,
        output: Option<&TensorHandle>,
    ) -> Result<Call<'a>> {
        let shape = self.output_shape(input.shape(), points.shape())?;
        let (dtype, order) = (input.dtype, MemoryOrder::of(input));
        expect_float(Operand::Input, dtype)?;
        let mut operands = Operands::new(client);
        let geometry = self.geometry(&mut operands, points, dtype, input.shape(), &shape)?;
        let input = View::of(input, operands.input(Operand::Input, input)?);
        let output = operands.output(Operand::Output, output, &shape, dtype, order)?;
        let output = View::output(client, output);

        choose(&self.policy, PREFERRED, |variant| {
            let mut schedule = Schedule::new(client, variant, 0);
            forward::schedule(&mut schedule, variant, &geometry, &input, &output)?;
            Ok(Call { schedule, results: vec![output.clone()] })
        })
    }

    /// A new gradient for an input whose spatial axes are `size`.
    pub fn backward_input<'a>(
        &self,
        client: &'a Client,
        grad_output: &TensorHandle,
        points: &TensorHandle,
        size: &[usize],
    ) -> Result<Call<'a>> {
        expect_image(Operand::GradOutput, grad_output.shape(), self.rank)?;
        let shape = [&grad_output.shape()[..2], size].concat();
        let wanted = [Gradient::New, Gradient::Skip];
        self.backward(client, grad_output, Input::Shape(&shape), points, wanted)
    }

    /// Its results are the wanted ones of the input's gradient and the points'.
    pub fn backward<'a>(
        &self,
        client: &'a Client,
        grad_output: &TensorHandle,
        input: Input,
        points: &TensorHandle,
        [grad_input, grad_points]: [Gradient; 2],
    ) -> Result<Call<'a>> {
        let (input, input_shape, leading, role) = match input {
            Input::Values(input) => (Some(input), &input.shape()[..], input, Operand::Input),
            Input::Shape(shape) => (None, shape, grad_output, Operand::GradOutput),
        };
        let shape = self.output_shape(input_shape, points.shape())?;
        let (dtype, order) = (leading.dtype, MemoryOrder::of(leading));
        expect_float(role, dtype)?;
        let mut operands = Operands::new(client);
        let geometry = self.geometry(&mut operands, points, dtype, input_shape, &shape)?;
        let layout = operands.matching(Operand::GradOutput, grad_output, &shape, dtype)?;
        let input = input.map(|input| Ok(View::of(input, operands.input(Operand::Input, input)?)));
        let grad_input = grad_input.wanted().map(|given| {
            let output = operands.output(Operand::GradInput, given, input_shape, dtype, order)?;
            Ok(View::output(client, output))
        });
        let grad_points = grad_points.wanted().map(|given| {
            let (role, order) = (self.source.operands().1, MemoryOrder::ChannelsFirst);
            let output = operands.output(role, given, points.shape(), points.dtype, order)?;
            Ok(self.source.view(View::output(client, output), self.rank))
        });
        let backward = Backward {
            geometry,
            grad_output: View::of(grad_output, layout),
            input: input.transpose()?,
            grad_input: grad_input.transpose()?,
            grad_points: grad_points.transpose()?,
            deterministic: is_deterministic(&self.policy),
        };

        let allowance = workspace_allowance(&self.policy, backward.operand_bytes());
        // On a processor, units that share a point only repeat its work and wait at a barrier.
        let preferred =
            if is_software(client.properties()) { &[Variant::Scalar] } else { PREFERRED };
        choose(&self.policy, preferred, |variant| {
            let mut schedule = Schedule::new(client, variant, allowance);
            backward.schedule(&mut schedule, variant)?;
            let results =
                backward.grad_input.iter().chain(&backward.grad_points).cloned().collect();
            Ok(Call { schedule, results })
        })
    }

    /// Checks the points, which are f32 or of the images' type.
    fn geometry<'a>(
        &self,
        operands: &mut Operands<'a>,
        points: &'a TensorHandle,
        dtype: ElemType,
        input_shape: &[usize],
        output_shape: &[usize],
    ) -> Result<Geometry> {
        let Self { args, source, rank, .. } = *self;
        let (operand, _) = source.operands();
        if points.dtype != dtype {
            expect_type(operand, f32::TYPE, points.dtype)?;
        }
        let points = source.view(View::of(points, operands.input(operand, points)?), rank);
        let [input_size, output_size] = [input_shape, output_shape]
            .map(|shape| Layout::new(shape, &[0; 5], 0, dtype).spatial());
        Ok(Geometry { args, source, rank, points, input_size, output_size })
    }
}
