//! Windows as the rows or columns of a matrix, and back.

use ndarray::{Array3, Array4};

use super::{Meeting, flat, meetings, unflat, window_counts};
use crate::{Values, Window};

/// `[N·positions, taps·C]`, channel fastest, with zeros for padding.
pub fn im2col(input: &Values, windows: &[Window]) -> Values {
    let taps = windows_of(input, windows).permuted_axes([0, 3, 2, 1]);
    let (batch, positions, kernel, channels) = taps.dim();
    reshaped(taps.view().into_dyn(), &[batch * positions, kernel * channels])
}

/// `[N, C·taps, positions]`, tap fastest, with zeros for padding.
pub fn unfold(input: &Values, windows: &[Window]) -> Values {
    let taps = windows_of(input, windows);
    let (batch, channels, kernel, positions) = taps.dim();
    reshaped(taps.view().into_dyn(), &[batch, channels * kernel, positions])
}

/// Adds each element of an [`im2col`] matrix to the one of an `image` that it came from.
pub fn col2im(matrix: &Values, windows: &[Window], image: &[usize]) -> Values {
    let [batch, channels, kernel, positions] = extents(image, windows);
    let taps = reshaped(matrix.view(), &[batch, positions, kernel, channels]);
    scatter(&taps.permuted_axes(&[0, 3, 2, 1][..]), windows, image)
}

/// The same for the columns of [`unfold`].
pub fn fold(columns: &Values, windows: &[Window], image: &[usize]) -> Values {
    scatter(&reshaped(columns.view(), &extents(image, windows)), windows, image)
}

/// Batch, channels, taps and positions.
fn extents(image: &[usize], windows: &[Window]) -> [usize; 4] {
    let taps = windows.iter().map(|window| window.kernel).product();
    [image[0], image[1], taps, window_counts(windows, &image[2..], false).iter().product()]
}

/// Each element of the four [`extents`] that is not padding, and where it is in the flat image.
fn pairs(image: &[usize], windows: &[Window]) -> Vec<([usize; 4], [usize; 3])> {
    let counts = window_counts(windows, &image[2..], false);
    let in_every_channel = |Meeting { window, tap, position }| {
        let channels = ndarray::indices((image[0], image[1])).into_iter();
        channels.map(move |(n, c)| ([n, c, tap, window], [n, c, position]))
    };
    meetings(windows, &counts, &image[2..]).flat_map(in_every_channel).collect()
}

fn windows_of(input: &Values, windows: &[Window]) -> Array4<f64> {
    let (x, mut taps) = (flat(input), Array4::zeros(extents(input.shape(), windows)));
    for (tap, position) in pairs(input.shape(), windows) {
        taps[tap] = x[position];
    }
    taps
}

fn scatter(taps: &Values, windows: &[Window], image: &[usize]) -> Values {
    let mut sums = Array3::zeros((image[0], image[1], image[2..].iter().product()));
    for (tap, position) in pairs(image, windows) {
        sums[position] += taps[tap];
    }
    unflat(sums, &image[2..])
}

fn reshaped(values: ndarray::ArrayViewD<f64>, shape: &[usize]) -> Values {
    Values::from_shape_vec(shape, values.iter().copied().collect()).expect("the same elements")
}
