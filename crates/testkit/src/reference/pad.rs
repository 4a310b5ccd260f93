//! Padding an image with zeros or with its own values.

use ndarray::Array2;

use super::along_each_axis;
use crate::Values;

/// What padding holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after PyTorch's padding modes")]
pub enum Fill {
    Zeros,
    Reflect,
    Replicate,
    Circular,
}

/// What one axis's padding holds, and how long it is before and after.
pub type AxisPadding = (Fill, (usize, usize));

impl Fill {
    /// Every mode.
    pub const ALL: [Self; 4] = [Self::Zeros, Self::Reflect, Self::Replicate, Self::Circular];

    /// The pixel whose value lies at `place`, which is within one length of the axis.
    fn pixel(self, place: isize, size: isize) -> isize {
        match self {
            Self::Zeros => place,
            Self::Reflect => size - 1 - (size - 1 - place.abs()).abs(),
            Self::Replicate => place.clamp(0, size - 1),
            Self::Circular => place.rem_euclid(size),
        }
    }
}

/// The image with its padding.
pub fn pad(input: &Values, padding: &[AxisPadding]) -> Values {
    along_each_axis(input, padding.iter().zip(&input.shape()[2..]).map(copies))
}

/// The gradient for an image of this size, from that of the padded one.
pub fn pad_backward(gradient: &Values, padding: &[AxisPadding], size: &[usize]) -> Values {
    along_each_axis(gradient, padding.iter().zip(size).map(copies).map(Array2::reversed_axes))
}

fn copies((&(fill, (before, after)), &size): (&AxisPadding, &usize)) -> Array2<f64> {
    Array2::from_shape_fn((before + size + after, size), |(place, pixel)| {
        f64::from(fill.pixel(place as isize - before as isize, size as isize) == pixel as isize)
    })
}
