//! One description of an operation that is linear in its one tensor.
//!
//! The case runner, the benchmarks, the Burn binding and the tests of every call take such an
//! operation through this trait, so a new one needs nothing from them but its construction.

use std::fmt::Debug;

use cubecl::prelude::Client;

use crate::{Plan, Result, tensor::TensorHandle};

/// The operation's public methods of the same names. Its gradient needs only the input's shape.
pub trait LinearMap: Debug + Send + Sync + 'static {
    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>>;

    fn plan(&self, client: &Client, input: &TensorHandle) -> Result<Plan>;

    fn forward(&self, client: &Client, input: &TensorHandle) -> Result<TensorHandle>;

    fn forward_into(
        &self,
        client: &Client,
        input: &TensorHandle,
        output: &TensorHandle,
    ) -> Result<()>;

    fn plan_backward_input(
        &self,
        client: &Client,
        gradient: &TensorHandle,
        input: &[usize],
    ) -> Result<Plan>;

    fn backward_input(
        &self,
        client: &Client,
        gradient: &TensorHandle,
        input: &[usize],
    ) -> Result<TensorHandle>;

    fn backward_input_into(
        &self,
        client: &Client,
        gradient: &TensorHandle,
        result: &TensorHandle,
    ) -> Result<()>;
}

/// The spatial axes of an input's shape.
pub fn input_size<const D: usize>(input: &[usize]) -> Result<[usize; D]> {
    super::expect_rank(crate::Operand::GradInput, D + 2, input)?;
    Ok(std::array::from_fn(|axis| input[axis + 2]))
}

/// Writes the body of a [`LinearMap`]. A gradient that takes the input's size names `input_size`.
#[doc(hidden)]
#[macro_export]
macro_rules! linear_map {
    ($($size:ident)?) => {
        fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
            self.output_shape(input)
        }

        fn plan(&self, client: &Client, input: &TensorHandle) -> Result<$crate::Plan> {
            self.plan(client, input)
        }

        fn forward(&self, client: &Client, input: &TensorHandle) -> Result<TensorHandle> {
            self.forward(client, input)
        }

        fn forward_into(&self, client: &Client, input: &TensorHandle, output: &TensorHandle) -> Result<()> {
            self.forward_into(client, input, output)
        }

        fn plan_backward_input(&self, client: &Client, gradient: &TensorHandle, _input: &[usize]) -> Result<$crate::Plan> {
            self.plan_backward_input(client, gradient $(, $crate::internal::$size(_input)?)?)
        }

        fn backward_input(&self, client: &Client, gradient: &TensorHandle, _input: &[usize]) -> Result<TensorHandle> {
            self.backward_input(client, gradient $(, $crate::internal::$size(_input)?)?)
        }

        fn backward_input_into(&self, client: &Client, gradient: &TensorHandle, result: &TensorHandle) -> Result<()> {
            self.backward_input_into(client, gradient, result)
        }
    };
}
