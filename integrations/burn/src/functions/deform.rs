//! Deformable convolution.

use std::sync::Arc;

use burn::tensor::Tensor;
use conv_core::{
    Activation, Error, Operand, Plan, Result,
    burn::element_type,
    cubecl::prelude::Client,
    tensor::{self, MemoryOrder, TensorHandle},
};
use conv_gemm_args::{DeformGradients, DeformOperands};

use super::request::Request;
use crate::{
    operator::{Backward, Group, Handles, Operator, Specs},
    ops::DeformConv,
};

const INPUT: usize = 0;
const OFFSET: usize = 1;
const WEIGHT: usize = 2;
const MASK: usize = 3;

function! {
    /// The convolution of `[N, in, *size]` with a weight of `[out, in/groups, *kernel]`, whose taps are
    /// moved by an offset of `[N, G·taps·D, *out]` and scaled by a mask of `[N, G·taps, *out]`.
    ///
    /// An operation with an activation is refused if an operand needs a gradient.
    fn deform_conv, try_deform_conv(
        input: Tensor<R>,
        offset: Tensor<R>,
        weight: Tensor<R>,
        mask: Option<Tensor<R>>,
        bias: Option<Tensor<1>>,
        operation: DeformConv<D>,
    ) -> Tensor<R> |name| {
        let operator = Deformable { operation, bias: MASK + usize::from(mask.is_some()) };
        let request = Request::new(name, Operand::Input, input).second(Operand::Offset, offset);
        let request = request.third(Operand::Weight, Some(weight));
        request.last_two((Operand::Mask, mask), (Operand::Bias, bias)).run(operator)
    }
}

#[derive(Debug)]
struct Deformable<const D: usize> {
    operation: DeformConv<D>,
    /// Where a bias would be among the operands, which is after any mask.
    bias: usize,
}

impl<const D: usize> Deformable<D> {
    /// From the operands in order, which may end before the bias.
    fn operands<'a>(&self, floats: &[&'a TensorHandle]) -> DeformOperands<'a> {
        DeformOperands {
            mask: floats[..self.bias].get(MASK).copied(),
            bias: floats.get(self.bias).copied(),
            ..DeformOperands::new(floats[INPUT], floats[OFFSET], floats[WEIGHT])
        }
    }
}

impl<const D: usize> Operator for Deformable<D> {
    fn results(&self, operands: &Specs) -> Result<Specs> {
        let [input, offset, weight] = [INPUT, OFFSET, WEIGHT].map(|role| operands.shape(role));
        Ok(operands.output(self.operation.output_shape(input, offset, weight)?))
    }

    fn plan(&self, client: &Client, operands: &Handles) -> Result<Plan> {
        self.operation.plan(client, self.operands(&Vec::from_iter(&operands.floats)))
    }

    fn forward(&self, client: &Client, operands: &Handles) -> Result<Handles> {
        let operands = self.operands(&Vec::from_iter(&operands.floats));
        self.operation.forward(client, operands).map(Group::one)
    }

    fn for_training(&self, _: &Specs) -> Result<Option<Arc<dyn Operator>>> {
        let is_linear = self.operation.get_activation() == Activation::Identity;
        if is_linear { Ok(None) } else { Err(Error::FusedActivation) }
    }

    fn saves(&self, operand: usize, _: &[bool]) -> bool {
        operand < self.bias
    }

    fn backward(&self, client: &Client, pass: &Backward) -> Result<Vec<TensorHandle>> {
        let operands = self.operands(&Vec::from_iter((0..self.bias).map(|role| pass.saved(role))));
        let order = MemoryOrder::of(operands.input);
        let mut results = Vec::new();
        for (spec, &is_wanted) in pass.operands.floats.iter().zip(pass.wanted) {
            let allocate =
                || tensor::empty(client, &spec.shape[..], element_type(spec.dtype)?, order);
            results.push(is_wanted.then(allocate).transpose()?);
        }
        let gradients = DeformGradients {
            input: results[INPUT].clone(),
            offset: results[OFFSET].clone(),
            weight: results[WEIGHT].clone(),
            mask: results[..self.bias].get(MASK).cloned().flatten(),
            bias: results.get(self.bias).cloned().flatten(),
        };
        self.operation.backward_into(client, operands, pass.grad_output, &gradients)?;
        Ok(results.into_iter().flatten().collect())
    }
}
