//! What a convolution's padding holds.

use std::fmt;

use crate::{Error, Result};

/// What a convolution reads in its padding. The examples pad `a b c` by two on each side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// `0 0 a b c 0 0`
    #[default]
    Zeros,
    /// `c b a b c b a`. The padding must be shorter than the axis.
    Reflect,
    /// `a a a b c c c`
    Replicate,
    /// `b c a b c a b`. The padding may be as long as the axis.
    Circular,
}

impl fmt::Display for PadMode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A [`PadMode`] for each of `D` spatial axes. It converts from one mode and from an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PadModes<const D: usize>(pub(super) [PadMode; D]);

impl<const D: usize> From<PadMode> for PadModes<D> {
    fn from(mode: PadMode) -> Self {
        Self([mode; D])
    }
}

impl<const D: usize> From<[PadMode; D]> for PadModes<D> {
    fn from(modes: [PadMode; D]) -> Self {
        Self(modes)
    }
}

/// The padding of one axis that windows reach and that holds the input's own values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct Border {
    pub mode: PadMode,
    pub before: usize,
    pub after: usize,
}

impl PadMode {
    /// Checks the longer side of the padding of input axis `axis`, which is `extent` long.
    pub(super) fn expect_serves(self, axis: usize, extent: usize, found: usize) -> Result<()> {
        let most = match self {
            Self::Reflect => extent - 1,
            Self::Circular => extent,
            Self::Zeros | Self::Replicate => usize::MAX,
        };
        if found <= most {
            Ok(())
        } else {
            Err(Error::PaddingForMode { axis, mode: self, most, found })
        }
    }
}
