//! ResNet-18 for inference. Each convolution carries its batch norm, residual and ReLU.

use std::{cell::OnceCell, time::Instant};

use anyhow::Result;
use conv_core::tensor::TensorHandle;
use conv_gemm_args::{Activation, Conv2d, PackedWeight, Plan, Variant};
use cubecl::{future::block_on, prelude::Client};
use pool3d::{AdaptiveAvgPool2d, MaxPool2d};

use crate::weights::{Filter, Weights};

const CLASSES: usize = 1000;

pub struct ResNet {
    stem: Layer,
    blocks: Vec<Block>,
    classifier: Layer,
}

struct Block {
    first: Layer,
    second: Layer,
    /// Where the block halves the image, its shortcut must too.
    shortcut: Option<Layer>,
}

struct Layer {
    name: String,
    conv: Conv2d,
    filter: Filter,
    /// Packed by the first run, for the input that it meets.
    packed: OnceCell<PackedWeight>,
}

impl ResNet {
    pub fn load(weights: &Weights) -> Result<Self> {
        let layer = |name: String, norm: String, conv: Conv2d, shape: [usize; 4]| -> Result<_> {
            let filter = weights.folded(&name, &norm, shape)?;
            Ok(Layer { name, conv: conv.padding(shape[2] / 2), filter, packed: OnceCell::new() })
        };
        let (plain, relu) = (Conv2d::new(), Conv2d::new().activation(Activation::Relu));
        let stem = layer("conv1".into(), "bn1".into(), relu.stride(2), [64, 3, 7, 7])?;

        let (mut blocks, mut inputs) = (Vec::new(), 64);
        for (number, outputs) in [64, 64, 128, 128, 256, 256, 512, 512].into_iter().enumerate() {
            let part = |name, norm, conv, inputs, side| {
                let path = |name| format!("layer{}.{}.{name}", number / 2 + 1, number % 2);
                layer(path(name), path(norm), conv, [outputs, inputs, side, side])
            };
            let stride = outputs / inputs;
            let shortcut = || part("downsample.0", "downsample.1", plain.stride(stride), inputs, 1);
            blocks.push(Block {
                first: part("conv1", "bn1", relu.stride(stride), inputs, 3)?,
                second: part("conv2", "bn2", relu, outputs, 3)?,
                shortcut: (stride > 1).then(shortcut).transpose()?,
            });
            inputs = outputs;
        }
        let filter = weights.linear("fc", CLASSES, inputs)?;
        let classifier = Layer { name: "fc".into(), conv: plain, filter, packed: OnceCell::new() };
        Ok(Self { stem, blocks, classifier })
    }

    /// Queues every layer, and returns the logits.
    pub fn run(&self, client: &Client, input: &TensorHandle) -> Result<TensorHandle> {
        self.layers(&mut Run { client, timings: None }, input)
    }

    /// How long each layer takes if the device finishes it before the next is queued.
    pub fn profile(&self, client: &Client, input: &TensorHandle) -> Result<Vec<Timing>> {
        let mut run = Run { client, timings: Some(Vec::new()) };
        self.layers(&mut run, input)?;
        Ok(run.timings.unwrap_or_default())
    }

    fn layers(&self, run: &mut Run, input: &TensorHandle) -> Result<TensorHandle> {
        let (client, pool, average) =
            (run.client, MaxPool2d::new(3).stride(2).padding(1), AdaptiveAvgPool2d::new(1));
        let x = run.convolve(&self.stem, input, None)?;
        let mut x = run.timed("maxpool", || pool.plan(client, &x), || pool.forward(client, &x))?;
        for block in &self.blocks {
            let residual = match &block.shortcut {
                Some(shortcut) => run.convolve(shortcut, &x, None)?,
                None => x.clone(),
            };
            let hidden = run.convolve(&block.first, &x, None)?;
            x = run.convolve(&block.second, &hidden, Some(&residual))?;
        }
        let features =
            run.timed("global_pool", || average.plan(client, &x), || average.forward(client, &x))?;
        run.convolve(&self.classifier, &features, None)
    }
}

pub struct Timing {
    pub layer: String,
    pub shape: Vec<usize>,
    pub variant: Variant,
    /// From the call until the device has finished it.
    pub millis: f64,
}

struct Run<'a> {
    client: &'a Client,
    timings: Option<Vec<Timing>>,
}

impl Run<'_> {
    fn convolve(
        &mut self,
        Layer { name, conv, filter: Filter { weight, bias }, packed }: &Layer,
        x: &TensorHandle,
        residual: Option<&TensorHandle>,
    ) -> Result<TensorHandle> {
        let client = self.client;
        let weight = match packed.get() {
            Some(weight) => weight,
            None => {
                let weight = conv.pack_weight(client, x, weight)?;
                packed.get_or_init(|| weight)
            }
        };
        self.timed(
            name,
            || conv.plan(client, x, weight, Some(bias)),
            || match residual {
                Some(residual) => {
                    conv.forward_with_residual(client, x, weight, Some(bias), residual)
                }
                None => conv.forward(client, x, weight, Some(bias)),
            },
        )
    }

    fn timed(
        &mut self,
        layer: &str,
        plan: impl FnOnce() -> conv_core::Result<Plan>,
        call: impl FnOnce() -> conv_core::Result<TensorHandle>,
    ) -> Result<TensorHandle> {
        let Some(timings) = &mut self.timings else { return Ok(call()?) };
        let (variant, start) = (plan()?.variant(), Instant::now());
        let output = call()?;
        block_on(self.client.sync_buffers([&output.handle]))?;
        let millis = 1e3 * start.elapsed().as_secs_f64();
        timings.push(Timing {
            layer: layer.into(),
            shape: output.shape().to_vec(),
            variant,
            millis,
        });
        Ok(output)
    }
}
