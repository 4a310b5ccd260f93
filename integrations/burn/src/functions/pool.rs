//! The pools.

use std::sync::Arc;

use burn::tensor::{DType, Int, IntDType, Tensor};
use conv_core::{Operand, Plan, Result, cubecl::prelude::Client, tensor::TensorHandle};
use pool3d::{AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, IndexType, LpPool, MaxPool, MaxUnpool};

use super::request::Request;
use crate::operator::{Backward, Group, Handles, Linear, Operator, Spec, Specs, forward_from};

/// A max pool that also writes indices.
#[derive(Debug)]
struct Indexed<P>(P, IndexType);

macro_rules! max_pool {
    (#[$doc:meta] $pool:ident: $function:ident, $fallible:ident, $indexed:ident, $try_indexed:ident) => {
        function! {
            #[$doc]
            ///
            /// For the gradient it keeps one byte for each output, if the window has at most 255 taps.
            fn $function, $fallible(input: Tensor<R>, operation: $pool<D>) -> Tensor<R> |name| {
                Request::new(name, Operand::Input, input).run(operation)
            }
        }

        function! {
            #[doc = concat!("[`", stringify!($function), "`], and where each maximum lies in its channel, row-major.")]
            ///
            /// The indices are `i64` if that is the device's integer type, and `i32` if not.
            fn $indexed, $try_indexed(input: Tensor<R>, operation: $pool<D>) -> (Tensor<R>, Tensor<R, Int>) |name| {
                let is_wide = input.device().settings().int_dtype == IntDType::I64;
                let operator = Indexed(operation, if is_wide { IndexType::I64 } else { IndexType::I32 });
                Request::new(name, Operand::Input, input).run_with_indices(operator)
            }
        }

        impl<const D: usize> Operator for $pool<D> {
            forward_from!(0);

            fn for_training(&self, operands: &Specs) -> Result<Option<Arc<dyn Operator>>> {
                Ok(Some(Arc::new(Indexed(*self, self.smallest_index_type(operands.shape(0))?))))
            }

            fn backward(&self, client: &Client, pass: &Backward) -> Result<Vec<TensorHandle>> {
                Ok(vec![self.backward_input(client, pass.grad_output, pass.indices(), pass.size(0))?])
            }
        }

        impl<const D: usize> Operator for Indexed<$pool<D>> {
            fn results(&self, operands: &Specs) -> Result<Specs> {
                let results = self.0.results(operands)?;
                let dtype = match self.1 {
                    IndexType::Offset => DType::U8,
                    IndexType::I32 => DType::I32,
                    _ => DType::I64,
                };
                Ok(Group { indices: Some(Spec { dtype, ..results.floats[0].clone() }), ..results })
            }

            fn plan(&self, client: &Client, operands: &Handles) -> Result<Plan> {
                self.0.plan_with_indices(client, &operands.floats[0], self.1)
            }

            fn forward(&self, client: &Client, operands: &Handles) -> Result<Handles> {
                let (output, indices) = self.0.forward_with_indices(client, &operands.floats[0], self.1)?;
                Ok(Group { floats: vec![output], indices: Some(indices) })
            }

            fn backward(&self, client: &Client, pass: &Backward) -> Result<Vec<TensorHandle>> {
                self.0.backward(client, pass)
            }
        }
    };
}

max_pool! {
    /// The largest value of each window.
    MaxPool: max_pool, try_max_pool, max_pool_with_indices, try_max_pool_with_indices
}

max_pool! {
    /// The largest value of each of a chosen number of windows.
    AdaptiveMaxPool: adaptive_max_pool, try_adaptive_max_pool,
    adaptive_max_pool_with_indices, try_adaptive_max_pool_with_indices
}

function! {
    /// The mean of each window.
    fn avg_pool, try_avg_pool(input: Tensor<R>, operation: AvgPool<D>) -> Tensor<R> |name| {
        Request::new(name, Operand::Input, input).run(Linear(operation))
    }
}

function! {
    /// The mean of each of a chosen number of windows.
    fn adaptive_avg_pool, try_adaptive_avg_pool(input: Tensor<R>, operation: AdaptiveAvgPool<D>) -> Tensor<R> |name| {
        Request::new(name, Operand::Input, input).run(Linear(operation))
    }
}

function! {
    /// The p-norm of each window.
    fn lp_pool, try_lp_pool(input: Tensor<R>, operation: LpPool<D>) -> Tensor<R> |name| {
        Request::new(name, Operand::Input, input).run(operation)
    }
}

impl<const D: usize> Operator for LpPool<D> {
    forward_from!(0);

    fn saves(&self, _: usize, _: &[bool]) -> bool {
        true
    }

    fn backward(&self, client: &Client, pass: &Backward) -> Result<Vec<TensorHandle>> {
        Ok(vec![self.backward_input(client, pass.grad_output, pass.saved(0))?])
    }
}

function! {
    /// Each value at its index in a volume of zeros, as [`max_pool_with_indices`] counts them.
    fn max_unpool, try_max_unpool(
        input: Tensor<R>,
        indices: Tensor<R, Int>,
        operation: MaxUnpool<D>,
    ) -> Tensor<R> |name| {
        Request::new(name, Operand::Input, input).indices(indices).run(operation)
    }
}

impl<const D: usize> Operator for MaxUnpool<D> {
    fn results(&self, operands: &Specs) -> Result<Specs> {
        Ok(operands.output(self.output_shape(operands.shape(0))?))
    }

    fn plan(&self, client: &Client, operands: &Handles) -> Result<Plan> {
        self.plan(client, &operands.floats[0], given_indices(operands))
    }

    fn forward(&self, client: &Client, operands: &Handles) -> Result<Handles> {
        self.forward(client, &operands.floats[0], given_indices(operands)).map(Group::one)
    }

    fn backward(&self, client: &Client, pass: &Backward) -> Result<Vec<TensorHandle>> {
        Ok(vec![self.backward_input(client, pass.grad_output, pass.indices())?])
    }
}

fn given_indices(operands: &Handles) -> &TensorHandle {
    operands.indices.as_ref().expect("`try_max_unpool` takes indices")
}
