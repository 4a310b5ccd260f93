//! Lending the caller's bytes to the `cpu` runtime, so that an upload copies them only once.

use std::{
    mem::MaybeUninit,
    sync::mpsc::{Receiver, Sender, channel},
};

use cubecl::{prelude::Client, server::Handle};
use cubecl_environment::bytes::{
    AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes,
};

use crate::{Error, Result};

/// Returns once the runtime has copied the bytes and let go of them.
pub fn write(client: &Client, handle: &Handle, bytes: &[u8]) -> Result<()> {
    let (_on_drop, dropped) = channel();
    let _wait = WaitForReturn(dropped);
    let loan = Loan { bytes: std::ptr::from_ref(bytes), _on_drop };
    // SAFETY: all of the loan's bytes are initialised.
    client.write(handle, unsafe { Bytes::from_controller(Box::new(loan), bytes.len()) });
    client.flush().map_err(Error::device)
}

struct Loan {
    bytes: *const [u8],
    _on_drop: Sender<()>,
}

/// Keeps the lender from returning, or from unwinding, while its loan exists.
struct WaitForReturn(Receiver<()>);

impl Drop for WaitForReturn {
    fn drop(&mut self) {
        self.0.iter().for_each(drop);
    }
}

impl AllocationController for Loan {
    fn alloc_align(&self) -> usize {
        1
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Other
    }

    unsafe fn memory_mut(
        &mut self,
        _: AccessPolicy,
    ) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        Err(AccessError::WouldCopy)
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        // SAFETY: the lender still borrows the bytes, because it waits until this is dropped.
        Ok(unsafe { &*(self.bytes as *const [MaybeUninit<u8>]) })
    }
}
