//! The pools, over a list of which positions each window holds.

use ndarray::{Array3, IxDyn, indices};

use super::{Meeting, flat, meetings, unflat, window_counts};
use crate::{Values, Window};

/// The windows of a pool over one input size.
pub struct Pooling {
    size: Vec<usize>,
    counts: Vec<usize>,
    meetings: Vec<Meeting>,
    /// For each window, its taps inside the input, and those inside the padded input.
    taps: Vec<usize>,
    padded_taps: Vec<usize>,
}

/// What an average divides a window's sum by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Divisor {
    /// Its taps inside the input.
    Inside,
    /// Those, and its taps in the padding.
    WithPadding,
    /// This number.
    Fixed(usize),
}

impl Pooling {
    /// Windows that slide.
    pub fn sliding(size: &[usize], windows: &[Window], ceil_mode: bool) -> Self {
        let counts = window_counts(windows, size, ceil_mode);
        let unpadded: Vec<_> =
            windows.iter().map(|&window| Window { padding: (0, 0), ..window }).collect();
        let padded_size: Vec<_> = (windows.iter().zip(size))
            .map(|(window, size)| window.padding.0 + size + window.padding.1)
            .collect();
        let padded_taps =
            tally(&counts, &Vec::from_iter(meetings(&unpadded, &counts, &padded_size)));
        let meetings = Vec::from_iter(meetings(windows, &counts, size));
        Self { size: size.into(), taps: tally(&counts, &meetings), counts, meetings, padded_taps }
    }

    /// Windows that cut each axis into equal parts, and hold every element that they overlap.
    pub fn adaptive(size: &[usize], counts: &[usize]) -> Self {
        let overlapped = |axis: usize, window: usize| -> Vec<usize> {
            let (n, o) = (size[axis], counts[axis]);
            (0..n).filter(|at| at * o < (window + 1) * n && (at + 1) * o > window * n).collect()
        };
        let longest = |axis| (0..counts[axis]).map(|window| overlapped(axis, window).len()).max();
        let kernel: Vec<usize> = (0..size.len()).filter_map(longest).collect();
        let mut meetings = Vec::new();
        for (window, at) in indices(IxDyn(counts)).into_iter().enumerate() {
            let held: Vec<_> = (0..size.len()).map(|axis| overlapped(axis, at[axis])).collect();
            for taps in indices(IxDyn(&Vec::from_iter(held.iter().map(Vec::len)))) {
                let (tap, position) = (0..size.len()).fold((0, 0), |(tap, position), axis| {
                    (
                        tap * kernel[axis] + taps[axis],
                        position * size[axis] + held[axis][taps[axis]],
                    )
                });
                meetings.push(Meeting { window, tap, position });
            }
        }
        let taps = tally(counts, &meetings);
        Self { size: size.into(), counts: counts.into(), meetings, padded_taps: taps.clone(), taps }
    }

    /// The maxima and their flat positions, -1 where a window holds only padding.
    pub fn max(&self, input: &Values) -> (Values, Values) {
        let x = flat(input);
        let mut maxima = self.per_window(&x, f64::NEG_INFINITY);
        let mut positions = self.per_window(&x, -1.0);
        for (window, position, _) in self.pairs(&x) {
            let value = x[position];
            if positions[window] < 0.0 || value > maxima[window] || value.is_nan() {
                (maxima[window], positions[window]) = (value, position[2] as f64);
            }
        }
        (unflat(maxima, &self.counts), unflat(positions, &self.counts))
    }

    /// The taps that lie on the flat positions of [`Self::max`], and 255 for -1.
    pub fn offsets(&self, positions: &Values) -> Values {
        let positions = flat(positions);
        let mut offsets = self.per_window(&positions, 255.0);
        for (window, position, tap) in self.pairs(&positions) {
            if positions[window] == position[2] as f64 {
                offsets[window] = tap as f64;
            }
        }
        unflat(offsets, &self.counts)
    }

    /// Each window's sum over its divisor, or 0 if that is.
    pub fn average(&self, input: &Values, divisor: Divisor) -> Values {
        let x = flat(input);
        let mut means = self.per_window(&x, 0.0);
        for (window, position, _) in self.pairs(&x) {
            means[window] += x[position] / self.divisor(window[2], divisor);
        }
        unflat(means, &self.counts)
    }

    /// Each window scatters equal parts of its gradient.
    pub fn average_backward(&self, grad_output: &Values, divisor: Divisor) -> Values {
        self.scatter(grad_output, |window, _| 1.0 / self.divisor(window[2], divisor))
    }

