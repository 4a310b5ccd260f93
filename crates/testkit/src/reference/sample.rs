//! Sampling by a grid or a flow, affine grids, and their gradients.

use ndarray::{Array2, Array3, Axis, Dimension, IxDyn, indices};

use super::{flat, unflat};
use crate::Values;

/// How a point between pixels gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after the sampling modes")]
pub enum Between {
    Nearest,
    Linear,
    Cubic,
}

impl Between {
    /// All of them.
    pub const ALL: [Self; 3] = [Self::Nearest, Self::Linear, Self::Cubic];

    /// What pixel `place` counts for at `centre`, and the right-hand derivative of that.
    fn filter(self, centre: f64, place: f64) -> Option<(f64, f64)> {
        const A: f64 = -0.75;
        let offset = centre - place;
        let (t, sign) = (offset.abs(), if offset < 0.0 { -1.0 } else { 1.0 });
        match self {
            Self::Nearest => (centre.round_ties_even() == place).then_some((1.0, 0.0)),
            Self::Linear => (-1.0..1.0).contains(&offset).then_some((1.0 - t, -sign)),
            Self::Cubic if t <= 1.0 => Some((
                (A + 2.0) * t.powi(3) - (A + 3.0) * t * t + 1.0,
                sign * (3.0 * (A + 2.0) * t * t - 2.0 * (A + 3.0) * t),
            )),
            Self::Cubic => (-2.0..2.0).contains(&offset).then_some((
                A * (t.powi(3) - 5.0 * t * t + 8.0 * t - 4.0),
                sign * A * (3.0 * t * t - 10.0 * t + 8.0),
            )),
        }
    }
}

/// What lies outside a sampled input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after PyTorch's padding modes")]
pub enum Outside {
    Zeros,
    Border,
    Reflection,
}

impl Outside {
    /// All of them.
    pub const ALL: [Self; 3] = [Self::Zeros, Self::Border, Self::Reflection];
}

/// A way to sample an input at a field of `[N, *points, rank]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after their types, or as in PyTorch")]
pub struct Sampler {
    pub between: Between,
    pub outside: Outside,
    pub align_corners: bool,
    /// The field is a displacement in pixels, and not a grid.
    pub flow: bool,
}

/// An input pixel that a point reads: its flat index, its weight, and that weight's derivative by
/// each coordinate, x first.
type Reading = (usize, f64, Vec<f64>);

impl Sampler {
    /// By a grid, without aligned corners.
    pub const fn new(between: Between, outside: Outside) -> Self {
        Self { between, outside, align_corners: false, flow: false }
    }

    /// Every way to sample by a grid, or by a flow.
    pub fn all(flow: bool) -> impl Iterator<Item = Self> {
        indices((3, 3, 2)).into_iter().map(move |(between, outside, aligned)| Self {
            between: Between::ALL[between],
            outside: Outside::ALL[outside],
            align_corners: aligned == 1,
            flow,
        })
    }

    /// The samples.
    pub fn forward(self, input: &Values, field: &Values) -> Values {
        let (x, points) = (flat(input), &field.shape()[1..field.ndim() - 1]);
        let mut y = Array3::zeros((x.dim().0, x.dim().1, points.iter().product()));
        self.each_reading(&input.shape()[2..], field, |n, point, (at, weight, _)| {
            (0..x.dim().1).for_each(|c| y[[n, c, point]] += weight * x[[n, c, at]]);
        });
        unflat(y, points)
    }

    /// The gradients for the input and for the field.
    pub fn backward(self, grad_output: &Values, input: &Values, field: &Values) -> [Values; 2] {
        let (x, dy, size) = (flat(input), flat(grad_output), &input.shape()[2..]);
        let mut dx = Array3::zeros(x.dim());
        let mut dfield = Array3::zeros((dy.dim().0, dy.dim().2, size.len()));
        self.each_reading(size, field, |n, point, (at, weight, slopes)| {
            for c in 0..x.dim().1 {
                dx[[n, c, at]] += weight * dy[[n, c, point]];
                for (axis, slope) in slopes.iter().enumerate() {
                    dfield[[n, point, axis]] += slope * x[[n, c, at]] * dy[[n, c, point]];
                }
            }
        });
        [unflat(dx, size), dfield.into_shape_with_order(field.shape()).expect("the field's shape")]
    }

