//! Choosing a kernel: pure functions from problem, device properties and policy to a plan.

mod bias;
mod gather;
mod preference;
mod reduction;
mod routes;
mod shapes;

pub use self::{
    bias::BiasPlan,
    gather::{GatherKernel, GatherPlan},
    preference::{gather_preference, reduction_preference},
    reduction::{ReductionKernel, ReductionPlan},
    routes::Routes,
    shapes::width_across_groups,
};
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
