//! Burn's pools and their gradients. Its indices are flat within a channel, as ours are.

use burn_ir::{ModuleOperationIr as Module, OperationIr};
use conv_core::tensor::MemoryOrder;

use super::Claim;
use crate::ops::{AdaptiveAvgPool, AvgPool, MaxPool};

/// Claims a call whose `$operation` takes one operand to one result.
macro_rules! one_to_one {
    ($name:literal, $call:ident, $operand:ident, $method:ident, |$stage:ident| $operation:expr) => {{
        let $call = $call.clone();
        Claim::new($name, move |$stage| {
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
    ($name:literal, $d:literal, $call:ident, $operand:ident, $method:ident) => {
        one_to_one!($name, $call, $operand, $method, |stage| sliding!(
            AvgPool,
            $d,
            $call,
            count_include_pad
        ))
    };
}

/// `$pooled` is the tensor that has the output's size.
macro_rules! adaptive {
    ($name:literal, $d:literal, $call:ident, $operand:ident, $pooled:ident, $method:ident) => {
        one_to_one!($name, $call, $operand, $method, |stage| {
            let size: [usize; $d] =
                std::array::from_fn(|axis| stage.actual(&$call.$pooled).shape[axis + 2]);
            AdaptiveAvgPool::<$d>::new(size)
        })
    };
}

macro_rules! with_indices {
    ($name:literal, $d:literal, $call:ident) => {{
        let call = $call.clone();
        Claim::new($name, move |stage| {
            let (pool, input) = (
                sliding!(MaxPool, $d, call, dilation).policy(stage.policy()),
                stage.read(&call.x)?,
            );
            stage.write(
                [&call.out, &call.out_indices],
                MemoryOrder::of(&input),
                |client, results| {
                    pool.forward_with_indices_into(client, &input, &results[0], &results[1])
                },
            )
        })
    }};
}

macro_rules! by_indices {
    ($name:literal, $d:literal, $call:ident) => {{
        let call = $call.clone();
        Claim::new($name, move |stage| {
            let (pool, indices) = (
                sliding!(MaxPool, $d, call, dilation).policy(stage.policy()),
                stage.read(&call.indices)?,
            );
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
            one_to_one!("max_pool1d", call, x, forward_into, |stage| sliding!(
                MaxPool, 1, call, dilation
            ))
        }
        Module::MaxPool2d(call) => {
            one_to_one!("max_pool2d", call, x, forward_into, |stage| sliding!(
                MaxPool, 2, call, dilation
            ))
        }
        Module::MaxPool1dWithIndices(call) => with_indices!("max_pool1d_with_indices", 1, call),
        Module::MaxPool2dWithIndices(call) => with_indices!("max_pool2d_with_indices", 2, call),
        Module::MaxPool1dWithIndicesBackward(call) => {
            by_indices!("max_pool1d_with_indices_backward", 1, call)
        }
        Module::MaxPool2dWithIndicesBackward(call) => {
            by_indices!("max_pool2d_with_indices_backward", 2, call)
        }
        Module::AvgPool1d(call) => average!("avg_pool1d", 1, call, x, forward_into),
        Module::AvgPool2d(call) => average!("avg_pool2d", 2, call, x, forward_into),
        Module::AvgPool1dBackward(call) => {
            average!("avg_pool1d_backward", 1, call, grad, backward_input_into)
        }
        Module::AvgPool2dBackward(call) => {
            average!("avg_pool2d_backward", 2, call, grad, backward_input_into)
        }
        Module::AdaptiveAvgPool1d(call) => {
            adaptive!("adaptive_avg_pool1d", 1, call, x, out, forward_into)
        }
        Module::AdaptiveAvgPool2d(call) => {
            adaptive!("adaptive_avg_pool2d", 2, call, x, out, forward_into)
        }
        Module::AdaptiveAvgPool3d(call) => {
            adaptive!("adaptive_avg_pool3d", 3, call, x, out, forward_into)
        }
        Module::AdaptiveAvgPool1dBackward(call) => {
            adaptive!("adaptive_avg_pool1d_backward", 1, call, grad, grad, backward_input_into)
        }
        Module::AdaptiveAvgPool2dBackward(call) => {
            adaptive!("adaptive_avg_pool2d_backward", 2, call, grad, grad, backward_input_into)
        }
        Module::AdaptiveAvgPool3dBackward(call) => {
            adaptive!("adaptive_avg_pool3d_backward", 3, call, grad, grad, backward_input_into)
        }
        _ => return None,
    })
}
