//! The forward pass of any convolution, with its epilogue and its kept weight.

use burn_ir::TensorIr;
use conv_core::{
    PackedWeight, Result, Weight,
    gemm::{Convolution, Nonlinearity},
    half::f16,
    internal::{EitherArgs, Target, expect_written},
    tensor::{self, Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::Client;

use super::{
    epilogue::{Epilogue, Terms},
    stage::{Stage, lacks, order_of},
    weights::{self, Kept},
};
use crate::accelerate::lazy::{Function, Value};

/// A scale is folded if its largest entry is within this factor of 1. A variance of 0 gives 316.
const MOST_HALF_SCALE: f32 = 512.0;
const MOST_SCALE: f32 = 1e12;

pub trait Kernel {
    fn activated(self, nonlinearity: Nonlinearity) -> Self;

    fn pack(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: &TensorHandle,
    ) -> Result<PackedWeight>;

    /// From the first of the images to the second, with a bias and a residual.
    fn launch(
        &self,
        client: &Client,
        images: [&TensorHandle; 2],
        weight: Weight,
        addends: [Option<&TensorHandle>; 2],
    ) -> Result<()>;

    /// Its groups, if its weight has the input's channels first.
    fn transposed_groups(&self) -> Option<usize> {
        None
    }
}

impl<const D: usize> Kernel for Convolution<D> {
    fn activated(self, nonlinearity: Nonlinearity) -> Self {
        Self { nonlinearity, ..self }
    }

    fn pack(
        &self,
        client: &Client,
        input: &TensorHandle,
        weight: &TensorHandle,
    ) -> Result<PackedWeight> {
        self.pack_weight(client, input, weight)
    }

    fn launch(
        &self,
        client: &Client,
        [input, output]: [&TensorHandle; 2],
        weight: Weight,
        addends: [Option<&TensorHandle>; 2],
    ) -> Result<()> {
        self.forward(client, input, weight, addends, Target::Given(output))?.launch()
    }

    fn transposed_groups(&self) -> Option<usize> {
        if let EitherArgs::Transposed(args) = self.args { Some(args.get_groups()) } else { None }
    }
}

pub struct Layer {
    pub input: Value,
    pub weight: Value,
    pub output_shape: Vec<usize>,
}

impl Layer {
    /// Runs one of Burn's convolutions, and as much after it as the epilogue has.
    pub fn run(
        stage: &mut Stage,
        epilogue: &Epilogue,
        kernel: impl Kernel,
        [input, weight, sums]: [&TensorIr; 3],
        bias: Option<&TensorIr>,
    ) -> Result<()> {
        let (input, weight) = (stage.value(input)?, stage.value(weight)?);
        let output_shape = stage.shape(sums).to_vec();
        let terms = epilogue.terms(stage, sums, output_shape[1], bias)?;
        let output = Self { input, weight, output_shape }.forward(stage, kernel, terms)?;
        epilogue.assign(stage, sums, output)
    }

    pub fn forward(self, stage: &Stage, kernel: impl Kernel, terms: Terms) -> Result<Value> {
        let (client, kernel) = (&stage.client, kernel.activated(terms.nonlinearity));
        let input = self.input.tensor(client)?;
        let weight = terms.scale.as_ref().map_or_else(
            || self.weight.clone(),
            |scale| self.scaled(scale, kernel.transposed_groups()),
        );
        let pack = |weight: &Value| {
            terms.scale.iter().try_for_each(|scale| expect_foldable(stage, scale))?;
            Ok(Kept::Weight(kernel.pack(client, &input, &weight.tensor(client)?)?.into()))
        };
        let packed = weights::kept(stage, &weight, pack);
        if packed.is_none() && terms.scale.is_some() {
            return Err(lacks("a scale that changes, or that the weight cannot hold"));
        }
        let bias = terms.shift.map(|shift| bias(stage, &shift)).transpose()?;
        let residual = terms.residual.map(|residual| residual.tensor(client)).transpose()?;
        let order = residual.as_ref().map_or(MemoryOrder::ChannelsLast, order_of);
        let output = tensor::empty(client, &self.output_shape, input.dtype, order)?;
        let addends = [bias.as_ref(), residual.as_ref()];
        let launch = |weight: Weight| kernel.launch(client, [&input, &output], weight, addends);
        if !matches!(&packed, Some(Kept::Weight(packed)) if launch(Weight::Packed(packed)).is_ok())
        {
            launch((&weight.tensor(client)?).into())?;
        }
        Ok(Value::stored(output))
    }

    /// The weight, with each output channel's part multiplied by its scale.
    fn scaled(&self, scale: &Value, transposed_groups: Option<usize>) -> Value {
        let (shape, channels) = (self.weight.shape(), self.output_shape[1]);
        let (groups, inputs) =
            transposed_groups.map_or((1, 1), |groups| (groups, shape[0] / groups));
        let grouped =
            [groups, inputs, channels / groups, self.weight.count() / (inputs * channels)];
        let operands = [
            self.weight.clone().reshape(&grouped),
            scale.clone().reshape(&[groups, 1, channels / groups, 1]),
        ];
        Value::apply(Function::Mul, operands, &grouped, self.weight.dtype()).reshape(shape)
    }
}

/// Refuses a scale that could take a weight out of its type's range. It waits for the device once for each scale.
fn expect_foldable(stage: &Stage, scale: &Value) -> Result<()> {
    let measure = |scale: &Value| {
        let scale = scale.tensor(&stage.client)?;
        let magnitudes = tensor::download::<f32>(&stage.client, &scale)?.into_iter().map(f32::abs);
        Ok(Kept::Magnitude(magnitudes.max_by(f32::total_cmp).unwrap_or(0.0)))
    };
    let in_f32 = || Value::apply(Function::Copy, [scale.clone()], scale.shape(), f32::TYPE);
    let number = scale.as_number().map(|number| Kept::Magnitude(number.abs() as f32));
    let most = if scale.dtype() == f16::TYPE { MOST_HALF_SCALE } else { MOST_SCALE };
    match number.or_else(|| weights::kept(stage, &in_f32(), measure)) {
        Some(Kept::Magnitude(largest)) if (most.recip()..=most).contains(&largest) => Ok(()),
        _ => Err(lacks("a scale that the weight cannot hold")),
    }
}

fn bias(stage: &Stage, shift: &Value) -> Result<TensorHandle> {
    let check = |shift: &Value| {
        let bias = shift.tensor(&stage.client)?;
        expect_written(&stage.client, [&bias.handle]).map(|()| Kept::Bias(bias))
    };
    if !shift.is_in_memory()
        && let Some(Kept::Bias(bias)) = weights::kept(stage, shift, check)
    {
        return Ok(bias);
    }
    shift.tensor(&stage.client)
}
