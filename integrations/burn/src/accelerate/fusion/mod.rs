//! Taking operations from Burn's streams, and running them.
//!
//! A *fuser* says how many of a stream's next operations to take. They become a *segment*, which Burn
//! keeps and runs again whenever operations of the same form come. A segment is a list of steps, each
//! a *claim* for an op crate's kernel, a *basic* operation on lazy tensors, or one of Burn's kernels.

mod basic;
mod claim;
mod claim_fuser;
#[cfg(feature = "im2col")]
mod columns;
mod conv;
#[cfg(feature = "conv")]
mod deform;
mod epilogue;
mod graphs;
mod layer;
mod ledger;
mod matmul;
mod names;
mod pacing;
mod patterns;
#[cfg(feature = "pool")]
mod pool;
mod program_fuser;
#[cfg(feature = "grid-sample")]
mod sample;
mod search;
mod segment;
mod stage;
mod steps;
mod threads;
mod weights;

use std::sync::{Arc, OnceLock};

use burn_cubecl::{
    CubeDevice,
    fusion::{self, CubeFuser, OptimizationProvider},
};
use burn_fusion::observer::{FusionObservation, FusionObserver};
use conv_core::{
    Policy,
    internal::{Device, DeviceKind},
};

use self::{claim_fuser::ClaimFuser, program_fuser::ProgramFuser, segment::Segment};
use super::AccelerateError;

/// The caller's policy, if there is one.
static POLICY: OnceLock<Policy> = OnceLock::new();

pub fn register(policy: Option<Policy>) -> Result<(), AccelerateError> {
    let registered = fusion::register(Claims).and_then(|()| fusion::register(Programs));
    registered.map_err(|_| AccelerateError::TooLate)?;
    policy.map(|policy| POLICY.set(policy));
    // It would keep pools and resizes for Burn's kernels, to give them a layout that ours do not need.
    if cfg!(any(feature = "pool", feature = "grid-sample")) {
        fusion::remove("NHWCRelayout").map_err(|_| AccelerateError::TooLate)?;
    }
    observe_for_ever(ledger::Ledger);
    observe_for_ever(pacing::Pacing);
    observe_for_ever(program_fuser::Backlog);
    observe_for_ever(weights::Lifetimes);
    Ok(())
}

fn observe_for_ever(observer: impl FusionObserver + 'static) {
    std::mem::forget(FusionObservation::new(Arc::new(observer)));
}

fn is_processor(device: &CubeDevice) -> bool {
    Device::of(&device.client()).kind == DeviceKind::Processor
}

struct Claims;

impl OptimizationProvider for Claims {
    type Operation = Segment;

    fn fuser(&self, device: &CubeDevice) -> CubeFuser {
        search::use_one_block();
        pacing::watch(device.client());
        weights::watch(device);
        CubeFuser::new(ClaimFuser::new(device))
    }
}

struct Programs;

impl OptimizationProvider for Programs {
    type Operation = Segment;

    fn name(&self) -> &str {
        "CubeConv programs"
    }

    fn fuser(&self, device: &CubeDevice) -> CubeFuser {
        CubeFuser::new(ProgramFuser::new(device))
    }
}
