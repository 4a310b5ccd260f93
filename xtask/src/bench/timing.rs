//! Timing one pass of one of our operations.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use conv_core::{Plan, tensor::TensorHandle};
use cubecl::prelude::Client;
use testkit::bench::time_calls;

use super::{operands::Operands, steady::steady_micros};
use crate::bench::Pass;
use xtask_portable::operation::Operation;

pub struct Subject<'a> {
    pub client: &'a Client,
    pub operation: Box<dyn Operation>,
    pub pass: Pass,
    /// Calls take these in turn. The first set's results are the ones that are compared.
    pub sets: &'a [Operands],
}

/// A graph of small calls has enough of them that the gap between two replays counts for little.
const GRAPH_MICROS: f64 = 1000.0;
const MOST_GRAPH_CALLS: usize = 16;

impl Subject<'_> {
    /// One for each call of the pass.
    pub fn plans(&self) -> Result<Vec<Plan>> {
        let (Self { client, operation, .. }, operands) = (self, &self.sets[0]);
        match self.pass {
            Pass::Forward => Ok(vec![operation.plan_forward(client, &operands.tensors)?]),
            Pass::Backward => operation.plan_backward(client, &operands.tensors),
        }
    }

    /// Of calls that write the operands' own results.
    pub fn time(&self, count: u32) -> Result<Duration> {
        let turn = Cell::new(0);
        let call = || self.call(&self.sets[turn.replace(turn.get() + 1) % self.sets.len()]);
        time(self.client, &self.sets[0].written()?, count, call)
    }

    /// Of calls that each allocate their results, as a peer's do.
    fn time_allocating(&self, count: u32) -> Result<Duration> {
        let start = Instant::now();
        // A peer on the processor finishes each call before it makes the next.
        let waits = testkit::is_processor(self.client);
        for call in 1..=count {
            let operands = self.sets[call as usize % self.sets.len()].with_new_results(self.client);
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

    /// The time of a call that is replayed from a graph, which leaves out the host's work.
    pub fn device_micros(&self, wall_micros: f64) -> Result<f64> {
        let least = ((GRAPH_MICROS / wall_micros) as usize).clamp(1, MOST_GRAPH_CALLS);
        let (client, calls) = (self.client, least.next_multiple_of(self.sets.len()));
        let call_all = || self.sets.iter().cycle().take(calls).try_for_each(|set| self.call(set));
        client.graph_prepare()?;
        call_all()?;
        client.start_capture()?;
        let recorded = call_all();
        let graph = client.stop_capture()?;
        recorded?;
        // SAFETY: the operands outlive the graph, and nothing else uses them meanwhile.
        let replay = || Ok(unsafe { graph.replay() }?);
        let results = self.sets[0].written()?;
        let micros = steady_micros(100, |count| time(client, &results, count, replay))?;
        drop(graph);
        client.memory_cleanup()?;
        Ok(micros / calls as f64)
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
