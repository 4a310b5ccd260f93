//! The same parameters and inputs for every side. They are drawn on the host, since each backend has its own generator.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use burn::{
    module::{Module, ModuleMapper, Param},
    tensor::{Device, Tensor, TensorData},
};
use fastrand::Rng;
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

pub struct Numbers {
    random: Rng,
    checkpoint: Option<Vec<u8>>,
    /// Each tensor's shape and values so far, as PyTorch has them.
    drawn: Vec<(Vec<usize>, Vec<f32>)>,
    /// The fields from a model down to the parameter that is being set.
    path: Vec<String>,
    failure: Option<anyhow::Error>,
}

impl Numbers {
    pub fn new(checkpoint: Option<&Path>) -> Result<Self> {
        let read =
            |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let (drawn, path, failure) = Default::default();
        Ok(Self {
            random: Rng::with_seed(1),
            checkpoint: checkpoint.map(read).transpose()?,
            drawn,
            path,
            failure,
        })
    }

    pub fn initialise<M: Module>(&mut self, model: M) -> Result<M> {
        let model = model.map(self);
        self.failure.take().map_or(Ok(model), Err)
    }

    /// Between -1 and 1.
    pub fn input<const R: usize>(&mut self, shape: [usize; R], device: &Device) -> Tensor<R> {
        let values = self.uniform(&shape, 0.0, 1.0);
        self.tensor(shape, values, device)
    }

    /// Names each tensor by its number.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut views = Vec::new();
        for (number, (shape, values)) in self.drawn.iter().enumerate() {
            let view = TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values))?;
            views.push((number.to_string(), view));
        }
        Ok(fs::write(path, safetensors::serialize(views, None)?)?)
    }

    fn uniform(&mut self, shape: &[usize], middle: f32, reach: f32) -> Vec<f32> {
        (0..shape.iter().product())
            .map(|_| middle + (self.random.f32() * 2.0 - 1.0) * reach)
            .collect()
    }

    fn tensor<const R: usize>(
        &mut self,
        shape: [usize; R],
        values: Vec<f32>,
        device: &Device,
    ) -> Tensor<R> {
        self.drawn.push((shape.into(), values.clone()));
        Tensor::from_data(TensorData::new(values, shape), device)
    }

    fn parameter(&mut self, shape: &[usize]) -> Result<Vec<f32>> {
        let name = self.path.join(".");
        let Some(checkpoint) = &self.checkpoint else {
            let fan_in = shape[1..].iter().product::<usize>() as f32;
            return Ok(match name.rsplit('.').next() {
                Some("weight") => self.uniform(shape, 0.0, (3.0 / fan_in).sqrt()),
                Some("gamma" | "running_var") => self.uniform(shape, 1.0, 0.3),
                _ => self.uniform(shape, 0.0, 0.2),
            });
        };
        let name = name.replace("gamma", "weight").replace("beta", "bias");
        let tensors =
            SafeTensors::deserialize(checkpoint).context("the weights are no safetensors file")?;
        let tensor =
            tensors.tensor(&name).with_context(|| format!("the weights have no `{name}`"))?;
        let found = (tensor.dtype(), tensor.shape());
        ensure!(found == (Dtype::F32, shape), "`{name}` is {found:?}; expected (F32, {shape:?})");
        Ok(bytemuck::pod_collect_to_vec(tensor.data()))
    }
}

impl ModuleMapper for Numbers {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.into());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn map_float<const R: usize>(&mut self, parameter: Param<Tensor<R>>) -> Param<Tensor<R>> {
        parameter.map(|old| {
            // PyTorch keeps a linear layer's weight transposed.
            let turned = |tensor: Tensor<R>| if R == 2 { tensor.swap_dims(0, 1) } else { tensor };
            let shape = turned(old.clone()).dims();
            match self.parameter(&shape) {
                Ok(values) => turned(self.tensor(shape, values, &old.device()))
                    .set_require_grad(old.is_require_grad()),
                Err(failure) => {
                    self.failure.get_or_insert(failure);
                    old
                }
            }
        })
    }
}
