//! The fuser that takes one claim with its epilogue, and leaves all else to Burn's fusers.

use burn_cubecl::{CubeDevice, fusion::CubeOptimization};
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser};
use burn_ir::OperationIr;

use super::{claim::Claim, epilogue::Search, segment::Segment};

/// Above what Burn's elementwise fuser gives the operations of an unfolding.
const CLAIM_SCORE: u64 = 10_000;
/// Below every real fusion of Burn's.
const PASSING_SCORE: u64 = 1;

#[derive(Clone)]
pub struct ClaimFuser {
    device: CubeDevice,
    /// Those that it saw while it was open, and how many of them it would run.
    operations: Vec<OperationIr>,
    length: usize,
    score: u64,
    is_closed: bool,
}

impl ClaimFuser {
    pub fn new(device: &CubeDevice) -> Self {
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

impl OperationFuser<CubeOptimization> for ClaimFuser {
    fn fuse(&mut self, operation: &OperationIr) {
        if self.is_closed {
            // Where nothing fuses, Burn runs the operation that ended its search unfused too.
            let alone = std::slice::from_ref(operation);
            if self.length == 0 && (Claim::may_begin_with(alone) || Claim::of(alone).is_some()) {
                self.pass_first();
            }
            return;
        }
        self.operations.push(operation.clone());
        let Some(claim) = Claim::of(&self.operations) else {
            self.is_closed = !Claim::may_begin_with(&self.operations);
            if self.is_closed && self.operations.len() > 1 {
                self.pass_first();
            }
            return;
        };
        let search = Search::new(&claim, &self.operations[claim.length..], false);
        (self.length, self.score, self.is_closed) =
            (claim.length + search.length, CLAIM_SCORE, !search.can_grow);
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
