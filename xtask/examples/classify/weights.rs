//! Reading a checkpoint onto the device, with each batch norm folded into its convolution.

use anyhow::{Context, Result, ensure};
use conv_core::tensor::{self, TensorHandle};
use cubecl::prelude::Client;
use safetensors::{Dtype, SafeTensors};

/// PyTorch's default, which the model was trained with.
const EPSILON: f32 = 1e-5;

/// A convolution's weight and bias.
pub struct Filter {
    pub weight: TensorHandle,
    pub bias: TensorHandle,
}

pub struct Weights<'a> {
    client: &'a Client,
    tensors: SafeTensors<'a>,
}

impl<'a> Weights<'a> {
    pub fn parse(client: &'a Client, bytes: &'a [u8]) -> Result<Self> {
        Ok(Self { client, tensors: SafeTensors::deserialize(bytes)? })
    }

    /// `norm(conv(x)) = conv(x)·scale + shift`, which is one convolution with a bias.
    pub fn folded(&self, conv: &str, norm: &str, shape: [usize; 4]) -> Result<Filter> {
        let statistic = |name| self.values(&format!("{norm}.{name}"), &shape[..1]);
        let (gain, mut bias) = (statistic("weight")?, statistic("bias")?);
        let (mean, variance) = (statistic("running_mean")?, statistic("running_var")?);
        let mut weight = self.values(&format!("{conv}.weight"), &shape)?;
        for (channel, taps) in weight.chunks_mut(shape[1..].iter().product()).enumerate() {
            let scale = gain[channel] / (variance[channel] + EPSILON).sqrt();
            taps.iter_mut().for_each(|tap| *tap *= scale);
            bias[channel] -= mean[channel] * scale;
        }
        self.upload(shape, &weight, &bias)
    }

    /// A linear layer, as a 1×1 convolution.
    pub fn linear(&self, name: &str, outputs: usize, inputs: usize) -> Result<Filter> {
        let weight = self.values(&format!("{name}.weight"), &[outputs, inputs])?;
        let bias = self.values(&format!("{name}.bias"), &[outputs])?;
        self.upload([outputs, inputs, 1, 1], &weight, &bias)
    }

    fn upload(&self, shape: [usize; 4], weight: &[f32], bias: &[f32]) -> Result<Filter> {
        let weight = tensor::upload(self.client, shape, weight)?;
        Ok(Filter { weight, bias: tensor::upload(self.client, [shape[0]], bias)? })
    }

    fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let tensor = self.tensors.tensor(name).with_context(|| format!("it has no `{name}`"))?;
        let found = (tensor.dtype(), tensor.shape());
        ensure!(found == (Dtype::F32, shape), "`{name}` is {found:?}; expected (F32, {shape:?})");
        Ok(tensor.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
    }
}
