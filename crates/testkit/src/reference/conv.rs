//! Convolution and transposed convolution.

use ndarray::{Array3, Axis};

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

/// The gradients of [`conv`]'s input and weight: each product hands its gradient to both factors.
pub fn conv_backward(
    input: &Values,
    weight: &Values,
    grad_output: &Values,
    windows: &[Window],
    groups: usize,
) -> (Values, Values) {
    let (size, counts) = (&input.shape()[2..], &grad_output.shape()[2..]);
    let (x, w, dy) = (flat(input), flat(weight), flat(grad_output));
    let (batch, (outs, group_ins, _)) = (x.dim().0, w.dim());
    let (mut dx, mut dw) = (Array3::zeros(x.dim()), Array3::zeros(w.dim()));
    for Meeting { window, tap, position } in meetings(windows, counts, size) {
        for (n, out, i) in ndarray::indices((batch, outs, group_ins)) {
            let at = [n, out / (outs / groups) * group_ins + i, position];
            dx[at] += dy[[n, out, window]] * w[[out, i, tap]];
            dw[[out, i, tap]] += dy[[n, out, window]] * x[at];
        }
    }
    (unflat(dx, size), unflat(dw, &weight.shape()[2..]))
}

/// The same for [`conv_transpose`].
pub fn conv_transpose_backward(
    input: &Values,
    weight: &Values,
    grad_output: &Values,
    windows: &[Window],
    groups: usize,
) -> (Values, Values) {
    let (counts, size) = (&input.shape()[2..], &grad_output.shape()[2..]);
    let (x, w, dy) = (flat(input), flat(weight), flat(grad_output));
    let (batch, (ins, group_outs, _)) = (x.dim().0, w.dim());
    let (mut dx, mut dw) = (Array3::zeros(x.dim()), Array3::zeros(w.dim()));
    for Meeting { window, tap, position } in meetings(windows, counts, size) {
        for (n, i, out) in ndarray::indices((batch, ins, group_outs)) {
            let gradient = dy[[n, i / (ins / groups) * group_outs + out, position]];
            dx[[n, i, window]] += gradient * w[[i, out, tap]];
            dw[[i, out, tap]] += gradient * x[[n, i, window]];
        }
    }
    (unflat(dx, counts), unflat(dw, &weight.shape()[2..]))
}

/// The sum of each channel.
pub fn bias_backward(grad_output: &Values) -> Values {
    flat(grad_output).sum_axis(Axis(2)).sum_axis(Axis(0)).into_dyn()
}

fn biases(batch: usize, channels: usize, size: &[usize], bias: Option<&Values>) -> Array3<f64> {
    Array3::from_shape_fn((batch, channels, size.iter().product()), |(_, channel, _)| {
        bias.map_or(0.0, |bias| bias[channel])
    })
}
