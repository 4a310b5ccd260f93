//! The forward pass: each block's patches are sampled, and then multiplied.

use conv_core::{
    ConvArgs, Operand, PackedWeight, Result, Weight,
    gemm::{Convolution, Problem, RepeatedGather},
    internal::{Call, Device, EitherArgs, Operands, Schedule, Target, expect_float},
    tensor::{MemoryOrder, TensorHandle, placeholder},
};
use cubecl::prelude::Client;

use super::{
    DeformOperands,
    blocks::{Block, Blocks},
    checks,
    sample::{sample, staged},
};

pub fn call<'a, const D: usize>(
    engine: &Convolution<D>,
    client: &'a Client,
    tensors: DeformOperands<'a, Weight<'a>>,
    output: Target<'a>,
) -> Result<Call<'a>> {
    let DeformOperands { input, weight, bias, residual, .. } = tensors;
    let geometry = engine.args.geometry(input.shape(), weight.shape())?;
    let mut operands = Operands::new(client);
    let deformation = checks::deformation(&mut operands, &geometry, &tensors)?;
    let (operands, rigid) =
        engine.forward_job(operands, input, weight, [bias, residual], output)?;

    operands.schedule(engine.policy, |schedule| {
        let whole = rigid.problem();
        let columns = (deformation.channels, whole.source.dtype);
        let blocks =
            Blocks::fitting(schedule, &geometry, columns, usize::MAX).allocate(schedule)?;
        let (input, all) = (staged(schedule, &deformation, whole.source)?, blocks.all());
        let problem = |block: &Block| {
            let (patches, geometry) = blocks.patches_of(block);
            let mut finish = whole.finish;
            finish.residual = finish.residual.map(|residual| block.of(residual));
            let output = block.of(whole.output);
            Problem { finish, ..Problem::new(&geometry, patches, whole.whole_weight(), output) }
        };
        let mut gather = RepeatedGather::like(&rigid, all.len());
        all.iter().try_for_each(|block| {
            let problem = problem(block);
            sample(schedule, &deformation, block, input, problem.source)?;
            gather.add_to(schedule, problem)
        })
    })
}

/// Packs for the convolution of a whole block's patches.
pub fn pack_weight<const D: usize>(
    engine: &Convolution<D>,
    client: &Client,
    input: &TensorHandle,
    weight: &TensorHandle,
) -> Result<PackedWeight> {
    let geometry = engine.args.geometry(input.shape(), weight.shape())?;
    expect_float(Operand::Input, input.dtype)?;
    let schedule = Schedule::new(Device::of(client), engine.policy, 0);
    let blocks = Blocks::fitting(&schedule, &geometry, (input.shape()[1], input.dtype), usize::MAX);
    let shape = [&blocks.patches.shape[..2], &blocks.patches.shape[5 - D..]].concat();
    let patches = placeholder(client, shape, input.dtype, MemoryOrder::ChannelsLast)?;
    let kernel: [usize; D] = std::array::from_fn(|axis| weight.shape()[axis + 2]);
    let args = EitherArgs::Plain(ConvArgs::new().stride(kernel).groups(geometry.groups));
    Convolution { args, ..*engine }.pack_weight(client, &patches, weight)
}
