//! The operations that case files and layer lists describe, mapped onto the op crates' public API.

mod adapters;
mod options;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use conv_core::{Plan, tensor::TensorHandle};
use cubecl::prelude::Client;

pub use self::options::Options;

/// Operands by their role: `input`, `weight`, `output` and so on.
pub struct Roles<T>(pub BTreeMap<String, T>);

impl<T> Roles<T> {
    pub fn get(&self, role: &str) -> Result<&T> {
        self.0.get(role).with_context(|| format!("there is no `{role}`"))
    }

    pub fn optional(&self, role: &str) -> Option<&T> {
        self.0.get(role)
    }

    pub fn map<U>(&self, convert: impl Fn(&str, &T) -> U) -> Roles<U> {
        Roles(self.0.iter().map(|(role, value)| (role.clone(), convert(role, value))).collect())
    }
}

pub type Shapes = Roles<Vec<usize>>;
pub type Tensors = Roles<TensorHandle>;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Pass {
    Forward,
    Backward,
}

/// An op crate's value of any rank, which finds its operands and results by role.
pub trait Operation {
    fn output_shape(&self, shapes: &Shapes) -> Result<Vec<usize>>;

    fn plan_forward(&self, client: &Client, tensors: &Tensors) -> Result<Plan>;

    /// Writes `output`, and `indices` if the operation has them and they are given.
    fn forward(&self, client: &Client, tensors: &Tensors) -> Result<()>;

    fn plan_backward(&self, _: &Client, _: &Tensors) -> Result<Plan> {
        bail!("this backward pass is not implemented")
    }

    /// Writes `grad_input`.
    fn backward(&self, _: &Client, _: &Tensors) -> Result<()> {
        bail!("this backward pass is not implemented")
    }
}

fn array<T: Copy, const D: usize>(option: &str, values: &[T]) -> Result<[T; D]> {
    values
        .try_into()
        .ok()
        .with_context(|| format!("`{option}` has {} entries; expected {D}", values.len()))
}
