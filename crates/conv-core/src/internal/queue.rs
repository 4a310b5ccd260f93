//! Handing launches to the `cpu` runtime before its queue is full.
//!
//! A thread that finds CubeCL's queue full spins, on a core that one of the pinned workers needs, and
//! both then wait for the scheduler's next tick. A thread that waits for an answer sleeps instead.

use std::cell::Cell;

use cubecl::prelude::Client;

use super::{Device, DeviceKind, stretch::next_launch};

/// The queue is two buffers of 32 tasks, and the first is handed over as soon as it is full.
const MOST_TASKS: usize = 60;

thread_local! {
    static QUEUED: Cell<usize> = const { Cell::new(0) };
    /// The number that the last call's first launch got at the least.
    static LAST_CALL: Cell<u64> = const { Cell::new(0) };
}

/// Makes room for so many allocations and launches. It may wait for the queue, and never for a kernel.
pub fn reserve_queue(client: &Client, tasks: usize) {
    let device = Device::of(client);
    if device.kind != DeviceKind::Processor {
        return;
    }
    // If the last call has run, as it has after a sync, the queue holds nothing of this thread's.
    let last_call = LAST_CALL.replace(next_launch());
    if device.counters.first().is_some_and(|counter| counter.last_launch() >= last_call) {
        QUEUED.set(0);
    }
    if QUEUED.get() + tasks > MOST_TASKS {
        // If the runtime has died, reading any result says so.
        let _ = client.exclusive(|| ());
        QUEUED.set(0);
    }
    QUEUED.set(QUEUED.get() + tasks);
}
