//! The `bench-networks` command: what lies between the kernels, which single layers do not show.

use std::time::{Duration, Instant};

use anyhow::Result;
use conv_core::{
    Activation, PackedWeight,
    tensor::{self, MemoryOrder, TensorHandle},
};
use conv_gemm_args::Conv2d;
use cubecl::{future::block_on, launched::LaunchedKernels, prelude::Client};

use super::steady::steady_micros;
use crate::DeviceArgs;

/// A layer's output channels, kernel and stride. Depthwise layers are those with a kernel of 3
/// whose channels do not change.
type Shape = (usize, usize, usize);

/// MobileNetV2's inverted bottlenecks, one of each width: the expanded channels, the stride, and the outputs.
const BOTTLENECKS: [(usize, usize, usize); 6] =
    [(96, 2, 24), (144, 2, 32), (192, 2, 64), (384, 1, 96), (576, 2, 160), (960, 1, 320)];
const OTHER_SIDES: [usize; 7] = [32, 64, 96, 127, 160, 256, 385];
const TRANSFER_SHAPE: [usize; 4] = [8, 64, 128, 128];

struct Network<'a> {
    client: &'a Client,
    layers: Vec<(Conv2d, PackedWeight, TensorHandle)>,
}

fn filled(client: &Client, shape: &[usize], value: f32) -> Result<TensorHandle> {
    let values = vec![value; shape.iter().product()];
    Ok(tensor::upload_as(client, shape, &values, MemoryOrder::ChannelsLast)?)
}

/// A call's result, and the time until the device has finished it.
fn timed<T>(client: &Client, call: impl FnOnce() -> conv_core::Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    let result = call()?;
    block_on(client.sync())?;
    Ok((result, start.elapsed()))
}

impl<'a> Network<'a> {
    /// Packs and runs each layer once, and gives the time of that too.
    fn new(client: &'a Client, input: &TensorHandle, shapes: &[Shape]) -> Result<(Self, Duration)> {
        let mut network = Self { client, layers: Vec::new() };
        let (mut image, mut total) = (input.clone(), Duration::ZERO);
        for &(outputs, kernel, stride) in shapes {
            let inputs = image.shape()[1];
            let groups = if kernel == 3 && inputs == outputs { inputs } else { 1 };
            let conv = Conv2d::new()
                .stride(stride)
                .padding(kernel / 2)
                .groups(groups)
                .activation(Activation::Relu);
            let (shape, fan_in) =
                ([outputs, inputs / groups, kernel, kernel], inputs / groups * kernel * kernel);
            let weight =
                tensor::upload(client, shape, &vec![1.0 / fan_in as f32; outputs * fan_in])?;
            let bias = tensor::upload(client, [outputs], &vec![0.1f32; outputs])?;
            let (packed, packing) = timed(client, || conv.pack_weight(client, &image, &weight))?;
            let (output, running) =
                timed(client, || conv.forward(client, &image, &packed, Some(&bias)))?;
            (image, total) = (output, total + packing + running);
            network.layers.push((conv, packed, bias));
        }
        Ok((network, total))
    }

    fn forward(&self, input: &TensorHandle) -> conv_core::Result<TensorHandle> {
        self.layers.iter().try_fold(input.clone(), |image, (conv, weight, bias)| {
            conv.forward(self.client, &image, weight, Some(bias))
        })
    }

    fn steady_micros(&self, input: &TensorHandle) -> Result<f64> {
        micros(self.client, || self.forward(input))
    }
}

/// The steady time of a call that is waited for before the next is made.
fn micros<T>(client: &Client, call: impl Fn() -> conv_core::Result<T>) -> Result<f64> {
    steady_micros(1000, |count| (0..count).map(|_| Ok(timed(client, &call)?.1)).sum())
}

fn mobile_network(client: &Client) -> Result<()> {
    let blocks = BOTTLENECKS
        .map(|(wide, stride, outputs)| [(wide, 1, 1), (wide, 3, stride), (outputs, 1, 1)]);
    let shapes = [&[(32, 3, 2), (32, 3, 1), (16, 1, 1)], blocks.as_flattened()].concat();
    let picture = |side| filled(client, &[1, 3, side, side], 1.0);
    let (input, launched) = (picture(224)?, LaunchedKernels::new());
    let (network, first) = Network::new(client, &input, &shapes)?;
    let compiled = launched.finish();
    println!("{} depthwise and 1x1 layers on 224x224:", shapes.len());
    println!("  first result after {first:.2?}, with {} kernels compiled", compiled.len());
    println!("  then {:.0} µs", network.steady_micros(&input)?);
    let (others, launched) = (OTHER_SIDES.map(picture), LaunchedKernels::new());
    for other in others {
        network.forward(&other?)?;
    }
    let more = launched.finish().difference(&compiled).count();
    println!("  {more} more kernels for {} other sizes", OTHER_SIDES.len());
    Ok(())
}

fn chain(client: &Client) -> Result<()> {
    let (input, shapes) = (filled(client, &[1, 16, 4, 4], 1.0)?, [(16, 1, 1); 100]);
    let each =
        Network::new(client, &input, &shapes)?.0.steady_micros(&input)? / shapes.len() as f64;
    println!("a chain of {} 1x1 layers of 16 channels on 4x4: {each:.1} µs each", shapes.len());
    Ok(())
}

fn transfers(client: &Client) -> Result<()> {
    let values = vec![1.0f32; TRANSFER_SHAPE.iter().product()];
    let copy = micros(client, || Ok(std::hint::black_box(values.clone())))?;
    println!("{} MiB, which the host clones in {copy:.0} µs:", size_of_val(&values[..]) >> 20);
    for order in [MemoryOrder::ChannelsFirst, MemoryOrder::ChannelsLast] {
        let upload = || tensor::upload_as(client, TRANSFER_SHAPE, &values, order);
        let tensor = upload()?;
        let download = || tensor::download::<f32>(client, &tensor);
        let [up, down] = [micros(client, upload)?, micros(client, download)?];
        println!("  {order:?}: upload {up:.0} µs, download {down:.0} µs");
    }
    Ok(())
}

pub fn run(args: &DeviceArgs) -> Result<()> {
    let client = args.open()?;
    println!("device: {}", testkit::describe_device(&client));
    // First, while nothing has been compiled.
    mobile_network(&client)?;
    chain(&client)?;
    transfers(&client)
}
