//! Running the operations that the fuser took, with Burn's kernels for whatever ours refuse.

use burn_cubecl::{
    CubeDevice,
    fusion::{CubeFusionHandle, FallbackOperation, FusedOperation},
};
use burn_fusion::stream::Context;
use burn_ir::OperationIr;

use super::{Claim, epilogue::Epilogue, ledger, stage::Stage};

/// Burn keeps it, and runs it again for later operations of the same form with other tensors.
pub struct Segment {
    device: CubeDevice,
    operations: Vec<OperationIr>,
    claim: Option<(Claim, Epilogue)>,
}

impl Segment {
    pub fn new(device: &CubeDevice, operations: Vec<OperationIr>) -> Self {
        let claim = Claim::of(&operations).map(|claim| {
            let (epilogue, _) = Epilogue::find(&claim, &operations);
            (claim, epilogue)
        });
        Self { device: device.clone(), operations, claim }
    }

    /// Gives the number of operations, from the first, that need no more running.
    fn attempt(
        &self,
        context: &mut Context<CubeFusionHandle>,
        claim: &Claim,
        epilogue: &Epilogue,
    ) -> usize {
        let mut launch = |epilogue: &Epilogue| {
            (claim.launch)(&mut Stage::new(context, &self.operations[0])?, epilogue)
                .map(|()| (claim.length + epilogue.length, epilogue.terms()))
        };
        let outcome = launch(epilogue).or_else(|error| {
            if epilogue.length == 0 { Err(error) } else { launch(&Epilogue::default()) }
        });
        let done = outcome.as_ref().map_or(0, |&(done, _)| done);
        ledger::enter(outcome.map(|(_, terms)| terms));
        done
    }
}

impl FusedOperation for Segment {
    const NAME: &'static str = "CubeConv";
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        self.operations.len()
    }

    fn run(
        &mut self,
        context: &mut Context<CubeFusionHandle>,
        fallback: &dyn Fn(usize) -> Box<dyn FallbackOperation>,
    ) {
        let views = self.claim.as_ref().map_or(&[][..], |(_, epilogue)| &epilogue.views);
        views.iter().for_each(|&index| fallback(index).run(context));
        let done = self
            .claim
            .as_ref()
            .map_or(0, |(claim, epilogue)| self.attempt(context, claim, epilogue));
        for index in (done..self.operations.len()).filter(|index| !views.contains(index)) {
            fallback(index).run(context);
        }
        #[cfg(any(feature = "conv", feature = "conv-transpose"))]
        super::weights::sweep(&self.device, &context.handles);
    }

    fn to_state(&self) -> Self::State {
        self.operations.clone()
    }

    fn from_state(device: &CubeDevice, operations: Self::State) -> Self {
        Self::new(device, operations)
    }
}