    /// `(Σ |x|^p)^(1/p)`, or the largest magnitude for an infinite `p`.
    pub fn norm(&self, input: &Values, p: f64) -> Values {
        if p.is_infinite() {
            return self
                .max(&input.mapv(f64::abs))
                .0
                .mapv(|size| if size < 0.0 { 0.0 } else { size });
        }
        let powers = self.average(&input.mapv(|x| x.abs().powf(p)), Divisor::Fixed(1));
        powers.mapv(|sum| sum.powf(1.0 / p))
    }

    /// Each window scatters `sign(x)·(|x| / norm)^(p - 1)` of its gradient, or none to a 0.
    pub fn norm_backward(&self, grad_output: &Values, input: &Values, p: f64) -> Values {
        let (x, norms) = (flat(input), flat(&self.norm(input, p)));
        let winners = flat(&self.max(&input.mapv(f64::abs)).1);
        self.scatter(grad_output, |window, position| match x[position] {
            0.0 => 0.0,
            _ if p.is_infinite() && winners[window] != position[2] as f64 => 0.0,
            x => x.signum() * (x.abs() / norms[window]).powf(p - 1.0),
        })
    }

    fn divisor(&self, window: usize, divisor: Divisor) -> f64 {
        match divisor {
            Divisor::Inside => self.taps[window] as f64,
            Divisor::WithPadding => self.padded_taps[window] as f64,
            Divisor::Fixed(divisor) => divisor as f64,
        }
    }

    fn scatter(&self, grad_output: &Values, part: impl Fn(At, At) -> f64) -> Values {
        let gradients = flat(grad_output);
        let mut grad_input = zeros_of_size(&gradients, &self.size);
        for (window, position, _) in self.pairs(&gradients) {
            grad_input[position] += gradients[window] * part(window, position);
        }
        unflat(grad_input, &self.size)
    }

    fn per_window(&self, like: &Array3<f64>, value: f64) -> Array3<f64> {
        zeros_of_size(like, &self.counts) + value
    }

    /// Each window, position and tap that meet, in every channel of a batch.
    fn pairs(&self, like: &Array3<f64>) -> impl Iterator<Item = (At, At, usize)> {
        let (batch, channels, _) = like.dim();
        indices((batch, channels)).into_iter().flat_map(|(n, c)| {
            self.meetings.iter().map(move |at| ([n, c, at.window], [n, c, at.position], at.tap))
        })
    }
}

/// A batch, a channel, and a flat window or position.
type At = [usize; 3];

fn tally(counts: &[usize], meetings: &[Meeting]) -> Vec<usize> {
    let mut taps = vec![0; counts.iter().product()];
    meetings.iter().for_each(|meeting| taps[meeting.window] += 1);
    taps
}

fn zeros_of_size(like: &Array3<f64>, size: &[usize]) -> Array3<f64> {
    Array3::zeros((like.dim().0, like.dim().1, size.iter().product()))
}

/// Each element with an index inside `size`, and the position that the index names.
fn followed(indices: &Values, size: &[usize]) -> Vec<(At, At)> {
    let positions = 0.0..size.iter().product::<usize>() as f64;
    let indices = flat(indices);
    let inside = indices.indexed_iter().filter(|(_, index)| positions.contains(*index));
    inside.map(|((n, c, window), &index)| ([n, c, window], [n, c, index as usize])).collect()
}

/// [`Pooling::max`] of sliding windows.
pub fn max_pool(input: &Values, windows: &[Window], ceil_mode: bool) -> (Values, Values) {
    Pooling::sliding(&input.shape()[2..], windows, ceil_mode).max(input)
}

/// Each window adds its gradient at its index.
pub fn max_pool_backward(grad_output: &Values, indices: &Values, size: &[usize]) -> Values {
    scatter_by_index(grad_output, indices, size, |held, gradient| held + gradient)
}

/// Each value overwrites what is at its index.
pub fn max_unpool(input: &Values, indices: &Values, size: &[usize]) -> Values {
    scatter_by_index(input, indices, size, |_, value| value)
}

/// The gradient at each index, or 0 for one outside the volume.
pub fn max_unpool_backward(grad_output: &Values, indices: &Values) -> Values {
    let gradients = flat(grad_output);
    let mut grad_input = zeros_of_size(&gradients, &indices.shape()[2..]);
    for (element, position) in followed(indices, &grad_output.shape()[2..]) {
        grad_input[element] = gradients[position];
    }
    unflat(grad_input, &indices.shape()[2..])
}

fn scatter_by_index(
    values: &Values,
    indices: &Values,
    size: &[usize],
    combine: fn(f64, f64) -> f64,
) -> Values {
    let values = flat(values);
    let mut volume = zeros_of_size(&values, size);
    for (element, position) in followed(indices, size) {
        volume[position] = combine(volume[position], values[element]);
    }
    unflat(volume, size)
}
