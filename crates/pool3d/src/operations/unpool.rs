//! The partial inverse of a max pool.

use conv_core::{
    Operand, PerAxis, Policy, Result,
    internal::{Call, Target},
    tensor::TensorHandle,
};
use cubecl::prelude::Client;

use super::methods::ranks;
use crate::{
    problem::resized,
    unpool::{self, Direction, Shapes},
};

/// Puts each value at its index in a volume of zeros with `D` spatial axes.
///
/// The indices are a max pool's [`I32`](crate::IndexType::I32) or [`I64`](crate::IndexType::I64)
/// ones, or any others of that kind. Of equal indices the last wins, on every run, and each
/// receives the gradient. An index outside the volume is skipped.
///
/// Settling equal indices takes four launches and up to four bytes of workspace for each output.
/// Where a pool's windows do not overlap, its `backward_input` does the same in one launch.
///
/// ```
/// use pool3d::{IndexType, MaxPool1d, MaxUnpool1d, cubecl, tensor};
///
/// let client = cubecl::Device::default().client();
/// let input = tensor::upload(&client, [1, 1, 4], &[1.0f32, 5.0, 7.0, 2.0])?;
/// let (pooled, indices) = MaxPool1d::new(2).forward_with_indices(&client, &input, IndexType::I32)?;
/// let unpooled = MaxUnpool1d::new(4).forward(&client, &pooled, &indices)?;
/// assert_eq!(tensor::download::<f32>(&client, &unpooled)?, [0.0, 5.0, 7.0, 0.0]);
/// # Ok::<(), pool3d::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct MaxUnpool<const D: usize> {
    output_size: [usize; D],
    policy: Policy,
}

ranks!(MaxUnpool: MaxUnpool1d, MaxUnpool2d, MaxUnpool3d);

impl<const D: usize> MaxUnpool<D> {
    /// An unpool into a volume with these extents.
    pub fn new(output_size: impl Into<PerAxis<D>>) -> Self {
        const { assert!(1 <= D && D <= 3, "operations have one to three spatial axes") };
        Self { output_size: output_size.into().into(), policy: Policy::new() }
    }

    conv_core::getters!(get_output_size = output_size);
    conv_core::policy_setter!();

    /// The shape of the output, or the error that this input would get.
    pub fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        resized(Operand::Input, input, Operand::Output, &self.output_size)
    }

    conv_core::call_methods! {
        forward_call(input: &TensorHandle, indices: &TensorHandle);
        /// Spreads `input` by `indices` of its shape, into a tensor of its type and memory order.
        ///
        /// # Errors
        ///
        /// If the index type cannot name every position, or the workspace limit is too low.
        forward, plan();
        /// As [`Self::forward`], overwriting every element of `output`.
        forward_into, plan_into(output);
    }

    conv_core::call_methods! {
        backward_call(grad_output: &TensorHandle, indices: &TensorHandle);
        /// The gradient for the input, which has the shape of `indices`. A skipped index gets 0.
        ///
        /// # Errors
        ///
        /// If `grad_output` is not what a forward pass with these indices gives.
        backward_input, plan_backward_input();
        /// As [`Self::backward_input`], overwriting every element of `grad_input`.
        backward_input_into, plan_backward_input_into(grad_input);
    }

    fn forward_call<'a>(
        &self,
        client: &'a Client,
        input: &'a TensorHandle,
        indices: &'a TensorHandle,
        output: Target<'a>,
    ) -> Result<Call<'a>> {
        self.call(client, Direction::Forward, input, indices, output)
    }

    fn backward_call<'a>(
        &self,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        indices: &'a TensorHandle,
        grad_input: Target<'a>,
    ) -> Result<Call<'a>> {
        self.call(client, Direction::Backward, grad_output, indices, grad_input)
    }

    fn call<'a>(
        &self,
        client: &'a Client,
        direction: Direction,
        source: &'a TensorHandle,
        indices: &'a TensorHandle,
        result: Target<'a>,
    ) -> Result<Call<'a>> {
        let (role, pooled) = match direction {
            Direction::Forward => (Operand::Input, source.shape()),
            Direction::Backward => (Operand::Indices, indices.shape()),
        };
        let volume = resized(role, pooled, Operand::Output, &self.output_size)?;
        let shapes = Shapes { pooled: pooled.to_vec(), volume };
        unpool::call(client, self.policy, direction, &shapes, [source, indices], result)
    }
}
