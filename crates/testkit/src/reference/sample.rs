//! Linear grid sampling.

use ndarray::Array3;

use super::{flat, unflat};
use crate::Values;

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

/// Each pixel counts by a tent: 1 at the point, and 0 from one pixel away.
pub fn grid_sample(input: &Values, grid: &Values, outside: Outside, align_corners: bool) -> Values {
    let size = &input.shape()[2..];
    let points = &grid.shape()[1..=size.len()];
    let x = flat(input);
    let (batch, channels, _) = x.dim();
    let count = points.iter().product();
    let grid = grid.to_shape((batch, count, size.len())).expect("a grid for this input");
    let mut y = Array3::zeros((batch, channels, count));
    for (n, point) in ndarray::indices((batch, count)) {
        let mut pixels = vec![(0, 1.0)];
        for (axis, &extent) in size.iter().enumerate() {
            let centre =
                pixel(grid[[n, point, size.len() - 1 - axis]], extent, outside, align_corners);
            let tents =
                (0..extent).filter_map(|place| Some((place, 1.0 - (place as f64 - centre?).abs())));
            let near = tents.filter(|&(_, tent)| tent > 0.0);
            pixels = near
                .flat_map(|(place, tent)| {
                    pixels.iter().map(move |(at, weight)| (at * extent + place, weight * tent))
                })
                .collect();
        }
        for c in 0..channels {
            y[[n, c, point]] = pixels.iter().map(|&(at, weight)| weight * x[[n, c, at]]).sum();
        }
    }
    unflat(y, points)
}

/// A coordinate in pixels after padding, unless it samples nothing.
fn pixel(coordinate: f64, size: usize, outside: Outside, align_corners: bool) -> Option<f64> {
    if coordinate.is_nan() || coordinate.is_infinite() && outside != Outside::Border {
        return None;
    }
    let mut coordinate = coordinate;
    match outside {
        Outside::Zeros => {}
        Outside::Border => coordinate = coordinate.clamp(-1.0, 1.0),
        Outside::Reflection => {
            coordinate %= 4.0;
            while coordinate.abs() > 1.0 {
                coordinate = 2.0 * coordinate.signum() - coordinate;
            }
        }
    }
    let size = size as f64;
    let pixel = if align_corners {
        (coordinate + 1.0) / 2.0 * (size - 1.0)
    } else {
        ((coordinate + 1.0) * size - 1.0) / 2.0
    };
    Some(if outside == Outside::Zeros { pixel } else { pixel.clamp(0.0, size - 1.0) })
}
