//! The forward pass of a convolution of either kind, with its epilogue and its kept weight.

use conv_core::{
    Policy, Result, Weight,
    gemm::Convolution,
    internal::{EitherArgs, Target, expect_written},
    tensor::{self, MemoryOrder, TensorHandle},
};

use super::{
    epilogue::Terms,
    stage::{Stage, lacks, order_of},
    weights::{self, Kept},
};
use crate::accelerate::lazy::{Function, Value};

pub struct Layer<const D: usize> {
    pub args: EitherArgs<D>,
    pub policy: Policy,
    pub input: Value,
    pub weight: Value,
    pub output_shape: Vec<usize>,
}

impl<const D: usize> Layer<D> {
    pub fn forward(self, stage: &Stage, terms: Terms) -> Result<Value> {
        let (client, outputs) = (&stage.client, self.output_shape.iter().product::<usize>());
        let engine =
            Convolution { args: self.args, nonlinearity: terms.nonlinearity, policy: self.policy };
        let input = self.input.tensor(client)?;
        let weight =
            terms.scale.as_ref().map_or_else(|| self.weight.clone(), |scale| self.scaled(scale));
        let pack =
            |weight: TensorHandle| engine.pack_weight(client, &input, &weight).map(Kept::Weight);
        let packed = weights::kept(stage, &weight, pack);
        if packed.is_none() && terms.scale.is_some() && 2 * weight.count() > outputs {
            return Err(lacks(
                "a changing scale, which the output takes more cheaply than the weight",
            ));
        }
        let bias = terms.shift.map(|shift| bias(stage, &shift)).transpose()?;
        let residual = terms.residual.map(|residual| residual.tensor(client)).transpose()?;
        let order = residual.as_ref().map_or(MemoryOrder::ChannelsLast, order_of);
        let output = tensor::empty(client, &self.output_shape, input.dtype, order)?;
        let launch = |weight: Weight| {
            engine
                .forward(
                    client,
                    &input,
                    weight,
                    [bias.as_ref(), residual.as_ref()],
                    Target::Given(&output),
                )?
                .launch()
        };
        if !matches!(&packed, Some(Kept::Weight(packed)) if launch(packed.into()).is_ok()) {
            launch((&weight.tensor(client)?).into())?;
        }
        Ok(Value::stored(output))
    }

    /// The weight, with each output channel's part multiplied by its scale.
    fn scaled(&self, scale: &Value) -> Value {
        let (shape, channels) = (self.weight.shape(), self.output_shape[1]);
        let (groups, inputs) = match self.args {
            EitherArgs::Plain(_) => (1, 1),
            EitherArgs::Transposed(args) => (args.get_groups(), shape[0] / args.get_groups()),
        };
        let grouped =
            [groups, inputs, channels / groups, self.weight.count() / (inputs * channels)];
        let operands = [
            self.weight.clone().reshape(&grouped),
            scale.clone().reshape(&[groups, 1, channels / groups, 1]),
        ];
        Value::apply(Function::Mul, operands, &grouped, self.weight.dtype()).reshape(shape)
    }
}

fn bias(stage: &Stage, shift: &Value) -> Result<TensorHandle> {
    let check = |bias: TensorHandle| {
        expect_written(&stage.client, [&bias.handle]).map(|()| Kept::Bias(bias))
    };
    if !shift.is_in_memory()
        && let Some(Kept::Bias(bias)) = weights::kept(stage, shift, check)
    {
        return Ok(bias);
    }
    shift.tensor(&stage.client)
}
