//! Giving a thread's memory back when the thread ends.
//!
//! CubeCL gives each thread a stream with a pool of its own, and never drops it. Its only way to empty
//! one frees the unused memory of every stream, which the other threads then allocate again.

use std::{
    cell::RefCell,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{LazyLock, Mutex, PoisonError},
    thread,
};

use cubecl::{MemoryScope, prelude::Client};
use cubecl_environment::stream::StreamId;

use crate::{Error, Result};

/// A client of each device that a thread has used.
struct UsedDevices(RefCell<Vec<Client>>);

thread_local!(static USED: UsedDevices = const { UsedDevices(RefCell::new(Vec::new())) });

/// The streams that may be capturing a graph, which needs all the memory that its warm-up left.
static CAPTURES: Mutex<Vec<(Client, StreamId)>> = Mutex::new(Vec::new());

/// Has the calling thread free the device's unused memory when it ends. It is cheap to repeat.
pub fn release_memory_with_thread(client: &Client) {
    let is_same = |other: &Client| other.service_id() == client.service_id();
    // A call from another thread-local's destructor may find this one gone.
    let _ = USED.try_with(|UsedDevices(clients)| {
        if !clients.borrow().iter().any(is_same) && !ends_with_the_process() {
            clients.borrow_mut().push(client.clone());
        }
    });
    if client.is_capturing() {
        let (mut captures, stream) =
            (CAPTURES.lock().unwrap_or_else(PoisonError::into_inner), StreamId::current());
        captures.retain(|(other, id)| !is_same(other) || *id != stream);
        captures.push((client.clone(), stream));
    }
}

/// Starts a read through a staging buffer. Nothing frees those, so all threads that can end use one stream's.
pub fn with_shared_staging<T>(client: &Client, read: impl FnOnce() -> T) -> Result<T> {
    static READER: LazyLock<StreamId> = LazyLock::new(StreamId::allocate);
    if ends_with_the_process() {
        return Ok(read());
    }
    // The device has one queue, so the read then comes after this thread's work.
    client.flush().map_err(Error::device)?;
    Ok(READER.executes(read))
}

/// Such a thread need free nothing, and an exit should not wait for a device.
fn ends_with_the_process() -> bool {
    thread::current().name() == Some("main")
}

impl Drop for UsedDevices {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(release_unused_memory);
    }
}

/// Whatever cannot be freed now goes when the next thread ends.
pub fn release_unused_memory(client: &Client) {
    // A runtime that has died panics, and here that would end the process.
    let _ = catch_unwind(AssertUnwindSafe(|| {
        let mut captures = CAPTURES.lock().unwrap_or_else(PoisonError::into_inner);
        captures.retain(|(client, stream)| stream.executes(|| client.is_capturing()));
        if captures.iter().any(|(other, _)| other.service_id() == client.service_id()) {
            return Ok(());
        }
        // The launches that any thread has left in its queue still hold their buffers.
        for report in client.memory_report(MemoryScope::Device).streams {
            report.stream.executes(|| client.flush())?;
        }
        client.memory_cleanup()
    }));
}
