//! The indices that a max pool's backward pass and a max unpool read.

use anyhow::Result;
use conv_core::tensor::{self, TensorHandle};
use cubecl::prelude::Client;
use serde::Deserialize;
use testkit::ndarray::{IxDyn, indices};
use xtask_portable::operation::{Slide, parse};

use crate::bench::{Pass, layer::Layer};

#[derive(Deserialize)]
struct Window {
    #[serde(flatten)]
    slide: Slide,
    kernel: Vec<usize>,
}

/// One axis of a window's winner.
struct Winner {
    tap: usize,
    coordinate: usize,
}

/// For each window, a tap that varies from one window to the next: in one byte where that serves.
pub fn make(client: &Client, layer: &Layer, pass: Pass) -> Result<Option<TensorHandle>> {
    let (input, output) = (layer.shapes.get("input").cloned(), layer.output_shape()?);
    let (volume, pooled, window) = match (layer.options["op"].as_str(), pass, input) {
        (Some("max_pool"), Pass::Backward, Some(input)) => {
            (input, output, Some(parse(&layer.options)?))
        }
        (Some("adaptive_max_pool"), Pass::Backward, Some(input)) => (input, output, None),
        (Some("max_unpool"), _, Some(input)) => (output, input, None),
        _ => return Ok(None),
    };
    let (size, counts, window): (_, _, Option<Window>) = (&volume[2..], &pooled[2..], window);
    let kernel = window.as_ref().map(|window| &window.kernel);
    let offsets = kernel.filter(|kernel| kernel.iter().product::<usize>() <= u8::MAX.into());

    let index = |(number, at): (usize, IxDyn)| {
        let index = (0..size.len()).try_fold(0, |index, axis| {
            let turn = number / (axis + 1);
            let winner = match &window {
                Some(window) => window.winner(axis, at[axis], size[axis], turn)?,
                None => adaptive_winner(at[axis], counts[axis], size[axis], turn),
            };
            Some(match offsets {
                Some(kernel) => index * kernel[axis] + winner.tap,
                None => index * size[axis] + winner.coordinate,
            })
        });
        index.map_or(-1, |index| index as i32)
    };
    let one: Vec<i32> = indices(IxDyn(counts)).into_iter().enumerate().map(index).collect();
    let (volumes, order) = (pooled[0] * pooled[1], layer.layout.order());
    Ok(Some(if offsets.is_some() {
        let bytes: Vec<u8> = one.iter().map(|&index| index as u8).collect();
        tensor::upload_as(client, &pooled, &bytes.repeat(volumes), order)?
    } else {
        tensor::upload_as(client, &pooled, &one.repeat(volumes), order)?
    }))
}

impl Window {
    /// The first tap from number `turn` on that lies inside the input.
    fn winner(&self, axis: usize, window: usize, size: usize, turn: usize) -> Option<Winner> {
        let (Slide { stride, padding, dilation }, taps) = (&self.slide, self.kernel[axis]);
        (turn..turn + taps).map(|tap| tap % taps).find_map(|tap| {
            let padded = window * stride[axis] + tap * dilation[axis];
            let coordinate = padded.checked_sub(padding[axis].0).filter(|&at| at < size)?;
            Some(Winner { tap, coordinate })
        })
    }
}

fn adaptive_winner(window: usize, count: usize, size: usize, turn: usize) -> Winner {
    let (start, end) = (window * size / count, ((window + 1) * size).div_ceil(count));
    let tap = turn % (end - start);
    Winner { tap, coordinate: start + tap }
}
