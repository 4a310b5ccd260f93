//! Freeing the memory of threads that have ended.
//!
//! CubeCL keeps a pool for each thread. Nothing of ours runs on a program's own threads, so their end
//! cannot be seen. A program whose threads end also starts new ones, and a new one can be seen.

use std::cell::Cell;

use burn_fusion::stream::StreamId;
use conv_core::{cubecl::prelude::Client, internal::release_unused_memory};

thread_local! {
    /// Each device's blocks run on a thread of their own, and streams are numbered as they are made.
    static NEWEST: Cell<Option<u64>> = Cell::default();
}

pub fn release_memory_for_new_thread(client: &Client) {
    let (stream, newest) = (StreamId::current().value, NEWEST.get());
    NEWEST.set(newest.max(Some(stream)));
    if newest.is_some_and(|newest| stream > newest) {
        release_unused_memory(client);
    }
}
