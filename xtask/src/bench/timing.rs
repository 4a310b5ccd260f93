//! Timing one pass of one of our operations.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use conv_core::{Plan, tensor::TensorHandle};
use cubecl::prelude::Client;
use testkit::bench::time_calls;

use super::{operands::Operands, steady::steady_micros};
use crate::operation::{Operation, Pass};

pub struct Subject<'a> {
    pub client: &'a Client,
    pub operation: Box<dyn Operation>,
    pub pass: Pass,
    pub operands: &'a Operands,
}

impl Subject<'_> {
    /// One for each call of the pass.
    pub fn plans(&self) -> Result<Vec<Plan>> {
        let Self { client, operation, operands, .. } = self;
        match self.pass {
            Pass::Forward => Ok(vec![operation.plan_forward(client, &operands.tensors)?]),
            Pass::Backward => operation.plan_backward(client, &operands.tensors),
        }
    }

    /// Of calls that write the operands' own results.
    pub fn time(&self, count: u32) -> Result<Duration> {
        time(self.client, &self.operands.written()?, count, || self.call(self.operands))
    }

    /// Of calls that each allocate their results, as a peer's do.
    fn time_allocating(&self, count: u32) -> Result<Duration> {
        let start = Instant::now();
        // A peer on the processor finishes each call before it makes the next.
        let waits = testkit::is_processor(self.client);
        for call in 1..=count {
            let operands = self.operands.with_new_results(self.client);
            if waits || call == count {
                time(self.client, &operands.written()?, 1, || self.call(&operands))?;
            } else {
                self.call(&operands)?;
            }
        }
        Ok(start.elapsed())
    }

    fn call(&self, operands: &Operands) -> Result<()> {
        match self.pass {
            Pass::Forward => self.operation.forward(self.client, &operands.tensors),
            Pass::Backward => self.operation.backward(self.client, &operands.tensors),
        }
    }

    pub fn steady_micros(&self, allocates: bool) -> Result<f64> {
        steady_micros(
            1000,
            |count| if allocates { self.time_allocating(count) } else { self.time(count) },
        )
    }

    /// A bound on our own work in a repeated call. `plan` does all that a call does before it hands
    /// its arguments to CubeCL, and words its result too.
    pub fn host_micros(&self) -> Result<f64> {
        let pass = steady_micros(1000, |count| {
            let start = Instant::now();
            (0..count).try_for_each(|_| self.plans().map(drop)).map(|()| start.elapsed())
        })?;
        Ok(pass / self.plans()?.len() as f64)
    }
}

/// The time of `count` calls that write `results`, until the device has finished them.
pub fn time(
    client: &Client,
    results: &[TensorHandle],
    count: u32,
    call: impl Fn() -> Result<()>,
) -> Result<Duration> {
    time_calls(client, results, count.into(), call).map_err(|failure| anyhow!(failure))
}
