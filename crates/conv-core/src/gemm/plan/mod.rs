//! Choosing a kernel: pure functions from problem, device properties and policy to a plan.

pub mod bias;
pub mod gather;
pub mod preference;
pub mod reduction;
pub mod routes;
pub mod shapes;

use crate::Variant;

/// The kernels that both convolutions have.
pub const VARIANTS: &[Variant] = &[
    Variant::Scalar,
    Variant::Registers,
    Variant::Depthwise,
    Variant::FmaSmall,
    Variant::FmaNarrow,
    Variant::FmaLarge,
    Variant::FmaHalo,
    Variant::CmmaSmall,
    Variant::CmmaNarrow,
    Variant::CmmaLarge,
    Variant::CmmaHalo,
    Variant::MmaSmall,
    Variant::MmaNarrow,
    Variant::MmaLarge,
    Variant::MmaHalo,
    Variant::Wgmma,
];
