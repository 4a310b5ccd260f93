//! Max pooling.

use ndarray::Array3;

use super::{Meeting, flat, meetings, unflat, window_counts};
use crate::{Values, Window};

/// The maxima and their flat positions, -1 where a window holds only padding.
pub fn max_pool(input: &Values, windows: &[Window], ceil_mode: bool) -> (Values, Values) {
    let size = &input.shape()[2..];
    let counts = window_counts(windows, size, ceil_mode);
    let x = flat(input);
    let (batch, channels, _) = x.dim();
    let mut maxima =
        Array3::from_elem((batch, channels, counts.iter().product()), f64::NEG_INFINITY);
    let mut indices = Array3::from_elem(maxima.dim(), -1.0);
    for Meeting { window, position, .. } in meetings(windows, &counts, size) {
        for (n, c) in ndarray::indices((batch, channels)) {
            let (value, at) = (x[[n, c, position]], [n, c, window]);
            if indices[at] < 0.0 || value > maxima[at] || value.is_nan() {
                (maxima[at], indices[at]) = (value, position as f64);
            }
        }
    }
    (unflat(maxima, &counts), unflat(indices, &counts))
}

/// Each window scatters its gradient to its index.
pub fn max_pool_backward(grad_output: &Values, indices: &Values, size: &[usize]) -> Values {
    let (gradients, indices) = (flat(grad_output), flat(indices));
    let (batch, channels, _) = gradients.dim();
    let mut grad_input = Array3::zeros((batch, channels, size.iter().product()));
    for ((n, c, window), &index) in indices.indexed_iter().filter(|(_, index)| **index >= 0.0) {
        grad_input[[n, c, index as usize]] += gradients[[n, c, window]];
    }
    unflat(grad_input, size)
}
