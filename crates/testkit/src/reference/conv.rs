//! Convolution and transposed convolution.

use ndarray::Array3;

use super::{Meeting, flat, meetings, unflat, window_counts};
use crate::{Values, Window};

/// Each output sums its window. The weight is `[out, in/groups, *kernel]`.
pub fn conv(
    input: &Values,
    weight: &Values,
    bias: Option<&Values>,
    windows: &[Window],
    groups: usize,
) -> Values {
    let size = &input.shape()[2..];
    let counts = window_counts(windows, size, false);
    let (x, w) = (flat(input), flat(weight));
    let (batch, (outs, group_ins, _)) = (x.dim().0, w.dim());
    let mut y = biases(batch, outs, &counts, bias);
    for Meeting { window, tap, position } in meetings(windows, &counts, size) {
        for (n, out, i) in ndarray::indices((batch, outs, group_ins)) {
            let group = out / (outs / groups);
            y[[n, out, window]] += x[[n, group * group_ins + i, position]] * w[[out, i, tap]];
        }
    }
    unflat(y, &counts)
}

/// Each input scatters over its window of the output. The weight is `[in, out/groups, *kernel]`.
pub fn conv_transpose(
    input: &Values,
    weight: &Values,
    bias: Option<&Values>,
    windows: &[Window],
    output_padding: &[usize],
    groups: usize,
) -> Values {
    let counts = &input.shape()[2..];
    let size: Vec<usize> = (0..counts.len())
        .map(|axis| windows[axis].spread(counts[axis], output_padding[axis]))
        .collect();
    let (x, w) = (flat(input), flat(weight));
    let (batch, (ins, group_outs, _)) = (x.dim().0, w.dim());
    let mut y = biases(batch, groups * group_outs, &size, bias);
    for Meeting { window, tap, position } in meetings(windows, counts, &size) {
        for (n, i, out) in ndarray::indices((batch, ins, group_outs)) {
            let group = i / (ins / groups);
            y[[n, group * group_outs + out, position]] += x[[n, i, window]] * w[[i, out, tap]];
        }
    }
    unflat(y, &size)
}

fn biases(batch: usize, channels: usize, size: &[usize], bias: Option<&Values>) -> Array3<f64> {
    Array3::from_shape_fn((batch, channels, size.iter().product()), |(_, channel, _)| {
        bias.map_or(0.0, |bias| bias[channel])
    })
}
