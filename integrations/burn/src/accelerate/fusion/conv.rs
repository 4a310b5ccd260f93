//! Burn's convolutions and transposed convolutions, and the gradients that it has operations for.
//! It builds those of a transposed convolution from plain ones.

use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use burn_cubecl::kernel::conv::ConvStrategy;
use burn_ir::{ModuleOperationIr as Module, OperationIr, TensorIr};
use conv_core::{
    ConvArgs, Policy, Precision, Result,
    gemm::Convolution,
    internal::{EitherArgs, Target::Given},
    tensor::{self, MemoryOrder, TensorHandle},
};

use super::{
    POLICY,
    claim::{Claim, Sums},
    epilogue::Epilogue,
    layer::Layer,
    stage::Stage,
    weights,
};

pub fn claim(operations: &[OperationIr]) -> Option<Claim> {
    let operation @ OperationIr::Module(module) = operations.first()? else { return None };
    let tensors = || Vec::from_iter(operation.nodes().into_iter().cloned());
    Some(match module {
        Module::ConvTranspose1d(call) if cfg!(feature = "conv-transpose") => {
            transposed(tensors(), call.options.clone().into())
        }
        Module::ConvTranspose2d(call) if cfg!(feature = "conv-transpose") => {
            transposed(tensors(), call.options.clone().into())
        }
        Module::ConvTranspose3d(call) if cfg!(feature = "conv-transpose") => {
            transposed(tensors(), call.options.clone().into())
        }
        _ if !cfg!(feature = "conv") => return None,
        Module::Conv1d(call) => plain(tensors(), call.options.clone().into()),
        Module::Conv2d(call) => plain(tensors(), call.options.clone().into()),
        Module::Conv3d(call) => plain(tensors(), call.options.clone().into()),
        Module::Conv1dXBackward(call) => input_gradient(tensors(), call.options.clone().into()),
        Module::Conv2dXBackward(call) => input_gradient(tensors(), call.options.clone().into()),
        Module::Conv3dXBackward(call) => input_gradient(tensors(), call.options.clone().into()),
        Module::Conv1dWeightBackward(call) => {
            weight_gradient(tensors(), call.options.clone().into())
        }
        Module::Conv2dWeightBackward(call) => {
            weight_gradient(tensors(), call.options.clone().into())
        }
        Module::Conv3dWeightBackward(call) => {
            weight_gradient(tensors(), call.options.clone().into())
        }
        Module::Conv1dBiasBackward(_) => bias_gradient::<1>(tensors()),
        Module::Conv2dBiasBackward(_) => bias_gradient::<2>(tensors()),
        Module::Conv3dBiasBackward(_) => bias_gradient::<3>(tensors()),
        _ => return None,
    })
}

/// The caller's policy, or else one that allows TF32 where Burn's tuner could pick a kernel that uses it.
pub fn policy(burn_has_matmul: bool) -> Policy {
    let tunes = !matches!(ConvStrategy::default(), ConvStrategy::Direct);
    let precision = if tunes && burn_has_matmul { Precision::Tf32 } else { Precision::Full };
    POLICY.get().copied().unwrap_or(Policy::new().precision(precision))
}

fn engine<const D: usize>(args: ConvArgs<D>, burn_has_matmul: bool) -> Convolution<D> {
    Convolution {
        args: EitherArgs::Plain(args),
        nonlinearity: Default::default(),
        policy: policy(burn_has_matmul),
    }
}

/// A forward pass's input, weight, bias if it has one, and output.
struct Forward(Vec<TensorIr>);

impl Forward {
    fn output(&self) -> &TensorIr {
        &self.0[self.0.len() - 1]
    }

    fn bias(&self) -> Option<&TensorIr> {
        self.0.get(2).filter(|_| self.0.len() > 3)
    }

    fn sums(&self) -> Sums {
        Sums { tensor: self.output().clone(), has_bias: self.bias().is_some(), is_matrix: false }
    }

    fn run<const D: usize>(
        &self,
        stage: &mut Stage,
        epilogue: &Epilogue,
        args: EitherArgs<D>,
        policy: Policy,
    ) -> Result<()> {
        let kernel = Convolution { args, nonlinearity: Default::default(), policy };
        Layer::run(stage, epilogue, kernel, [&self.0[0], &self.0[1], self.output()], self.bias())
    }

