//! From a caller's tensors to launches: each call is checked and planned whole before it runs.

/// Launches a kernel in the shape of a [`Dispatch`](crate::internal::Dispatch), with no bounds checks.
macro_rules! launch {
    ($kernel:ident, $client:expr, $dispatch:expr; $($argument:expr),+ $(,)?) => {
        $kernel::launch_unchecked($client, $dispatch.count(), $dispatch.dim(), $dispatch.address, $($argument),+)
    };
}

mod bias;
mod convolution;
mod gather;
mod gather_launch;
mod packed;
mod reduction;
mod tuning;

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
    type Kernel: Sync;

    /// The variants for the heuristic to try, best first.
    fn preference(&self, device: &DeviceProperties, policy: &Policy) -> Vec<Variant>;

    fn kernel(
        &self,
        device: &DeviceProperties,
        policy: &Policy,
        variant: Variant,
    ) -> Result<Self::Kernel>;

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
    kernel: J::Kernel,
    result: Output<'a>,
}

impl<'a, J: Job> Call<'a, J> {
    fn new(client: &'a Client, policy: Policy, job: J, result: Output<'a>) -> Result<Self> {
        let device = client.properties();
        let preference = job.preference(device, &policy);
        let kernel = choose(&policy, &preference, |variant| job.kernel(device, &policy, variant))?;
        Ok(Self { client, policy, job, kernel, result })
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
        let result = self.result.into_tensor(self.client);
        let launch = |kernel: &J::Kernel| self.job.launch(self.client, kernel, &result);
        match candidates {
            Some(candidates) => candidates.launch_fastest(launch),
            None => launch(&self.kernel),
        }
        result
    }

    fn candidates(&self) -> Option<tuning::Candidates<'a, J::Kernel>> {
        let tunes = self.policy.strategy == Strategy::Autotune && !self.policy.deterministic;
        let key = tunes.then(|| self.job.tuning_key())??;
        let kernel =
            |variant| self.job.kernel(self.client.properties(), &self.policy, variant).ok();
        tuning::Candidates::new(self.client, key, kernel)
    }
}
