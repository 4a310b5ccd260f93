//! The arguments of grid sampling.

/// How a point between pixels gets its value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SampleMode {
    /// From the nearest pixel. A tie goes to the even one.
    Nearest,
    /// From two pixels on each axis: bilinear or trilinear.
    #[default]
    Linear,
    /// From four pixels on each axis, by cubic convolution with A = -0.75. Each is padded by itself.
    Cubic,
}

/// What a sample outside the input reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SamplePadding {
    /// Zero.
    #[default]
    Zeros,
    /// The nearest edge pixel.
    Border,
    /// The input mirrored at -1 and 1, as often as it takes.
    Reflection,
}

/// How a coordinate becomes a value, inside the input and beyond it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct SampleArgs {
    mode: SampleMode,
    padding_mode: SamplePadding,
    align_corners: bool,
}

impl SampleArgs {
    /// Linear, with zeros outside the input, whose outer edges lie at -1 and 1.
    pub fn new() -> Self {
        Self::default()
    }

    crate::getters!(
        get_mode = mode,
        get_padding_mode = padding_mode,
        get_align_corners = align_corners
    );

    /// Sets how a point between pixels gets its value. The default is linear.
    pub fn mode(self, mode: SampleMode) -> Self {
        Self { mode, ..self }
    }

    /// Sets what lies outside the input. The default is zeros.
    pub fn padding_mode(self, padding_mode: SamplePadding) -> Self {
        Self { padding_mode, ..self }
    }

    /// Puts -1 and 1 on the corner pixels' centres, not their outer edges.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }

    #[doc(hidden)]
    pub fn parts(&self) -> (SampleMode, SamplePadding, bool) {
        (self.mode, self.padding_mode, self.align_corners)
    }
}
