//! The fuser: which of a stream's next operations to claim, and how to run them.

#[cfg(feature = "im2col")]
mod columns;
#[cfg(any(feature = "conv", feature = "conv-transpose"))]
mod conv;
mod epilogue;
#[cfg(any(feature = "conv", feature = "conv-transpose"))]
mod graphs;
mod ledger;
mod names;
mod pacing;
#[cfg(feature = "pool")]
mod pool;
#[cfg(feature = "grid-sample")]
mod sample;
mod search;
mod segment;
mod stage;
#[cfg(any(feature = "conv", feature = "conv-transpose"))]
mod weights;

use std::sync::{Arc, OnceLock};

use burn_cubecl::{
    CubeDevice,
    fusion::{self, CubeFuser, CubeOptimization, OptimizationProvider},
};
use burn_fusion::{
    FuserProperties, FuserStatus, OperationFuser,
    observer::{FusionObservation, FusionObserver},
};
use burn_ir::{OperationIr, TensorIr};
use conv_core::{Policy, Result};

use self::{epilogue::Epilogue, segment::Segment, stage::Stage};
use super::AccelerateError;

/// The caller's policy, if there is one.
static POLICY: OnceLock<Policy> = OnceLock::new();

pub fn register(policy: Option<Policy>) -> Result<(), AccelerateError> {
    fusion::register(Provider).map_err(|_| AccelerateError::TooLate)?;
    policy.map(|policy| POLICY.set(policy));
    // It would keep pools and resizes for Burn's kernels, to give them a layout that ours do not need.
    if cfg!(any(feature = "pool", feature = "grid-sample")) {
        fusion::remove("NHWCRelayout").map_err(|_| AccelerateError::TooLate)?;
    }
    observe_for_ever(ledger::Ledger);
    observe_for_ever(pacing::Pacing);
    #[cfg(any(feature = "conv", feature = "conv-transpose"))]
    observe_for_ever(weights::Lifetimes);
    Ok(())
}

fn observe_for_ever(observer: impl FusionObserver + 'static) {
    std::mem::forget(FusionObservation::new(Arc::new(observer)));
}

type Launcher = Box<dyn Fn(&mut Stage, &Epilogue) -> Result<()> + Send>;

/// Our way to run one of Burn's functions.
pub struct Claim {
    launch: Launcher,
    /// The operations that it stands for.
    length: usize,
    /// For a convolution's forward pass, its output and how many tensors it can still add to that.
    fuses: Option<(TensorIr, usize)>,
}

impl Claim {
    /// Of one operation, with no epilogue.
    fn new(launch: impl Fn(&mut Stage) -> Result<()> + Send + 'static) -> Self {
        Self { launch: Box::new(move |stage, _| launch(stage)), length: 1, fuses: None }
    }

    /// Of the first of these operations, or of the first few.
    fn of(operations: &[OperationIr]) -> Option<Self> {
        type Family = fn(&[OperationIr]) -> Option<Claim>;
        let families: &[Family] = &[
            #[cfg(any(feature = "conv", feature = "conv-transpose"))]
            conv::claim,
            #[cfg(feature = "pool")]
            pool::claim,
            #[cfg(feature = "grid-sample")]
            sample::claim,
            #[cfg(feature = "im2col")]
            columns::claim,
        ];
        families.iter().find_map(|claim| claim(operations))
    }
}

/// Whether more operations could complete a claim of these.
fn may_become_a_claim(_operations: &[OperationIr]) -> bool {
    #[cfg(feature = "im2col")]
    return columns::begins(_operations);
    #[cfg(not(feature = "im2col"))]
    false
}

struct Provider;

impl OptimizationProvider for Provider {
    type Operation = Segment;

    fn fuser(&self, device: &CubeDevice) -> CubeFuser {
        search::use_one_block();
        pacing::watch(device.client());
        #[cfg(any(feature = "conv", feature = "conv-transpose"))]
        weights::watch(device);
        CubeFuser::new(Fuser::new(device))
    }
}

#[derive(Clone)]
struct Fuser {
    device: CubeDevice,
    /// Those that it saw while it was open, and how many of them it would run.
    operations: Vec<OperationIr>,
    length: usize,
    score: u64,
    is_closed: bool,
}

/// Above what Burn's elementwise fuser gives the operations of an unfolding.
const CLAIM_SCORE: u64 = 10_000;
/// Below every real fusion of Burn's.
const PASSING_SCORE: u64 = 1;

impl Fuser {
    fn new(device: &CubeDevice) -> Self {
        Self {
            device: device.clone(),
            operations: Vec::new(),
            length: 0,
            score: 0,
            is_closed: false,
        }
    }

    /// Takes the first operation only to run Burn's kernel for it.
    fn pass_first(&mut self) {
        (self.length, self.score) = (1, PASSING_SCORE);
    }
}

impl OperationFuser<CubeOptimization> for Fuser {
    fn fuse(&mut self, operation: &OperationIr) {
        if self.is_closed {
            // Where nothing fuses, Burn runs the operation that ended its search unfused too.
            let alone = std::slice::from_ref(operation);
            if self.length == 0 && (may_become_a_claim(alone) || Claim::of(alone).is_some()) {
                self.pass_first();
            }
            return;
        }
        self.operations.push(operation.clone());
        let Some(claim) = Claim::of(&self.operations) else {
            self.is_closed = !may_become_a_claim(&self.operations);
            if self.is_closed && self.operations.len() > 1 {
                self.pass_first();
            }
            return;
        };
        let (epilogue, can_grow) = Epilogue::find(&claim, &self.operations);
        (self.length, self.score, self.is_closed) =
            (claim.length + epilogue.length, CLAIM_SCORE, !can_grow);
    }

    fn finish(&mut self) -> CubeOptimization {
        CubeOptimization::new(Segment::new(&self.device, self.operations[..self.length].into()))
    }

    fn reset(&mut self) {
        *self = Self::new(&self.device);
    }

    fn status(&self) -> FuserStatus {
        if self.is_closed { FuserStatus::Closed } else { FuserStatus::Open }
    }

    fn properties(&self) -> FuserProperties {
        FuserProperties { score: self.score, ready: self.length > 0 }
    }

    fn len(&self) -> usize {
        self.length
    }

    fn clone_dyn(&self) -> Box<dyn OperationFuser<CubeOptimization>> {
        Box::new(self.clone())
    }
}
