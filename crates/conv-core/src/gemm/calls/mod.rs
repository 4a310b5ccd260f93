//! From a caller's tensors to launches: each call is checked and planned whole before it runs.

mod bias;
mod convolution;
mod gather;
mod gather_launch;
mod memo;
mod packed;
mod reduction;
mod tuning;

use std::rc::Rc;

use cubecl::prelude::{Client, DeviceProperties};

pub use self::{
    convolution::{Convolution, Inputs, Target},
    gather::plan_gather,
    packed::{PackedWeight, Weight},
};
use crate::{
    Plan, Policy, Result, Strategy, Variant,
    internal::{Output, choose},
    tensor::TensorHandle,
};

/// Checked operands, and the kernels that could compute one result from them.
pub trait Job: Sync {
    type Kernel: Clone + Sync + 'static;

    /// The variants for the heuristic to try, best first.
    fn preference(&self, device: &DeviceProperties, policy: &Policy) -> Vec<Variant>;

    fn kernel(
        &self,
        device: &DeviceProperties,
        policy: &Policy,
        variant: Variant,
    ) -> Result<Self::Kernel>;

    /// What its plan is remembered by, or `None` if planning is cheaper than looking it up.
    fn subject(&self) -> Option<memo::Subject>;

    /// What tells this problem from others in the tuner's cache, or `None` if it has no choice to make.
    fn tuning_key(&self) -> Option<String>;

    fn describe(&self, kernel: &Self::Kernel) -> Plan;

    fn launch(&self, client: &Client, kernel: &Self::Kernel, result: &TensorHandle);
}

/// A job that is known to run.
pub struct Call<'a, J: Job> {
    client: &'a Client,
    policy: Policy,
    job: J,
    kernel: Rc<J::Kernel>,
    /// Where to remember the tuner's choice, while that is still to be made.
    untuned: Option<memo::Key>,
    result: Output<'a>,
}

impl<'a, J: Job> Call<'a, J> {
    fn new(client: &'a Client, policy: Policy, job: J, result: Output<'a>) -> Result<Self> {
        let key = job.subject().map(|subject| memo::Key::new(client, policy, subject));
        if let Some(kernel) = key.as_ref().and_then(memo::Key::recall) {
            return Ok(Self { client, policy, job, kernel, untuned: None, result });
        }
        let device = client.properties();
        let preference = job.preference(device, &policy);
        let kernel = choose(&policy, &preference, |variant| job.kernel(device, &policy, variant));
        let kernel = Rc::new(kernel?);
        let tunes = policy.strategy == Strategy::Autotune && !policy.deterministic;
        let untuned = match key {
            Some(key) if !tunes || job.tuning_key().is_none() => {
                key.remember(kernel.clone());
                None
            }
            key => key,
        };
        Ok(Self { client, policy, job, kernel, untuned, result })
    }

    /// Until the tuner has met the problem, this is the heuristic's plan.
    pub fn plan(&self) -> Plan {
        let candidates = self.candidates();
        let winner = candidates.as_ref().and_then(tuning::Candidates::winner);
        self.job.describe(winner.unwrap_or(&self.kernel))
    }

    /// Queues the launches and returns the tensor that they write.
    pub fn launch(self) -> TensorHandle {
        let candidates = self.candidates();
        let (client, job, result) = (self.client, &self.job, self.result.into_tensor(self.client));
        let launch = |kernel: &J::Kernel| job.launch(client, kernel, &result);
        match candidates.zip(self.untuned) {
            Some((candidates, key)) => {
                candidates.launch_fastest(launch);
                if let Some(winner) = candidates.winner() {
                    key.remember(Rc::new(winner.clone()));
                }
            }
            None => launch(&self.kernel),
        }
        result
    }

    fn candidates(&self) -> Option<tuning::Candidates<'a, J::Kernel>> {
        let key = self.untuned.as_ref().and_then(|_| self.job.tuning_key())?;
        let kernel =
            |variant| self.job.kernel(self.client.properties(), &self.policy, variant).ok();
        tuning::Candidates::new(self.client, key, kernel)
    }
}
