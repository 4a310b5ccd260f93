//! Moving bytes between the host and a device that may be nearly full.
//!
//! wgpu passes each transfer through a staging buffer of its whole size. If that does not fit, a
//! write loses the device for good and a read panics. So a large transfer goes in pieces there.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use cubecl::{bytes::Bytes, future::block_on, prelude::Client, server::Handle};

use crate::{Error, Result, internal::expect_allocated};

const STAGED_BYTES: usize = 4 << 20;

pub fn write(client: &Client, bytes: &[u8]) -> Result<Handle> {
    let handle = client.empty(bytes.len());
    expect_allocated(client, &handle)?;
    for range in pieces(client, bytes.len()) {
        // A staging buffer is free again once its copy has run.
        if range.start > 0 {
            block_on(client.sync()).map_err(Error::device)?;
        }
        client.write(&piece(&handle, &range), Bytes::from_bytes_vec(bytes[range].to_vec()));
    }
    Ok(handle)
}

/// The first `length` bytes behind a handle.
pub async fn read(client: &Client, handle: &Handle, length: usize) -> Result<Bytes> {
    let mut whole = Vec::new();
    for range in pieces(client, length) {
        let start = AssertUnwindSafe(|| client.read_async(vec![piece(handle, &range)]));
        let reading = catch_unwind(start).map_err(|_| Error::OutOfMemory { bytes: range.len() })?;
        let bytes = reading.await.map_err(Error::device)?.remove(0);
        if range.len() == length {
            return Ok(bytes);
        }
        whole.extend_from_slice(&bytes[..range.len()]);
    }
    Ok(Bytes::from_bytes_vec(whole))
}

/// A browser stages transfers in the host's memory, and could not wait between pieces.
fn pieces(client: &Client, length: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let stages = client.name().starts_with("wgpu") && !cfg!(target_family = "wasm");
    let step = if stages { STAGED_BYTES } else { length.max(1) };
    (0..length).step_by(step).map(move |start| start..length.min(start + step))
}

fn piece(handle: &Handle, range: &Range<usize>) -> Handle {
    let after = handle.size_in_used() - range.end as u64;
    handle.clone().offset_start(range.start as u64).offset_end(after)
}
