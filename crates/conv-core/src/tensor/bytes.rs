//! Moving bytes between the host and a device that may be nearly full.
//!
//! wgpu passes each transfer through a staging buffer of its whole size. If that does not fit, a
//! write loses the device for good and a read panics. So a large transfer goes in pieces there.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use cubecl::{bytes::Bytes, future::block_on, prelude::Client, server::Handle};

use super::lent;
use crate::{
    Error, Result,
    internal::{
        Device, DeviceKind, expect_allocated, release_memory_with_thread, with_shared_staging,
    },
};

const STAGED_BYTES: usize = 4 << 20;

pub fn write(client: &Client, bytes: &[u8]) -> Result<Handle> {
    release_memory_with_thread(client);
    let handle = client.empty(bytes.len());
    expect_allocated(client, &handle)?;
    if Device::of(client).kind == DeviceKind::Processor {
        return lent::write(client, &handle, bytes).map(|()| handle);
    }
    for range in pieces(client, bytes.len()) {
        // A staging buffer is free again once its copy has run.
        if range.start > 0 {
            block_on(client.sync()).map_err(Error::device)?;
        }
        let mut copy = room_for(range.len())?;
        copy.extend_from_slice(&bytes[range.clone()]);
        client.write(&piece(&handle, &range), Bytes::from_bytes_vec(copy));
    }
    Ok(handle)
}

/// Reads a buffer's first `length` bytes piece after piece, and passes those that are `wanted` to `take`.
pub async fn read(
    client: &Client,
    handle: &Handle,
    wanted: Range<usize>,
    length: usize,
    mut take: impl FnMut(&[u8]),
) -> Result<()> {
    release_memory_with_thread(client);
    for range in pieces(client, length) {
        let start = AssertUnwindSafe(|| client.read_async(vec![piece(handle, &range)]));
        let start = || catch_unwind(start).map_err(|_| Error::OutOfMemory { bytes: range.len() });
        let reading = if stages(client) { with_shared_staging(client, start)? } else { start() }?;
        let bytes = reading.await.map_err(Error::device)?.remove(0);
        let [first, end] =
            [wanted.start, wanted.end].map(|at| at.clamp(range.start, range.end) - range.start);
        take(&bytes[first..end]);
    }
    Ok(())
}

/// An empty vector that holds so many values without growing.
pub fn room_for<T>(count: usize) -> Result<Vec<T>> {
    let (mut values, bytes) = (Vec::new(), count.saturating_mul(size_of::<T>()));
    values.try_reserve_exact(count).map_err(|_| Error::OutOfMemory { bytes })?;
    Ok(values)
}

/// A browser stages transfers in the host's memory, and could not wait between pieces.
fn stages(client: &Client) -> bool {
    client.name().starts_with("wgpu") && !cfg!(target_family = "wasm")
}

fn pieces(client: &Client, length: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let step = if stages(client) { STAGED_BYTES } else { length.max(1) };
    (0..length).step_by(step).map(move |start| start..length.min(start + step))
}

fn piece(handle: &Handle, range: &Range<usize>) -> Handle {
    let after = handle.size_in_used() - range.end as u64;
    handle.clone().offset_start(range.start as u64).offset_end(after)
}
