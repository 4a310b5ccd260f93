//! The names of the kernels that a policy can force and a plan reports.

use std::{fmt, str::FromStr};

use crate::Error;

macro_rules! variants {
    ($($(#[$doc:meta])+ $variant:ident = $name:literal,)+) => {
        /// A kernel. Each op crate lists its own in `VARIANTS`.
        ///
        /// A variant names a way of working. Its tile sizes are tuning, and may change in any release.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Variant {
            $($(#[$doc])+ $variant,)+
        }

        impl Variant {
            const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name that `Display` writes and `FromStr` reads, such as `cmma-large`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

variants! {
    /// One element an access and one output at a time. It runs on any layout and device.
    Scalar = "scalar",
    /// Vector accesses along channels, for channels-last tensors.
    VectorChannels = "vector-channels",
    /// Vector accesses along the last spatial axis, for channels-first tensors.
    VectorWidth = "vector-width",
    /// Vector stores along a row of columns in which neighbours come from different taps.
    VectorTaps = "vector-taps",
    /// A pool compiled for one small window, in which a unit's outputs share their loads.
    Unrolled = "unrolled",
    /// A pool in which many units, and if need be many cubes, share each large window.
    Cooperative = "cooperative",
    /// Partial sums that are then added in a fixed order: the one kernel of a bias gradient.
    Sum = "sum",
    /// A GEMM tiled in registers alone, for software adapters and layers with few channels.
    Registers = "registers",
    /// A GEMM through shared memory with fused multiply-adds, in small square tiles.
    FmaSmall = "fma-small",
    /// As [`Self::FmaSmall`], in tiles for few output channels.
    FmaNarrow = "fma-narrow",
    /// As [`Self::FmaSmall`], in tiles for layers that fill the device.
    FmaLarge = "fma-large",
    /// As [`Self::FmaNarrow`], loading a block of the input with its halo once for all taps.
    FmaHalo = "fma-halo",
    /// A GEMM through shared memory with matrix instructions, in small square tiles.
    CmmaSmall = "cmma-small",
    /// As [`Self::CmmaSmall`], in tiles for few output channels.
    CmmaNarrow = "cmma-narrow",
    /// As [`Self::CmmaSmall`], in tiles for layers that fill the device.
    CmmaLarge = "cmma-large",
    /// As [`Self::CmmaNarrow`], loading a block of the input with its halo once for all taps.
    CmmaHalo = "cmma-halo",
    /// A GEMM through swizzled shared memory with NVIDIA's `mma.sync`, in small square tiles.
    MmaSmall = "mma-small",
    /// As [`Self::MmaSmall`], in tiles for few output channels.
    MmaNarrow = "mma-narrow",
    /// As [`Self::MmaSmall`], in tiles for layers that fill the device.
    MmaLarge = "mma-large",
    /// As [`Self::MmaNarrow`], loading a block of the input with its halo once for all taps.
    MmaHalo = "mma-halo",
    /// A GEMM with Hopper's `wgmma`, fed by TMA, for wide layers in 16 bits or TF32.
    Wgmma = "wgmma",
    /// A strip of outputs for a few groups in each unit, for groups of very few channels.
    Depthwise = "depthwise",
    /// A GEMM for the processor, whose threads keep their tiles in vector registers.
    Processor = "processor",
    /// Winograd's algorithm on the processor, which takes fewer products for kernels of stride 1.
    Winograd = "winograd",
}

impl Variant {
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
