//! A layer's tensors, made on the host so that no kernel but the operator's own runs.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use conv_core::tensor::{self, MemoryOrder, TensorHandle};
use cubecl::prelude::Client;
use testkit::{
    Dtype,
    ndarray::{Dimension, IxDyn, indices},
    uniform,
};

use super::layer::{Grid, Layer, Layout};
use crate::operation::{Options, Pass, Roles, Tensors};

/// Random values repeat after this many. It is prime, so no axis lines up with the repeat.
const PERIOD: usize = 1_000_003;

/// The operands of a pass, and the tensor that it writes: `output` or `grad_input`.
pub fn make(client: &Client, layer: &Layer, pass: Pass) -> Result<(Tensors, TensorHandle)> {
    let order = if layer.layout == Layout::ChannelsLast {
        MemoryOrder::ChannelsLast
    } else {
        MemoryOrder::ChannelsFirst
    };
    let (shapes, output) = (layer.shapes(), layer.output_shape()?);
    let input = shapes.get("input")?;
    let mut tensors = BTreeMap::new();
    let (role, shape) = match pass {
        Pass::Forward => {
            for (role, shape) in &shapes.0 {
                let tensor = match (role.as_str(), layer.grid) {
                    ("grid", Grid::Smooth) => smooth_grid(client, shape, &input[2..])?,
                    ("grid", Grid::Random) => {
                        random(client, shape, Dtype::F32, MemoryOrder::ChannelsFirst)?
                    }
                    _ => random(client, shape, layer.dtype, order)?,
                };
                tensors.insert(role.clone(), tensor);
            }
            ("output", &output)
        }
        Pass::Backward => {
            tensors.insert("grad_output".into(), random(client, &output, layer.dtype, order)?);
            tensors.insert(
                "indices".into(),
                pool_indices(client, layer, &input[2..], &output, order)?,
            );
            ("grad_input", input)
        }
    };
    let result = tensor::empty(client, shape, layer.dtype.elem(), order)?;
    tensors.insert(role.into(), result.clone());
    Ok((Roles(tensors), result))
}

fn random(
    client: &Client,
    shape: &[usize],
    dtype: Dtype,
    order: MemoryOrder,
) -> Result<TensorHandle> {
    let mut tensor = tensor::empty(client, shape, dtype.elem(), order)?;
    let count = shape.iter().product::<usize>().max(1);
    let values = uniform(&[count.min(PERIOD)], count as u64);
    let mut period = vec![0; values.len() * dtype.size()];
    period
        .chunks_exact_mut(dtype.size())
        .zip(values)
        .for_each(|(element, value)| dtype.encode(value, element));
    tensor.handle =
        client.create_from_slice(&period.repeat(count.div_ceil(PERIOD))[..count * dtype.size()]);
    Ok(tensor)
}

fn smooth_grid(client: &Client, shape: &[usize], input_size: &[usize]) -> Result<TensorHandle> {
    // Refuses a grid that the device has no room for before the host fills it.
    tensor::empty(client, shape, Dtype::F32.elem(), MemoryOrder::ChannelsFirst)?;
    let points = &shape[1..shape.len() - 1];
    let mut one = Vec::new();
    for point in indices(IxDyn(points)) {
        let pixels = 3.0 * (point.slice().iter().sum::<usize>() as f32 / 20.0).sin();
        let centre = |axis: usize| (2 * point[axis] + 1) as f32 / points[axis] as f32 - 1.0;
        one.extend(
            (0..points.len())
                .rev()
                .map(|axis| centre(axis) + 2.0 * pixels / input_size[axis] as f32),
        );
    }
    Ok(tensor::upload(client, shape, &one.repeat(shape[0]))?)
}

/// For each window, the position of a tap that varies from one window to the next.
fn pool_indices(
    client: &Client,
    layer: &Layer,
    size: &[usize],
    shape: &[usize],
    order: MemoryOrder,
) -> Result<TensorHandle> {
    let Options::MaxPool { slide, kernel, .. } = Options::parse(&layer.options)? else {
        bail!("only a max pool has indices");
    };
    let position = |(number, window): (usize, IxDyn)| {
        let flat = (0..size.len()).try_fold(0, |flat, axis| {
            let (taps, start) = (kernel[axis], window[axis] * slide.stride[axis]);
            let mut places = (0..taps).filter_map(|turn| {
                let tap = (number / (axis + 1) + turn) % taps;
                (start + tap * slide.dilation[axis]).checked_sub(slide.padding[axis].0)
            });
            Some(flat * size[axis] + places.find(|&place| place < size[axis])?)
        });
        flat.map_or(-1, |flat| flat as i32)
    };
    let volume: Vec<i32> =
        indices(IxDyn(&shape[2..])).into_iter().enumerate().map(position).collect();
    Ok(tensor::upload_as(client, shape, &volume.repeat(shape[0] * shape[1]), order)?)
}
