//! The three variants of the kernels that stream through memory.

use super::{CHANNEL, Layout, WIDTH, not_offered, unavailable};
use crate::{Result, Variant};

/// The variants to try, best first, when `leading` is the tensor whose accesses matter most.
pub fn streaming_preference(leading: &Layout) -> &'static [Variant] {
    match leading.lane_axis() {
        CHANNEL => &[Variant::VectorChannels, Variant::VectorWidth, Variant::Scalar],
        _ => &[Variant::VectorWidth, Variant::VectorChannels, Variant::Scalar],
    }
}

/// How a streaming variant walks its tensors.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    pub variant: Variant,
    /// The axis along which a unit's run of elements lies.
    pub axis: usize,
    widest: usize,
}

impl Runs {
    pub fn new(variant: Variant, widest: usize) -> Result<Self> {
        match variant {
            Variant::Scalar => Ok(Self { variant, axis: CHANNEL, widest: 1 }),
            Variant::VectorChannels => Ok(Self { variant, axis: CHANNEL, widest }),
            Variant::VectorWidth => Ok(Self { variant, axis: WIDTH, widest }),
            _ => not_offered(variant),
        }
    }

    /// The elements in each access to this tensor: at most `run`, and at most 16 bytes.
    pub fn access_width(&self, layout: &Layout, run: usize) -> usize {
        layout.vector_width(self.axis, run.min(16 / layout.dtype.size()))
    }

    /// The widest access that this tensor allows.
    pub fn widest_access(&self, layout: &Layout) -> usize {
        self.access_width(layout, self.widest)
    }

    /// Refuses a vector variant that would be left with no vector.
    pub fn expect_vectors(&self, run: usize) -> Result<usize> {
        if run == 1 && self.variant != Variant::Scalar {
            return unavailable(
                self.variant,
                "no tensor is contiguous and aligned along that axis",
            );
        }
        Ok(run)
    }
}