    fn each_reading(
        self,
        size: &[usize],
        field: &Values,
        mut visit: impl FnMut(usize, usize, Reading),
    ) {
        for (n, field) in field.outer_iter().enumerate() {
            let positions = indices(&field.shape()[..size.len()]).into_iter();
            for (point, (position, coordinates)) in positions.zip(field.rows()).enumerate() {
                let mut readings: Vec<Reading> = vec![(0, 1.0, Vec::new())];
                for (axis, &extent) in size.iter().enumerate() {
                    let taps =
                        self.taps(coordinates[size.len() - 1 - axis], position[axis], extent);
                    let pairs =
                        readings.iter().flat_map(|outer| taps.iter().map(move |tap| (outer, tap)));
                    readings = pairs
                        .map(|((at, outer, slopes), &(place, weight, slope))| {
                            let others = slopes.iter().map(|other| other * weight);
                            let slopes = [outer * slope].into_iter().chain(others).collect();
                            (at * extent + place, outer * weight, slopes)
                        })
                        .collect();
                }
                readings.into_iter().for_each(|reading| visit(n, point, reading));
            }
        }
    }

    /// The pixels that one coordinate reads on its axis, with their weights and derivatives.
    fn taps(self, coordinate: f64, position: usize, size: usize) -> Vec<(usize, f64, f64)> {
        if coordinate.is_nan() || coordinate.is_infinite() && self.outside != Outside::Border {
            return Vec::new();
        }
        let (last, overhang) = (size as f64 - 1.0, if self.align_corners { 0.0 } else { 0.5 });
        let span = last + 2.0 * overhang;
        let repeats = self.outside == Outside::Reflection && !self.flow;
        let coordinate = if repeats { coordinate % 4.0 } else { coordinate.clamp(-1e12, 1e12) };
        let (centre, rate) = match self.flow {
            true => (position as f64 + coordinate, 1.0),
            false => ((coordinate + 1.0) / 2.0 * span - overhang, span / 2.0),
        };
        // The padded coordinate and its derivative.
        let pad = |mut pixel: f64| {
            let mut sign = 1.0;
            if self.outside == Outside::Reflection && span > 0.0 {
                pixel %= 2.0 * span;
                while !(-overhang..=last + overhang).contains(&pixel) {
                    let mirror = if pixel < 0.0 { -overhang } else { last + overhang };
                    (pixel, sign) = (2.0 * mirror - pixel, -sign);
                }
            }
            match self.outside {
                Outside::Zeros => (pixel, 1.0),
                _ if pixel > 0.0 && pixel < last => (pixel, sign),
                _ => (pixel.clamp(0.0, last), 0.0),
            }
        };
        // Cubic sampling pads each pixel that it reads. The others pad the point.
        let is_cubic = self.between == Between::Cubic;
        let (centre, sign) = if is_cubic { (centre, 1.0) } else { pad(centre) };
        let tap = |step: i32| {
            let place = centre.floor() + f64::from(step);
            let (weight, slope) = self.between.filter(centre, place)?;
            let place = if is_cubic { pad(place).0 } else { place };
            (0.0..=last).contains(&place).then_some((place as usize, weight, slope * sign * rate))
        };
        (-3..=3).filter_map(tap).collect()
    }
}

/// The grid of `[N, *size, rank]` that `theta` makes of the normalised positions.
pub fn affine_grid(theta: &Values, size: &[usize], align_corners: bool) -> Values {
    let positions = homogeneous_positions(size, align_corners);
    let (batch, rank) = (theta.shape()[0], size.len());
    let grid = Array3::from_shape_fn((batch, positions.nrows(), rank), |(n, point, row)| {
        (0..=rank).map(|column| theta[[n, row, column]] * positions[[point, column]]).sum()
    });
    grid.into_shape_with_order([&[batch], size, &[rank]].concat()).expect("the same elements")
}

/// The gradient for the `theta` of [`affine_grid`].
pub fn affine_grid_backward(grad_grid: &Values, align_corners: bool) -> Values {
    let (batch, size) = (grad_grid.shape()[0], &grad_grid.shape()[1..grad_grid.ndim() - 1]);
    let (positions, rank) = (homogeneous_positions(size, align_corners), size.len());
    let gradients = grad_grid.to_shape((batch, positions.nrows(), rank)).expect("a grid");
    let entry = |(n, row, column)| {
        gradients.index_axis(Axis(0), n).column(row).dot(&positions.column(column))
    };
    Array3::from_shape_fn((batch, rank, rank + 1), entry).into_dyn()
}

/// A row for each position: its coordinates, x first, and a 1.
fn homogeneous_positions(size: &[usize], align_corners: bool) -> Array2<f64> {
    let coordinate = |index: usize, extent: usize| match (extent, align_corners) {
        (1, _) => 0.0,
        (_, true) => 2.0 * index as f64 / (extent - 1) as f64 - 1.0,
        (_, false) => (2 * index + 1) as f64 / extent as f64 - 1.0,
    };
    let rows = indices(IxDyn(size)).into_iter().flat_map(|at| {
        (0..at.ndim()).rev().map(move |axis| coordinate(at[axis], size[axis])).chain([1.0])
    });
    Array2::from_shape_vec((size.iter().product(), size.len() + 1), rows.collect())
        .expect("a row for each position")
}
