//! The indices that a max pool's backward pass reads.

use anyhow::Result;
use conv_core::tensor::{self, TensorHandle};
use cubecl::prelude::Client;
use serde::Deserialize;
use testkit::ndarray::{IxDyn, indices};

use crate::{
    bench::layer::Layer,
    operation::{Pass, Slide, parse},
};

#[derive(Deserialize)]
struct Window {
    #[serde(flatten)]
    slide: Slide,
    kernel: Vec<usize>,
}

/// For each window, the position of a tap that varies from one window to the next.
pub fn make(client: &Client, layer: &Layer, pass: Pass) -> Result<Option<TensorHandle>> {
    if pass == Pass::Forward || layer.options["op"] != "max_pool" {
        return Ok(None);
    }
    let Window { slide, kernel } = parse(&layer.options)?;
    let (shapes, shape) = (layer.shapes(), layer.output_shape()?);
    let size = &shapes.get("input")?[2..];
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
    let values = volume.repeat(shape[0] * shape[1]);
    Ok(Some(tensor::upload_as(client, &shape, &values, layer.layout.order())?))
}
