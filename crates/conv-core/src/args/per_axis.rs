//! What setters take: one value for all spatial axes, or one for each.

/// A value for each of `D` spatial axes. It converts from a `usize` and from an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PerAxis<const D: usize>(pub(crate) [usize; D]);

impl<const D: usize> From<usize> for PerAxis<D> {
    fn from(value: usize) -> Self {
        Self([value; D])
    }
}

impl<const D: usize> From<[usize; D]> for PerAxis<D> {
    fn from(values: [usize; D]) -> Self {
        Self(values)
    }
}

impl<const D: usize> From<PerAxis<D>> for [usize; D] {
    fn from(values: PerAxis<D>) -> Self {
        values.0
    }
}

/// The padding of `D` spatial axes.
///
/// It converts from `1`, `[1, 2]`, a (before, after) pair `(0, 1)`, and `[(0, 1), (2, 2)]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding<const D: usize> {
    /// A (before, after) pair for each axis.
    Explicit([(usize, usize); D]),
    /// As much as gives `ceil(input / stride)` outputs, or `input · stride` for a transposed
    /// convolution. An odd total has its extra element after.
    Same,
}

impl<const D: usize> From<usize> for Padding<D> {
    fn from(both: usize) -> Self {
        Self::from((both, both))
    }
}

impl<const D: usize> From<(usize, usize)> for Padding<D> {
    fn from(pair: (usize, usize)) -> Self {
        Self::Explicit([pair; D])
    }
}

impl<const D: usize> From<[usize; D]> for Padding<D> {
    fn from(both: [usize; D]) -> Self {
        Self::Explicit(both.map(|both| (both, both)))
    }
}

impl<const D: usize> From<[(usize, usize); D]> for Padding<D> {
    fn from(pairs: [(usize, usize); D]) -> Self {
        Self::Explicit(pairs)
    }
}
