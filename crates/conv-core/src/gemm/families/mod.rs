//! The kernel families. Each folder holds one algorithm's plan, weight format, launches and kernels.

mod depthwise;
pub mod hopper;
pub mod processor;
mod registers;
mod scalar;
pub mod tiled;

use std::{fmt::Debug, panic::RefUnwindSafe, sync::Arc};

use crate::{
    Result, Variant,
    gemm::{problem::Problem, routes::Routes},
    internal::{Device, Layout, Schedule},
};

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
    Variant::Processor,
    Variant::Winograd,
];

/// The tiled family has many variants, and refuses those that are not its own.
pub fn family_of(variant: Variant) -> &'static dyn Family {
    match variant {
        Variant::Scalar => &scalar::Scalar,
        Variant::Registers => &registers::Registers,
        Variant::Depthwise => &depthwise::Depthwise,
        Variant::Wgmma => &hopper::Hopper,
        Variant::Processor => &processor::Processor,
        Variant::Winograd => &processor::winograd::Winograd,
        _ => &tiled::TiledGemm,
    }
}

/// An algorithm. Each method plans the schedule's variant, or says why that cannot run.
pub trait Family {
    /// Whether it could win on this device, so that the tuner should try it.
    fn is_worth_tuning(&self, _device: &Device) -> bool {
        true
    }

    /// The form of the weight that suits a gather.
    fn format(
        &self,
        schedule: &Schedule,
        problem: &Problem,
        routes: Routes,
    ) -> Result<Arc<dyn Format>>;

    /// Schedules an fprop or a dgrad, whose weight is as the caller has it.
    fn gather(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        self.pack_and_gather(schedule, problem)
    }

    fn pack_and_gather(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()> {
        let format = self.format(schedule, problem, Routes::unpacked(schedule.device, problem))?;
        let is_empty = problem.batch() == 0;
        let packed = if is_empty { problem.weight } else { format.pack(schedule, problem)? };
        let mut axes = format.merged().into_iter().zip(problem.kernel());
        let has_zero_taps = axes.any(|(phases, kernel)| !kernel.is_multiple_of(phases));
        let gather =
            |schedule: &mut Schedule, problem: &Problem| format.gather(schedule, problem, packed);
        if has_zero_taps && problem.accumulator_type().is_float() && !is_empty {
            scalar::summing_nans_again(schedule, problem, gather)
        } else {
            gather(schedule, problem)
        }
    }

    /// Schedules a wgrad: `problem` is a plain convolution, whose weight is to be written.
    fn reduction(&self, schedule: &mut Schedule, problem: &Problem) -> Result<()>;
}

/// A packed form of a weight. It fixes only what the weight's bytes depend on, and leaves the rest
/// of a plan to each input.
pub trait Format: Debug + Send + Sync + RefUnwindSafe {
    /// The phases of each axis that a tile multiplies by the same taps.
    fn merged(&self) -> [usize; 3] {
        [1; 3]
    }

    /// Schedules the packing of the problem's weight into workspace.
    fn pack(&self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout>;

    fn gather(&self, schedule: &mut Schedule, problem: &Problem, packed: Layout) -> Result<()>;
}
