//! Burn's convolutions and transposed convolutions, and the gradients that it has operations for.

use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use burn_cubecl::kernel::conv::ConvStrategy;
use burn_ir::{ModuleOperationIr as Module, OperationIr, TensorIr};
use conv_core::{
    Activation, Policy, Precision, Result, Weight,
    tensor::{self, MemoryOrder, TensorHandle},
};

use super::{
    Claim, POLICY,
    epilogue::{Epilogue, Function},
    stage::{Stage, lacks},
    weights,
};
use crate::ops;

/// The caller's policy, or else one that allows TF32 where Burn's tuner could pick a kernel that uses it.
fn policy(burn_has_matmul: bool) -> Policy {
    let tunes = !matches!(ConvStrategy::default(), ConvStrategy::Direct);
    let precision = if tunes && burn_has_matmul { Precision::Tf32 } else { Precision::Full };
    POLICY.get().copied().unwrap_or(Policy::new().precision(precision))
}

/// A forward pass's bias and residual, from its own bias and what its epilogue adds.
fn terms(
    stage: &Stage,
    bias: Option<&TensorIr>,
    epilogue: &Epilogue,
    output: &TensorIr,
) -> Result<[Option<TensorHandle>; 2]> {
    let shape = &stage.actual(output).shape[..];
    let (mut bias, mut residual) = (bias.map(|bias| stage.read(bias)).transpose()?, None);
    for addend in &epilogue.addends {
        let addend = stage.read(addend)?;
        let varies_by_channel_alone = addend.shape().iter().product::<usize>() == shape[1]
            && addend.shape().get(1) == Some(&shape[1]);
        if bias.is_none() && varies_by_channel_alone {
            bias = Some(tensor::reshape(&addend, [shape[1]])?);
        } else if residual.replace(tensor::expand(&addend, shape)?).is_some() {
            return Err(lacks("a second residual"));
        }
    }
    Ok([bias, residual])
}

/// The epilogue's activation and its parameters, now that its scalars are known.
fn activation(stage: &Stage, epilogue: &Epilogue) -> Result<(Activation, [f64; 2])> {
    let Some(pattern) = epilogue.pattern else { return Ok((Activation::Identity, [0.0; 2])) };
    let mut parameters = Vec::new();
    for (&scalar, expected) in epilogue.scalars.iter().zip(pattern.scalars) {
        match (stage.scalar(scalar), expected) {
            (found, None) => parameters.push(found),
            (found, Some(expected)) if found as f32 == *expected as f32 => {}
            _ => return Err(lacks("an activation with other constants")),
        }
    }
    let activation = match pattern.function {
        Function::Relu => Activation::Relu,
        Function::LeakyRelu => Activation::LeakyRelu,
        Function::Clamp => Activation::Clamp,
        Function::Tanh => Activation::Tanh,
        Function::Sigmoid => Activation::Sigmoid,
        Function::Silu => Activation::Silu,
        Function::Gelu => Activation::Gelu,
    };
    parameters.resize(2, 0.0);
    Ok((activation, [parameters[0], parameters[1]]))
}

/// Runs the forward pass that `$call` describes on either kind of `$operation`.
macro_rules! forward {
    ($stage:ident, $call:ident, $epilogue:ident, $operation:expr) => {{
        let input = $stage.read(&$call.x)?;
        let [bias, residual] = terms($stage, $call.bias.as_ref(), $epilogue, &$call.out)?;
        let (activation, [first, second]) = activation($stage, $epilogue)?;
        let operation =
            $operation.activation(activation).negative_slope(first).clamp_bounds(first..=second);
        let pack = |weight: &_| operation.pack_weight(&$stage.client, &input, weight);
        let packed = weights::packed($stage, &$call.weight, pack);
        let weight = $stage.read(&$call.weight)?;
        // Burn's own outputs are channels-last, which suits our kernels too.
        let order = residual.as_ref().map_or(MemoryOrder::ChannelsLast, MemoryOrder::of);
        $stage.write([$epilogue.output.as_ref().unwrap_or(&$call.out)], order, |client, results| {
            let (bias, output) = (bias.as_ref(), &results[0]);
            let launch = |weight: Weight| match &residual {
                Some(residual) => operation
                    .forward_with_residual_into(client, &input, weight, bias, residual, output),
                None => operation.forward_into(client, &input, weight, bias, output),
            };
            let by_packed = packed.as_ref().and_then(|packed| launch(packed.into()).ok());
            by_packed.map_or_else(|| launch((&weight).into()), Ok)
        })
    }};
}

/// The claim of a forward pass, which can take a residual, and a bias if it has none.
macro_rules! fusing {
    ($call:ident, |$stage:ident, $epilogue:ident| $launch:expr) => {{
        let ($call, room) = ($call.clone(), 1 + usize::from($call.bias.is_none()));
        let fuses = Some(($call.out.clone(), room));
        let launch = move |$stage: &mut Stage, $epilogue: &Epilogue| $launch;
        Claim { launch: Box::new(launch), length: 1, fuses }
    }};
}

pub fn claim(operations: &[OperationIr]) -> Option<Claim> {
    let OperationIr::Module(operation) = operations.first()? else { return None };
    #[cfg(feature = "conv")]
    if let Some(claim) = plain::claim(operation) {
        return Some(claim);
    }
    #[cfg(feature = "conv-transpose")]
    if let Some(claim) = transposed::claim(operation) {
        return Some(claim);
    }
    None
}

#[cfg(feature = "conv")]
mod plain {
    use super::*;

    fn operation<const D: usize>(
        options: &ConvOptions<D>,
        burn_has_matmul: bool,
    ) -> Result<ops::Conv<D>> {
        Ok(ops::Conv::from(ops::ConvArgs::try_from(options.clone())?)
            .policy(policy(burn_has_matmul)))
    }

