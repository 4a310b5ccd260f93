//! The coordinates that a sampling layer reads.

use anyhow::Result;
use conv_core::tensor::{self, MemoryOrder, TensorHandle};
use cubecl::prelude::Client;
use testkit::{
    Dtype,
    ndarray::{Dimension, IxDyn, indices},
};

use crate::bench::layer::{Grid, Layer};

/// The tensor for `role`, unless uniform random values will do.
pub fn make(
    client: &Client,
    layer: &Layer,
    role: &str,
    shape: &[usize],
) -> Result<Option<TensorHandle>> {
    match (role, layer.grid) {
        ("grid", Grid::Smooth) => {
            smooth_grid(client, shape, &layer.shapes().get("input")?[2..]).map(Some)
        }
        _ => Ok(None),
    }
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
