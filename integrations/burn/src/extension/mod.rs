//! The backend extension: one method that carries any [`Operator`] through Burn's dispatch,
//! autodiff and fusion, down to the CubeCL tensors.

mod autodiff;
mod cube;
mod fusion;
mod routing;

use std::sync::Arc;

use burn::backend::{
    Backend, ExtensionType, backend_extension,
    tensor::{FloatTensor, IntTensor},
};
use conv_core::{Error, Result, cubecl::prelude::Client};

use crate::operator::{Backward, Group, Handles, Operator, Specs};

#[backend_extension(
    Cube: cfg(any(feature = "wgpu", feature = "cuda", feature = "rocm", feature = "cpu")),
    Autodiff,
)]
pub trait Extension: Backend {
    #[allow(unused_variables, reason = "a build without a runtime has nowhere to send it")]
    fn run(#[extension_type] operands: Tensors<Self>, call: Call) -> Outcome<Self>;
}

pub type Tensors<B> = Group<FloatTensor<B>, IntTensor<B>>;

/// A `Result` that can cross Burn's dispatch.
#[derive(ExtensionType)]
pub enum Outcome<B: Backend> {
    Done(#[extension_type] Tensors<B>),
    Refused(Error),
}

impl<B: Backend> Outcome<B> {
    fn of(attempt: impl FnOnce() -> Result<Tensors<B>>) -> Self {
        attempt().map_or_else(Self::Refused, Self::Done)
    }

    pub fn into_result(self) -> Result<Tensors<B>> {
        match self {
            Self::Done(results) => Ok(results),
            Self::Refused(error) => Err(error),
        }
    }
}

/// One pass of an operator.
#[derive(Clone, Debug)]
pub struct Call {
    /// The public function, for messages and for Burn's logs.
    name: &'static str,
    operator: Arc<dyn Operator>,
    pass: Pass,
    results: Specs,
}

#[derive(Clone, Debug)]
enum Pass {
    Forward,
    /// Its tensors are the output's gradient, the saved operands in order, and any indices.
    Backward {
        operands: Specs,
        wanted: Vec<bool>,
    },
}

impl Call {
    pub fn forward(
        name: &'static str,
        operator: Arc<dyn Operator>,
        operands: &Specs,
    ) -> Result<Self> {
        Ok(Self { name, results: operator.results(operands)?, operator, pass: Pass::Forward })
    }

    fn backward(&self, operands: Specs, wanted: Vec<bool>) -> Self {
        let gradients = operands.floats.iter().zip(&wanted).filter(|&(_, &wanted)| wanted);
        let floats = gradients.map(|(operand, _)| operand.clone()).collect();
        let (results, operator) = (Group { floats, indices: None }, self.operator.clone());
        Self { name: self.name, operator, pass: Pass::Backward { operands, wanted }, results }
    }

    fn launch(&self, client: &Client, tensors: &Handles) -> Result<Handles> {
        let Pass::Backward { operands, wanted } = &self.pass else {
            return self.operator.forward(client, tensors);
        };
        let (grad_output, mut values) = (&tensors.floats[0], tensors.floats[1..].iter());
        let saved = (0..wanted.len())
            .map(|operand| self.operator.saves(operand, wanted).then(|| values.next()).flatten())
            .collect();
        let pass =
            Backward { grad_output, wanted, operands, saved, indices: tensors.indices.as_ref() };
        Ok(Group { floats: self.operator.backward(client, &pass)?, indices: None })
    }
}

/// Panics as Burn's own operations do when their arguments are wrong.
#[track_caller]
pub fn fail(operation: &str, error: &Error) -> ! {
    panic!(
        "=== Tensor Operation Error ===\n  Operation: '{operation}'\n  Reason:\n    1. {error}\n"
    )
}
