//! Windows as the rows of a matrix.

use ndarray::Array2;

use super::{Meeting, flat, meetings, window_counts};
use crate::{Values, Window};

/// `[N·positions, taps·C]`, channel fastest, with zeros for padding.
pub fn im2col(input: &Values, windows: &[Window]) -> Values {
    let size = &input.shape()[2..];
    let counts = window_counts(windows, size, false);
    let x = flat(input);
    let (batch, channels, _) = x.dim();
    let positions: usize = counts.iter().product();
    let taps: usize = windows.iter().map(|window| window.kernel).product();
    let mut matrix = Array2::zeros((batch * positions, taps * channels));
    for Meeting { window, tap, position } in meetings(windows, &counts, size) {
        for (n, c) in ndarray::indices((batch, channels)) {
            matrix[[n * positions + window, tap * channels + c]] = x[[n, c, position]];
        }
    }
    matrix.into_dyn()
}
