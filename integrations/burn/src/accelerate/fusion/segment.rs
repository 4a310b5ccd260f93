//! Running the operations that a fuser took, with Burn's kernels for whatever ours refuse.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use burn_cubecl::{
    CubeDevice,
    fusion::{CubeFusionHandle, FallbackOperation, FusedOperation},
};
use burn_fusion::stream::Context;
use burn_ir::OperationIr;
use conv_core::{Result, internal::Recycling};
use cubecl::prelude::Client;

use super::{
    epilogue::Epilogue,
    is_processor, ledger, names,
    stage::Stage,
    steps::{Action, Step, Steps},
    threads, weights,
};

type Fallback<'a> = &'a dyn Fn(usize) -> Box<dyn FallbackOperation>;

/// Burn keeps it, and runs it again for later operations of the same form with other tensors.
pub struct Segment {
    device: CubeDevice,
    client: Client,
    is_processor: bool,
    operations: Vec<OperationIr>,
    steps: Steps,
}

/// Each claim's name, and how many things it fused or why it was refused.
type Outcomes = Vec<(&'static str, Result<usize>)>;

impl Segment {
    pub fn new(device: &CubeDevice, operations: Vec<OperationIr>) -> Self {
        let is_processor = is_processor(device);
        let steps = Steps::new(&operations, is_processor);
        Self { device: device.clone(), client: device.client(), is_processor, operations, steps }
    }

    fn run_steps(
        &self,
        context: &mut Context<CubeFusionHandle>,
        fallback: Fallback,
    ) -> Result<Outcomes> {
        let _recycling = self.is_processor.then(Recycling::begin);
        let mut stage = Stage::new(context, &self.device, &self.client, &self.steps.fates);
        let (mut outcomes, mut fused_steps) = (Vec::new(), 0);
        for step in &self.steps.list {
            match &step.action {
                _ if fused_steps > 0 => fused_steps -= 1,
                Action::Basic(basic) => match basic.operands(&mut stage) {
                    Ok(operands) => {
                        // A kernel writes a value on its way only if something still refers to that.
                        stage.release(&step.last_reads);
                        let result = basic.compute(&stage, operands)?;
                        stage.assign(&basic.result, result)?;
                    }
                    Err(_) => self.leave_to_burn(&mut stage, step, fallback)?,
                },
                Action::Claim(claim, epilogues) => {
                    stage.publish_all()?;
                    let mut attempt = |epilogue: &Epilogue| {
                        (claim.launch)(&mut stage, epilogue)
                            .map(|()| (epilogue.steps, epilogue.fused()))
                    };
                    let fused = epilogues.iter().rev().find_map(|epilogue| attempt(epilogue).ok());
                    let outcome = fused.map_or_else(|| attempt(&Epilogue::default()), Ok);
                    match outcome {
                        Ok((steps, _)) => fused_steps = steps,
                        Err(_) => self.leave_to_burn(&mut stage, step, fallback)?,
                    }
                    let name = names::of_claim(&self.operations[step.operations.start]);
                    outcomes.push((name, outcome.map(|(_, fused)| fused)));
                }
                Action::Burn => self.leave_to_burn(&mut stage, step, fallback)?,
            }
            stage.release(&step.last_reads);
            stage.release(&step.unread);
        }
        stage.publish_all().map(|()| outcomes)
    }

    fn leave_to_burn(&self, stage: &mut Stage, step: &Step, fallback: Fallback) -> Result<()> {
        for index in step.operations.clone() {
            for input in self.operations[index].inputs() {
                stage.lend(input, step.last_reads.contains(&input.id))?;
            }
            fallback(index).run(stage.context);
        }
        Ok(())
    }
}

/// Runs `work` on the thread that feeds the `cpu` runtime's workers. Its launches then pass through no queue.
fn on_runtime_thread<T: Send + 'static>(client: &Client, work: impl FnOnce() -> T) -> T {
    struct Lent<F>(F);
    // SAFETY: this thread sleeps until the work is done, and Burn's fallbacks use nothing that is tied to it.
    unsafe impl<F> Send for Lent<F> {}

    let work = Lent(work);
    let outcome = client.exclusive(move || {
        let whole = work;
        catch_unwind(AssertUnwindSafe(whole.0))
    });
    outcome.expect("the runtime's thread lives").unwrap_or_else(|panic| resume_unwind(panic))
}

impl FusedOperation for Segment {
    const NAME: &'static str = "CubeConv";
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        self.operations.len()
    }

    fn run(&mut self, context: &mut Context<CubeFusionHandle>, fallback: Fallback) {
        threads::release_memory_for_new_thread(&self.client);
        let mut run = || self.run_steps(context, fallback);
        let outcomes = if self.is_processor { on_runtime_thread(&self.client, run) } else { run() };
        // Burn hands a panic's message to whoever reads one of the segment's results.
        outcomes.unwrap_or_else(|error| panic!("{error}")).into_iter().for_each(ledger::enter);
        weights::sweep(&self.device, &context.handles, self.steps.list.len());
    }

    fn to_state(&self) -> Self::State {
        self.operations.clone()
    }

    fn from_state(device: &CubeDevice, operations: Self::State) -> Self {
        Self::new(device, operations)
    }
}