    /// Burn finds a transposed convolution's weight gradient by a convolution whose kernel is a whole
    /// image. With the first two axes swapped that is a wgrad, for which the kernels are far better.
    fn as_weight_gradient<const D: usize>(
        &self,
        stage: &mut Stage,
        args: ConvArgs<D>,
    ) -> Option<()> {
        let volume = |tensor| stage.shape(tensor)[2..].iter().product::<usize>();
        (volume(&self.0[1]) > volume(self.output()) && args.get_groups() == 1).then_some(())?;
        let kernel = stage.value(&self.0[1]).ok()?;
        let (input, gradient) = (stage.read(&self.0[0]).ok()?, kernel.tensor(&stage.client).ok()?);
        let is_swapped =
            gradient.strides()[0] <= gradient.strides()[1] || gradient.shape()[..2].contains(&1);
        (is_swapped && !weights::outlives_segment(stage, &kernel)).then_some(())?;
        let axes = Vec::from_iter([1, 0].into_iter().chain(2..D + 2));
        let swapped = |tensor: &TensorHandle| tensor::permute(tensor, &axes);
        let engine = engine(args.stride(args.get_dilation()).dilation(args.get_stride()), true);
        let write = |client: &_, results: &[TensorHandle]| {
            let images = [&swapped(&input)?, &swapped(&gradient)?];
            engine.backward_weight(client, images, Given(&swapped(&results[0])?))?.launch()
        };
        stage.write([self.output()], MemoryOrder::ChannelsFirst, write).ok()
    }
}

fn plain<const D: usize>(tensors: Vec<TensorIr>, options: ConvOptions<D>) -> Claim {
    let call = Forward(tensors);
    Claim::with_epilogue(call.sums(), move |stage, epilogue| {
        let args = ConvArgs::try_from(options.clone())?;
        if call.bias().is_none()
            && epilogue.steps == 0
            && call.as_weight_gradient(stage, args).is_some()
        {
            return Ok(());
        }
        call.run(stage, epilogue, EitherArgs::Plain(args), policy(options.groups == 1))
    })
}

fn transposed<const D: usize>(tensors: Vec<TensorIr>, options: ConvTransposeOptions<D>) -> Claim {
    let call = Forward(tensors);
    Claim::with_epilogue(call.sums(), move |stage, epilogue| {
        call.run(
            stage,
            epilogue,
            EitherArgs::Transposed(options.clone().try_into()?),
            policy(D < 3),
        )
    })
}

/// A gradient's operation has the input, the weight or the bias, the output's gradient and its result.
const INPUT: usize = 0;
const PARAMETER: usize = 1;
const GRAD_OUTPUT: usize = 2;
const RESULT: usize = 3;

fn input_gradient<const D: usize>(tensors: Vec<TensorIr>, options: ConvOptions<D>) -> Claim {
    Claim::new(move |stage| {
        let engine = engine(
            options.clone().try_into()?,
            D < 3 || options.groups == 1 && options.stride == [1; D],
        );
        let weight = stage.read(&tensors[PARAMETER])?;
        stage.map(
            [GRAD_OUTPUT, INPUT, RESULT].map(|role| &tensors[role]),
            |client, gradient, result| {
                engine.backward_input(client, [gradient, &weight], Given(result))?.launch()
            },
        )
    })
}

fn weight_gradient<const D: usize>(tensors: Vec<TensorIr>, options: ConvOptions<D>) -> Claim {
    Claim::new(move |stage| {
        let engine = engine(options.clone().try_into()?, options.groups == 1);
        let (input, gradient) = (stage.read(&tensors[INPUT])?, stage.read(&tensors[GRAD_OUTPUT])?);
        let order = MemoryOrder::of(&stage.read(&tensors[PARAMETER])?);
        stage.write([&tensors[RESULT]], order, |client, results| {
            engine.backward_weight(client, [&input, &gradient], Given(&results[0]))?.launch()
        })
    })
}

fn bias_gradient<const D: usize>(tensors: Vec<TensorIr>) -> Claim {
    Claim::new(move |stage| {
        let engine = engine(ConvArgs::<D>::new(), false);
        stage.map(
            [GRAD_OUTPUT, GRAD_OUTPUT, RESULT].map(|role| &tensors[role]),
            |client, gradient, result| {
                engine.backward_bias(client, gradient, Given(result))?.launch()
            },
        )
    })
}
