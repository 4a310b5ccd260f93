//! The three variants of the kernels that stream through memory.

use cubecl::prelude::ElemType;

use super::{CHANNEL, Device, DeviceKind, Layout, WIDTH, dividing_width, not_offered, unavailable};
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
    bytes: usize,
}

impl Runs {
    /// For a kernel whose leading tensor holds `dtype`.
    pub fn new(variant: Variant, device: &Device, dtype: ElemType) -> Result<Self> {
        let bytes = if device.kind == DeviceKind::Processor { usize::MAX } else { 16 };
        let (axis, widest) = match variant {
            Variant::Scalar => (CHANNEL, 1),
            Variant::VectorChannels => (CHANNEL, device.widest_run(dtype)),
            Variant::VectorWidth => (WIDTH, device.widest_run(dtype)),
            _ => return not_offered(variant),
        };
        Ok(Self { variant, axis, widest, bytes })
    }

    /// Vectors along the fastest axis of a tensor, as far as layouts allow them.
    pub fn along(device: &Device, leading: &Layout) -> Result<Self> {
        Self::new(streaming_preference(leading)[0], device, leading.dtype)
    }

    /// The run of channels that a unit takes, contiguous or not.
    pub fn of_channels(&self, channels: usize) -> usize {
        dividing_width(channels, self.widest)
    }

    /// The elements in each access to this tensor: at most `run`, and on a GPU at most 16 bytes.
    pub fn access_width(&self, layout: &Layout, run: usize) -> usize {
        layout.vector_width(self.axis, run.min(self.bytes / layout.dtype.size()))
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
