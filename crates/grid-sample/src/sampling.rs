//! Checking the operands of any sampler's call, and choosing its kernel.

use conv_core::{
    Operand, Policy, Result, SampleArgs, Variant,
    internal::{
        Call, Layout, NEW, Operands, Target, expect_extent, expect_float, expect_image,
        expect_shape, expect_type,
    },
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::{Client, ElemType};

use crate::{
    backward::Backward,
    footprint::Geometry,
    forward,
    points::{Source, spatial_rank},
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
pub enum Input<'a, 's> {
    Values(&'a TensorHandle),
    Shape(&'s [usize]),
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
        input: &'a TensorHandle,
        points: &'a TensorHandle,
        output: Target<'a>,
    ) -> Result<Call<'a>> {
        let shape = self.output_shape(input.shape(), points.shape())?;
        let (dtype, order) = (input.dtype, MemoryOrder::of(input));
        expect_float(Operand::Input, dtype)?;
        let mut operands = Operands::new(client);
        let geometry = self.geometry(&mut operands, points, dtype, input.shape(), &shape)?;
        let input = operands.input(Operand::Input, input)?;
        let output = operands.output(Operand::Output, output, &shape, dtype, order)?;
        operands.schedule(self.policy, |schedule| {
            schedule
                .choose(PREFERRED, |schedule| forward::schedule(schedule, geometry, input, output))
        })
    }

    /// A new gradient for an input whose spatial axes are `size`.
    pub fn backward_input<'a>(
        &self,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        points: &'a TensorHandle,
        size: &[usize],
    ) -> Result<Call<'a>> {
        expect_image(Operand::GradOutput, grad_output.shape(), self.rank)?;
        let shape = [&grad_output.shape()[..2], size].concat();

        self.backward(client, grad_output, Input::Shape(&shape), points, [Some(NEW), None])
    }

    /// Computes those of the input's gradient and the points' that have a target.
    pub fn backward<'a>(
        &self,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        input: Input<'a, '_>,
        points: &'a TensorHandle,
        [grad_input, grad_points]: [Option<Target<'a>>; 2],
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
        let grad_output = operands.matching(Operand::GradOutput, grad_output, &shape, dtype)?;
        let input = input.map(|input| operands.input(Operand::Input, input)).transpose()?;
        let grad_input = grad_input
            .map(|target| operands.output(Operand::GradInput, target, input_shape, dtype, order))
            .transpose()?;
        let (role, order) = (self.source.operands().1, MemoryOrder::ChannelsFirst);
        let grad_points = grad_points
            .map(|target| operands.output(role, target, points.shape(), points.dtype, order))
            .transpose()?
            .map(|gradient| self.source.view(gradient, self.rank));
        let backward = Backward { geometry, grad_output, input, grad_input, grad_points };

        // On a processor, units that share a point only repeat its work and wait at a barrier.
        let preferred = if operands.device.is_gpu() { PREFERRED } else { &[Variant::Scalar] };
        operands.schedule(self.policy, |schedule| {
            schedule.choose(preferred, |schedule| backward.schedule(schedule))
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
        let points = source.view(operands.input(operand, points)?, rank);
        let [input_size, output_size] = [input_shape, output_shape]
            .map(|shape| Layout::new(shape, &[0; 5], 0, dtype).spatial());
        Ok(Geometry { args, source, rank, points, input_size, output_size })
    }
}
