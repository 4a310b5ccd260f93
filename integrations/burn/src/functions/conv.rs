//! Convolution and transposed convolution.

use std::sync::Arc;

use burn::tensor::Tensor;
use conv_core::{
    Activation, Error, Operand, Plan, Result, cubecl::prelude::Client, tensor::TensorHandle,
};

use super::request::Request;
use crate::{
    operator::{Backward, Group, Handles, Operator, Specs},
    ops,
};

const INPUT: usize = 0;
const WEIGHT: usize = 1;
const BIAS: usize = 2;

macro_rules! convolution {
    ($(#[$doc:meta])* $function:ident, $fallible:ident: $operation:ident) => {
        function! {
            $(#[$doc])*
            ///
            /// An operation with an activation is refused if an operand needs a gradient.
            fn $function, $fallible(
                input: Tensor<R>,
                weight: Tensor<R>,
                bias: Option<Tensor<1>>,
                operation: ops::$operation<D>,
            ) -> Tensor<R> |name| {
                let request = Request::new(name, Operand::Input, input);
                request.second(Operand::Weight, weight).third(Operand::Bias, bias).run(operation)
            }
        }

        impl<const D: usize> Operator for ops::$operation<D> {
            fn results(&self, operands: &Specs) -> Result<Specs> {
                Ok(operands.output(self.output_shape(operands.shape(INPUT), operands.shape(WEIGHT))?))
            }

            fn plan(&self, client: &Client, Group { floats, .. }: &Handles) -> Result<Plan> {
                self.plan(client, &floats[INPUT], &floats[WEIGHT], floats.get(BIAS))
            }

            fn forward(&self, client: &Client, Group { floats, .. }: &Handles) -> Result<Handles> {
                self.forward(client, &floats[INPUT], &floats[WEIGHT], floats.get(BIAS)).map(Group::one)
            }

            fn for_training(&self, _: &Specs) -> Result<Option<Arc<dyn Operator>>> {
                let is_linear = *self == self.activation(Activation::Identity);
                if is_linear { Ok(None) } else { Err(Error::FusedActivation) }
            }

            fn saves(&self, operand: usize, wanted: &[bool]) -> bool {
                operand == INPUT && wanted[WEIGHT] || operand == WEIGHT && wanted[INPUT]
            }

            fn backward(&self, client: &Client, pass: &Backward) -> Result<Vec<TensorHandle>> {
                let gradient = |operand| match operand {
                    INPUT => self.backward_input(client, pass.grad_output, pass.saved(WEIGHT), pass.size(INPUT)),
                    WEIGHT => self.backward_weight(client, pass.saved(INPUT), pass.grad_output, pass.size(WEIGHT)),
                    _ => self.backward_bias(client, pass.grad_output),
                };
                (0..pass.wanted.len()).filter(|&operand| pass.wanted[operand]).map(gradient).collect()
            }
        }
    };
}

#[cfg(feature = "conv")]
convolution! {
    /// The convolution of `[N, in, *size]` with a weight of `[out, in/groups, *kernel]`.
    conv, try_conv: Conv
}

#[cfg(feature = "conv-transpose")]
convolution! {
    /// The transposed convolution of `[N, in, *size]` with a weight of `[in, out/groups, *kernel]`.
    conv_transpose, try_conv_transpose: ConvTranspose
}
