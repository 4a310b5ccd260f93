//! The names of the kernels that a policy can force and a plan reports.

use std::{fmt, str::FromStr};

use crate::Error;

/// A kernel. Each op crate lists its own in `VARIANTS`.
///
/// A variant names a way of working. Its tile sizes are tuning, and may change in any release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Variant {
    /// One element an access and one output at a time. It runs on any layout and device.
    Scalar,
    /// Vector accesses along channels, for channels-last tensors.
    VectorChannels,
    /// Vector accesses along the last spatial axis, for channels-first tensors.
    VectorWidth,
    /// Vector stores along a row of columns in which neighbours come from different taps.
    VectorTaps,
    /// A pool compiled for one small window, in which a unit's outputs share their loads.
    Unrolled,
    /// A pool in which many units, and if need be many cubes, share each large window.
    Cooperative,
    /// A GEMM tiled in registers alone, for software adapters and layers with few channels.
    Registers,
    /// A GEMM through shared memory with fused multiply-adds, in small square tiles.
    FmaSmall,
    /// As [`Self::FmaSmall`], in tiles for few output channels.
    FmaNarrow,
    /// As [`Self::FmaSmall`], in tiles for layers that fill the device.
    FmaLarge,
    /// As [`Self::FmaNarrow`], loading a block of the input with its halo once for all taps.
    FmaHalo,
    /// A GEMM through shared memory with matrix instructions, in small square tiles.
    CmmaSmall,
    /// As [`Self::CmmaSmall`], in tiles for few output channels.
    CmmaNarrow,
    /// As [`Self::CmmaSmall`], in tiles for layers that fill the device.
    CmmaLarge,
    /// As [`Self::CmmaNarrow`], loading a block of the input with its halo once for all taps.
    CmmaHalo,
    /// A GEMM through swizzled shared memory with NVIDIA's `mma.sync`, in small square tiles.
    MmaSmall,
    /// As [`Self::MmaSmall`], in tiles for few output channels.
    MmaNarrow,
    /// As [`Self::MmaSmall`], in tiles for layers that fill the device.
    MmaLarge,
    /// As [`Self::MmaNarrow`], loading a block of the input with its halo once for all taps.
    MmaHalo,
    /// A GEMM with Hopper's `wgmma`, fed by TMA, for wide channels-last layers of 16-bit values.
    Wgmma,
    /// A strip of outputs for a few groups in each unit, for groups of very few channels.
    Depthwise,
    /// Partial sums that are then added in a fixed order: the one kernel of a bias gradient.
    Sum,
}

impl Variant {
    const ALL: &[Self] = &[
        Self::Scalar,
        Self::VectorChannels,
        Self::VectorWidth,
        Self::VectorTaps,
        Self::Unrolled,
        Self::Cooperative,
        Self::Registers,
        Self::FmaSmall,
        Self::FmaNarrow,
        Self::FmaLarge,
        Self::FmaHalo,
        Self::CmmaSmall,
        Self::CmmaNarrow,
        Self::CmmaLarge,
        Self::CmmaHalo,
        Self::MmaSmall,
        Self::MmaNarrow,
        Self::MmaLarge,
        Self::MmaHalo,
        Self::Wgmma,
        Self::Depthwise,
        Self::Sum,
    ];

    /// The name that `Display` writes and `FromStr` reads, such as `cmma-large`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::VectorChannels => "vector-channels",
            Self::VectorWidth => "vector-width",
            Self::VectorTaps => "vector-taps",
            Self::Unrolled => "unrolled",
            Self::Cooperative => "cooperative",
            Self::Registers => "registers",
            Self::FmaSmall => "fma-small",
            Self::FmaNarrow => "fma-narrow",
            Self::FmaLarge => "fma-large",
            Self::FmaHalo => "fma-halo",
            Self::CmmaSmall => "cmma-small",
            Self::CmmaNarrow => "cmma-narrow",
            Self::CmmaLarge => "cmma-large",
            Self::CmmaHalo => "cmma-halo",
            Self::MmaSmall => "mma-small",
            Self::MmaNarrow => "mma-narrow",
            Self::MmaLarge => "mma-large",
            Self::MmaHalo => "mma-halo",
            Self::Wgmma => "wgmma",
            Self::Depthwise => "depthwise",
            Self::Sum => "sum",
        }
    }

    /// Whether it loads a halo, which only a gather can.
    #[doc(hidden)]
    pub const fn loads_halo(self) -> bool {
        matches!(self, Self::FmaHalo | Self::CmmaHalo | Self::MmaHalo)
    }

    pub(crate) fn names() -> String {
        let names: Vec<_> = Self::ALL.iter().map(|variant| variant.name()).collect();
        names.join(", ")
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Variant {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let mut variants = Self::ALL.iter().copied();
        variants
            .find(|variant| variant.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::UnknownVariant { name: name.into() })
    }
}
