//! The arguments of grid sampling.

/// What a sample outside the input reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PaddingMode {
    /// Zero.
    #[default]
    Zeros,
    /// The nearest edge pixel.
    Border,
    /// The input mirrored at -1 and 1, as often as it takes.
    Reflection,
}

/// How normalised coordinates map to pixels, inside the input and beyond it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct SampleArgs {
    padding_mode: PaddingMode,
    align_corners: bool,
}

impl SampleArgs {
    /// Zeros outside the input, whose outer edges lie at -1 and 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what lies outside the input. The default is zeros.
    pub fn padding_mode(self, padding_mode: PaddingMode) -> Self {
        Self { padding_mode, ..self }
    }

    /// Puts -1 and 1 on the corner pixels' centres, not their outer edges.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }

    #[doc(hidden)]
    pub fn parts(&self) -> (PaddingMode, bool) {
        (self.padding_mode, self.align_corners)
    }
}
