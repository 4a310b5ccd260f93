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
    if !matches!((role, layer.grid), ("grid" | "flow" | "theta", Grid::Smooth)) {
        return Ok(None);
    }
    // Refuses a tensor that the device has no room for before the host fills it.
    tensor::empty(client, shape, Dtype::F32.elem(), MemoryOrder::ChannelsFirst)?;
    let points = &shape[1..shape.len() - 1];
    let one = match role {
        "theta" => slight_turn(shape[1]),
        "flow" => smooth_field(points, |_, _, pixels| pixels),
        _ => {
            let input_size = layer.shapes().get("input")?[2..].to_vec();
            smooth_field(points, |axis, index, pixels| {
                let centre = (2 * index + 1) as f32 / points[axis] as f32 - 1.0;
                centre + 2.0 * pixels / input_size[axis] as f32
            })
        }
    };
    Ok(Some(tensor::upload(client, shape, &one.repeat(shape[0]))?))
}

/// One image's field, from the coordinate of an axis and an index that a gentle wave displaces.
fn smooth_field(points: &[usize], coordinate: impl Fn(usize, usize, f32) -> f32) -> Vec<f32> {
    let mut field = Vec::new();
    for point in indices(IxDyn(points)) {
        let pixels = 3.0 * (point.slice().iter().sum::<usize>() as f32 / 20.0).sin();
        field.extend((0..points.len()).rev().map(|axis| coordinate(axis, point[axis], pixels)));
    }
    field
}

/// The matrix of a turn by about three degrees, in the plane of x and y.
fn slight_turn(rank: usize) -> Vec<f32> {
    let entry = |place| match place {
        (0, 1) => -0.05,
        (1, 0) => 0.05,
        (row, column) => f32::from(row == column),
    };
    indices((rank, rank + 1)).into_iter().map(entry).collect()
}
