//! Handing launches to the `cpu` runtime before its queue is full.
//!
//! A thread that finds CubeCL's queue full spins, on a core that one of the pinned workers needs, and
//! both then wait for the scheduler's next tick. A thread that waits for an answer sleeps instead.

use std::cell::Cell;

use cubecl::prelude::Client;

use super::{Device, DeviceKind};

/// The queue is two buffers of 32 tasks, and the first is handed over as soon as it is full.
const MOST_TASKS: usize = 60;

thread_local!(static QUEUED: Cell<usize> = const { Cell::new(0) });

/// Makes room for so many allocations and launches. It may wait for the queue, and never for a kernel.
pub fn reserve_queue(client: &Client, tasks: usize) {
    if Device::of(client).kind != DeviceKind::Processor {
        return;
    }
    if QUEUED.get() + tasks > MOST_TASKS {
        // If the runtime has died, reading any result says so.
        let _ = client.exclusive(|| ());
        QUEUED.set(0);
    }
    QUEUED.set(QUEUED.get() + tasks);
}