    /// Burn finds a transposed convolution's weight gradient by a convolution whose kernel is a whole
    /// image. With the first two axes swapped that is a wgrad, for which the kernels are far better.
    fn as_weight_gradient<const D: usize>(
        stage: &mut Stage,
        [input, weight, output]: [&TensorIr; 3],
        options: &ConvOptions<D>,
    ) -> Option<()> {
        let volume = |tensor| stage.actual(tensor).shape[2..].iter().product::<usize>();
        let is_image = volume(weight) > volume(output) && options.groups == 1;
        (is_image && weights::owner(stage, weight).is_none()).then_some(())?;
        let axes = Vec::from_iter([1, 0].into_iter().chain(2..D + 2));
        let swapped = |tensor: &TensorHandle| tensor::permute(tensor, &axes);
        let (input, gradient) = (stage.read(input).ok()?, stage.read(weight).ok()?);
        let operation =
            operation(options, true).ok()?.stride(options.dilation).dilation(options.stride);
        let write = |client: &_, results: &[TensorHandle]| {
            operation.backward_weight_into(
                client,
                &swapped(&input)?,
                &swapped(&gradient)?,
                &swapped(&results[0])?,
            )
        };
        stage.write([output], MemoryOrder::ChannelsFirst, write).ok()
    }

    pub fn claim(module: &Module) -> Option<Claim> {
        macro_rules! output {
            ($d:literal, $call:ident) => {
                fusing!($call, |stage, epilogue| {
                    let options = ConvOptions::<$d>::from($call.options.clone());
                    let tensors = [&$call.x, &$call.weight, &$call.out];
                    let is_bare = $call.bias.is_none() && epilogue.length == 0;
                    if is_bare && as_weight_gradient(stage, tensors, &options).is_some() {
                        return Ok(());
                    }
                    forward!(stage, $call, epilogue, operation(&options, options.groups == 1)?)
                })
            };
        }
        macro_rules! gradient {
            ($d:literal, $call:ident, $operand:ident, |$options:ident| $has_matmul:expr,
             |$conv:ident, $client:ident, $gradient:ident, $other:ident, $result:ident| $launch:expr) => {{
                let call = $call.clone();
                Claim::new(move |stage| {
                    let $options = ConvOptions::<$d>::from(call.options.clone());
                    let ($conv, order) = (
                        operation(&$options, $has_matmul)?,
                        MemoryOrder::of(&stage.read(&call.$operand)?),
                    );
                    let ($gradient, $other) =
                        (stage.read(&call.output_grad)?, stage.read(&call.$other)?);
                    stage.write([&call.out], order, |$client, results| {
                        let $result = &results[0];
                        $launch
                    })
                })
            }};
        }
        macro_rules! input_gradient {
            ($d:literal, $call:ident) => {
                gradient!(
                    $d,
                    $call,
                    x,
                    |options| $d < 3 || options.groups == 1 && options.stride == [1; $d],
                    |conv, client, gradient, weight, result| conv
                        .backward_input_into(client, &gradient, &weight, result)
                )
            };
        }
        macro_rules! weight_gradient {
            ($d:literal, $call:ident) => {
                gradient!(
                    $d,
                    $call,
                    weight,
                    |options| options.groups == 1,
                    |conv, client, gradient, x, result| conv
                        .backward_weight_into(client, &x, &gradient, result)
                )
            };
        }
        Some(match module {
            Module::Conv1d(call) => output!(1, call),
            Module::Conv2d(call) => output!(2, call),
            Module::Conv3d(call) => output!(3, call),
            Module::Conv1dXBackward(call) => input_gradient!(1, call),
            Module::Conv2dXBackward(call) => input_gradient!(2, call),
            Module::Conv3dXBackward(call) => input_gradient!(3, call),
            Module::Conv1dWeightBackward(call) => weight_gradient!(1, call),
            Module::Conv2dWeightBackward(call) => weight_gradient!(2, call),
            Module::Conv3dWeightBackward(call) => weight_gradient!(3, call),
            Module::Conv1dBiasBackward(call) => bias_gradient::<1>([&call.output_grad, &call.out]),
            Module::Conv2dBiasBackward(call) => bias_gradient::<2>([&call.output_grad, &call.out]),
            Module::Conv3dBiasBackward(call) => bias_gradient::<3>([&call.output_grad, &call.out]),
            _ => return None,
        })
    }

    fn bias_gradient<const D: usize>(tensors: [&TensorIr; 2]) -> Claim {
        let tensors = tensors.map(TensorIr::clone);
        Claim::new(move |stage| {
            let conv = ops::Conv::<D>::new().policy(stage.policy());
            stage.map(tensors.each_ref(), |client, gradient, result| {
                conv.backward_bias_into(client, gradient, result)
            })
        })
    }
}

/// Burn builds their gradients from plain convolutions.
#[cfg(feature = "conv-transpose")]
mod transposed {
    use super::*;

    fn operation<const D: usize>(
        options: ConvTransposeOptions<D>,
    ) -> Result<ops::ConvTranspose<D>> {
        Ok(ops::ConvTranspose::from(ops::ConvTransposeArgs::try_from(options)?)
            .policy(policy(D < 3)))
    }

    pub fn claim(module: &Module) -> Option<Claim> {
        macro_rules! output {
            ($d:literal, $call:ident) => {
                fusing!($call, |stage, epilogue| {
                    forward!(stage, $call, epilogue, operation::<$d>($call.options.clone().into())?)
                })
            };
        }
        Some(match module {
            Module::ConvTranspose1d(call) => output!(1, call),
            Module::ConvTranspose2d(call) => output!(2, call),
            Module::ConvTranspose3d(call) => output!(3, call),
            _ => return None,
        })
    }
}
