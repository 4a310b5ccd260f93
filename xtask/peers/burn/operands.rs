//! A task's tensors on Burn's device, in the layouts that ours have.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use burn::tensor::{DType, Device, Gradients, Tensor, TensorData};

use crate::task::Task;

/// A tensor of any rank that can give its gradient.
pub trait Operand {
    fn gradient(&self, gradients: &Gradients) -> Option<Box<dyn Operand>>;

    fn values(&self) -> Result<Vec<f32>>;
}

impl<const R: usize> Operand for Tensor<R> {
    fn gradient(&self, gradients: &Gradients) -> Option<Box<dyn Operand>> {
        Some(Box::new(self.grad(gradients)?))
    }

    fn values(&self) -> Result<Vec<f32>> {
        Ok(self.try_to_vec_as()?)
    }
}

pub struct Loader<'a> {
    pub task: &'a Task,
    pub folder: &'a Path,
    pub device: &'a Device,
    /// The operands whose gradients are results, by the role of the gradient.
    pub leaves: Vec<(String, Box<dyn Operand>)>,
}

impl Loader<'_> {
    pub fn load<const R: usize>(&mut self, role: &str) -> Result<Tensor<R>> {
        self.optional(role)?.with_context(|| format!("there is no `{role}`"))
    }

    pub fn optional<const R: usize>(&mut self, role: &str) -> Result<Option<Tensor<R>>> {
        let Some(stored) = self.task.operands.get(role) else { return Ok(None) };
        let dtype = match &stored.dtype[..] {
            "f16" => DType::F16,
            "bf16" => DType::BF16,
            _ => DType::F32,
        };
        let data = TensorData::try_from_bytes_vec(
            fs::read(self.folder.join(role))?,
            &stored.shape[..],
            dtype,
        )?;
        let mut tensor = Tensor::<R>::from_data(data, (self.device, dtype));
        if stored.channels_last {
            let mut axes: [usize; R] = std::array::from_fn(|axis| axis);
            axes[1..].rotate_right(1);
            tensor = tensor.permute(axes);
        }
        let gradient = format!("grad_{role}");
        if self.task.results.contains(&gradient) {
            tensor = tensor.autodiff().require_grad();
            self.leaves.push((gradient, Box::new(tensor.clone())));
        }
        Ok(Some(tensor))
    }
}
