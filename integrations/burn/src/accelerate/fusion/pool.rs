//! Burn's pools and their gradients. Its indices are flat within a channel, in any integer type.

use burn::tensor::DType;
use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle, kernel::cast};
use burn_ir::{BackendIr, ModuleOperationIr as Module, OperationIr, TensorIr};
use conv_core::{Result, internal::LinearMap};

use super::{
    claim::Claim,
    stage::{Stage, lacks, order_of},
};
use crate::ops::{AdaptiveAvgPool, AvgPool, MaxPool};

/// Each of Burn's operations has a type of its own, with fields of the same names.
macro_rules! sliding {
    ($pool:ty, $call:ident, $own:ident) => {
        <$pool>::new($call.kernel_size)
            .stride($call.stride)
            .padding($call.padding)
            .ceil_mode($call.ceil_mode)
            .$own($call.$own)
    };
}

pub fn claim(operations: &[OperationIr]) -> Option<Claim> {
    let operation @ OperationIr::Module(module) = operations.first()? else { return None };
    let tensors = || Vec::from_iter(operation.nodes().into_iter().cloned());
    Some(match module {
        Module::MaxPool1d(call) => maximum(tensors(), sliding!(MaxPool<1>, call, dilation)),
        Module::MaxPool2d(call) => maximum(tensors(), sliding!(MaxPool<2>, call, dilation)),
        Module::MaxPool1dWithIndices(call) => {
            with_indices(tensors(), sliding!(MaxPool<1>, call, dilation))
        }
        Module::MaxPool2dWithIndices(call) => {
            with_indices(tensors(), sliding!(MaxPool<2>, call, dilation))
        }
        Module::MaxPool1dWithIndicesBackward(call) => by_indices(
            [&call.x, &call.grad, &call.indices, &call.out],
            sliding!(MaxPool<1>, call, dilation),
        ),
        Module::MaxPool2dWithIndicesBackward(call) => by_indices(
            [&call.x, &call.grad, &call.indices, &call.out],
            sliding!(MaxPool<2>, call, dilation),
        ),
        Module::AvgPool1d(call) => {
            average(tensors(), sliding!(AvgPool<1>, call, count_include_pad))
        }
        Module::AvgPool2d(call) => {
            average(tensors(), sliding!(AvgPool<2>, call, count_include_pad))
        }
        Module::AvgPool1dBackward(call) => {
            average(tensors(), sliding!(AvgPool<1>, call, count_include_pad))
        }
        Module::AvgPool2dBackward(call) => {
            average(tensors(), sliding!(AvgPool<2>, call, count_include_pad))
        }
        Module::AdaptiveAvgPool1d(_) | Module::AdaptiveAvgPool1dBackward(_) => {
            adaptive::<1>(tensors())
        }
        Module::AdaptiveAvgPool2d(_) | Module::AdaptiveAvgPool2dBackward(_) => {
            adaptive::<2>(tensors())
        }
        Module::AdaptiveAvgPool3d(_) | Module::AdaptiveAvgPool3dBackward(_) => {
            adaptive::<3>(tensors())
        }
        _ => return None,
    })
}

/// The forward pass of an input and an output, or the gradient of an input, the output's gradient and a result.
fn either_pass(stage: &mut Stage, tensors: &[TensorIr], pool: impl LinearMap) -> Result<()> {
    match tensors {
        [input, output] => stage.map([input, input, output], |client, input, output| {
            pool.forward_into(client, input, output)
        }),
        [input, gradient, result] => stage
            .map([gradient, input, result], |client, gradient, result| {
                pool.backward_input_into(client, gradient, result)
            }),
        _ => Err(lacks("a pool with other operands")),
    }
}

fn average<const D: usize>(tensors: Vec<TensorIr>, pool: AvgPool<D>) -> Claim {
    Claim::new(move |stage| either_pass(stage, &tensors, pool.policy(stage.policy())))
}

fn adaptive<const D: usize>(tensors: Vec<TensorIr>) -> Claim {
    Claim::new(move |stage| {
        let size: [usize; D] = std::array::from_fn(|axis| stage.shape(&tensors[1])[axis + 2]);
        either_pass(stage, &tensors, AdaptiveAvgPool::<D>::new(size).policy(stage.policy()))
    })
}

fn maximum<const D: usize>(tensors: Vec<TensorIr>, pool: MaxPool<D>) -> Claim {
    Claim::new(move |stage| {
        let pool = pool.policy(stage.policy());
        stage.map([&tensors[0], &tensors[0], &tensors[1]], |client, input, output| {
            pool.forward_into(client, input, output)
        })
    })
}

/// The type in which our kernels have the indices into `image` that Burn keeps as `dtype`.
///
/// Where that cannot number the image, Burn's indices wrap and its gradient is wrong. They are then
/// offsets in the window, which is what a `u8` means to our pools.
fn own_index_type(dtype: DType, image: &[usize]) -> DType {
    let positions = image[2..].iter().product::<usize>() as u128;
    match dtype {
        DType::I32 | DType::I64 => dtype,
        _ if positions <= 1 << (8 * dtype.size() - usize::from(dtype.is_int())) => DType::I32,
        _ => DType::U8,
    }
}

/// Indices, or a copy of them if they have another type.
fn converted(stage: &Stage, indices: &TensorIr, dtype: DType) -> Result<CubeFusionHandle> {
    let stored = stage.context.handles.get_handle_ref(&stage.id(indices.id));
    let handle = stored.ok_or_else(|| lacks("a tensor that was never written"))?.clone();
    let indices = burn_ir::TensorHandle { handle, shape: stage.shape(indices).into() };
    Ok(cast(CubeBackend::int_tensor(indices), dtype).into())
}

fn with_indices<const D: usize>(tensors: Vec<TensorIr>, pool: MaxPool<D>) -> Claim {
    Claim::new(move |stage| {
        let (pool, input, wanted) =
            (pool.policy(stage.policy()), stage.read(&tensors[0])?, &tensors[2]);
        let indices =
            TensorIr { dtype: own_index_type(wanted.dtype, input.shape()), ..wanted.clone() };
        stage.write([&tensors[1], &indices], order_of(&input), |client, results| {
            pool.forward_with_indices_into(client, &input, &results[0], &results[1])
        })?;
        let (id, stored) = (stage.id(indices.id), converted(stage, &indices, wanted.dtype)?);
        stage.context.handles.register_handle(id, stored);
        Ok(())
    })
}

fn by_indices<const D: usize>(tensors: [&TensorIr; 4], pool: MaxPool<D>) -> Claim {
    let [input, gradient, indices, result] = tensors.map(TensorIr::clone);
    Claim::new(move |stage| {
        let (pool, dtype) =
            (pool.policy(stage.policy()), own_index_type(indices.dtype, stage.shape(&input)));
        let indices = stage.view(&indices, &converted(stage, &indices, dtype)?)?;
        stage.map([&gradient, &input, &result], |client, gradient, result| {
            pool.backward_input_into(client, gradient, &indices, result)
        })
    })
}
