//! Finding out whether a buffer holds what was queued for it.
//!
//! CubeCL records a failed allocation or launch on the buffer, and reports it at a read. A buffer
//! that outlives its call would keep that failure, so it is checked first. These checks wait for the
//! host's queue of launches, and not for the device.

use cubecl::{prelude::Client, server::Handle};

use crate::{Error, Result};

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
