//! Burn's pools and their gradients. Its indices are flat within a channel, in any integer type.

use burn::tensor::DType;
use burn_ir::{ModuleOperationIr as Module, OperationIr, TensorIr};
use conv_core::tensor::MemoryOrder;

use super::Claim;
use crate::ops::{AdaptiveAvgPool, AvgPool, MaxPool};

/// Claims a call whose `$operation` takes one operand to one result.
macro_rules! one_to_one {
    ($call:ident, $operand:ident, $method:ident, |$stage:ident| $operation:expr) => {{
        let $call = $call.clone();
        Claim::new(move |$stage| {
            let operation = $operation.policy($stage.policy());
            $stage.map([&$call.$operand, &$call.out], |client, operand, result| {
                operation.$method(client, operand, result)
            })
        })
    }};
}

macro_rules! sliding {
    ($pool:ident, $d:literal, $call:ident, $own:ident) => {
        $pool::<$d>::new($call.kernel_size)
            .stride($call.stride)
            .padding($call.padding)
            .ceil_mode($call.ceil_mode)
            .$own($call.$own)
    };
}

macro_rules! average {
    ($d:literal, $call:ident, $operand:ident, $method:ident) => {
        one_to_one!($call, $operand, $method, |stage| sliding!(
            AvgPool,
            $d,
            $call,
            count_include_pad
        ))
    };
}

/// `$pooled` is the tensor that has the output's size.
macro_rules! adaptive {
    ($d:literal, $call:ident, $operand:ident, $pooled:ident, $method:ident) => {
        one_to_one!($call, $operand, $method, |stage| {
            let size: [usize; $d] =
                std::array::from_fn(|axis| stage.actual(&$call.$pooled).shape[axis + 2]);
            AdaptiveAvgPool::<$d>::new(size)
        })
    };
}

/// The type in which our kernels have the indices into `image` that Burn keeps as `dtype`.
///
/// Where that cannot number the image, Burn's indices wrap and its gradient is wrong. They are then
/// offsets in the window, which is what a `u8` means to our pools.
fn own_index_type(dtype: DType, image: &TensorIr) -> DType {
    let positions = image.shape[2..].iter().product::<usize>() as u128;
    match dtype {
        DType::I32 | DType::I64 => dtype,
        _ if positions <= 1 << (8 * dtype.size() - usize::from(dtype.is_int())) => DType::I32,
        _ => DType::U8,
    }
}

macro_rules! with_indices {
    ($d:literal, $call:ident) => {{
        let call = $call.clone();
        Claim::new(move |stage| {
            let pool = sliding!(MaxPool, $d, call, dilation).policy(stage.policy());
            let (input, wanted) = (stage.read(&call.x)?, call.out_indices.dtype);
            let dtype = own_index_type(wanted, stage.actual(&call.x));
            let indices = TensorIr { dtype, ..call.out_indices.clone() };
            stage.write([&call.out, &indices], MemoryOrder::of(&input), |client, results| {
                pool.forward_with_indices_into(client, &input, &results[0], &results[1])
            })?;
            stage.cast(&indices, wanted)
        })
    }};
}

macro_rules! by_indices {
    ($d:literal, $call:ident) => {{
        let call = $call.clone();
        Claim::new(move |stage| {
            let pool = sliding!(MaxPool, $d, call, dilation).policy(stage.policy());
            let dtype = own_index_type(call.indices.dtype, stage.actual(&call.x));
            let indices = stage.read_as(&call.indices, dtype)?;
            stage.map([&call.grad, &call.out], |client, gradient, result| {
                pool.backward_input_into(client, gradient, &indices, result)
            })
        })
    }};
}

pub fn claim(operations: &[OperationIr]) -> Option<Claim> {
    let OperationIr::Module(operation) = operations.first()? else { return None };
    Some(match operation {
        Module::MaxPool1d(call) => {
            one_to_one!(call, x, forward_into, |stage| sliding!(MaxPool, 1, call, dilation))
        }
        Module::MaxPool2d(call) => {
            one_to_one!(call, x, forward_into, |stage| sliding!(MaxPool, 2, call, dilation))
        }
        Module::MaxPool1dWithIndices(call) => with_indices!(1, call),
        Module::MaxPool2dWithIndices(call) => with_indices!(2, call),
        Module::MaxPool1dWithIndicesBackward(call) => by_indices!(1, call),
        Module::MaxPool2dWithIndicesBackward(call) => by_indices!(2, call),
        Module::AvgPool1d(call) => average!(1, call, x, forward_into),
        Module::AvgPool2d(call) => average!(2, call, x, forward_into),
        Module::AvgPool1dBackward(call) => average!(1, call, grad, backward_input_into),
        Module::AvgPool2dBackward(call) => average!(2, call, grad, backward_input_into),
        Module::AdaptiveAvgPool1d(call) => adaptive!(1, call, x, out, forward_into),
        Module::AdaptiveAvgPool2d(call) => adaptive!(2, call, x, out, forward_into),
        Module::AdaptiveAvgPool3d(call) => adaptive!(3, call, x, out, forward_into),
        Module::AdaptiveAvgPool1dBackward(call) => {
            adaptive!(1, call, grad, grad, backward_input_into)
        }
        Module::AdaptiveAvgPool2dBackward(call) => {
            adaptive!(2, call, grad, grad, backward_input_into)
        }
        Module::AdaptiveAvgPool3dBackward(call) => {
            adaptive!(3, call, grad, grad, backward_input_into)
        }
        _ => return None,
    })
}
