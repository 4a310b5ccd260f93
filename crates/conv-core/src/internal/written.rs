//! Finding out whether a buffer holds what was queued for it.
//!
//! CubeCL records a failed allocation or launch on the buffer, and reports it at a read. A buffer
//! that outlives its call would keep that failure, so it is checked first. These checks wait for the
//! host's queue of launches, and not for the device.

use cubecl::{prelude::Client, server::Handle};

use super::{Device, DeviceKind};
use crate::{Error, Result};

/// From this size on, asking whether a buffer was allocated takes little of a call's time.
const LARGE_BYTES: u64 = 32 << 20;

/// For a buffer to which nothing has been queued yet.
pub fn expect_allocated(client: &Client, handle: &Handle) -> Result<()> {
    client.check([handle]).map_err(|error| match error.is_device_poisoned() {
        true => Error::device(error),
        false => Error::OutOfMemory { bytes: handle.size_in_used() as usize },
    })
}

pub fn expect_written<'a>(
    client: &Client,
    handles: impl IntoIterator<Item = &'a Handle>,
) -> Result<()> {
    client.check(handles).map_err(Error::device)
}

/// Whether to launch on these new results and this workspace. The `cpu` runtime would panic on a buffer
/// that it had no room for. Results that all lack one already carry that failure to their reader.
pub fn can_launch(client: &Client, results: &[&Handle], workspace: &[Handle]) -> Result<bool> {
    let buffers = || results.iter().copied().chain(workspace);
    let is_large = buffers().any(|buffer| buffer.size_in_used() >= LARGE_BYTES);
    if !is_large
        || Device::of(client).kind != DeviceKind::Processor
        || client.check(buffers()).is_ok()
    {
        return Ok(true);
    }
    if !results.is_empty() && results.iter().all(|&result| client.check([result]).is_err()) {
        return Ok(false);
    }
    buffers().try_for_each(|buffer| expect_allocated(client, buffer)).map(|()| true)
}
