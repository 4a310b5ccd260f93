//! Handing a chain of calls the buffers that its earlier calls have finished with.
//!
//! CubeCL's pool searches all its slices for each allocation, and keeps a buffer until the launches
//! on it have run. A buffer that is reused at once costs nothing to find, and is still in the cache.

use std::{cell::RefCell, collections::VecDeque};

use cubecl::{prelude::Client, server::Handle};

/// How many buffers are watched, and how large. These bound the memory that is withheld from the pool.
const MOST_BUFFERS: usize = 32;
const MOST_BYTES: usize = 4 << 20;

thread_local! {
    /// From the most recently used.
    static WATCHED: RefCell<Option<VecDeque<Handle>>> = const { RefCell::new(None) };
}

/// While one lives, this thread's calls recycle their buffers. They must all use one client and one stream.
pub struct Recycling(());

impl Recycling {
    pub fn begin() -> Self {
        WATCHED.set(Some(VecDeque::with_capacity(MOST_BUFFERS)));
        Self(())
    }
}

impl Drop for Recycling {
    fn drop(&mut self) {
        WATCHED.set(None);
    }
}

pub fn allocate(client: &Client, bytes: usize) -> Handle {
    let recycle = |watched: &mut VecDeque<Handle>| {
        let is_free = |handle: &Handle| handle.size_in_used() == bytes as u64 && handle.can_mut();
        let free = watched.iter().position(is_free).and_then(|index| watched.remove(index));
        watched.truncate(MOST_BUFFERS - 1);
        watched.push_front(free.unwrap_or_else(|| client.empty(bytes)));
        watched[0].clone()
    };
    // A call from another thread-local's destructor may find this one gone.
    let recycled = WATCHED.try_with(|watched| {
        watched.borrow_mut().as_mut().filter(|_| bytes <= MOST_BYTES).map(recycle)
    });
    recycled.ok().flatten().unwrap_or_else(|| client.empty(bytes))
}
