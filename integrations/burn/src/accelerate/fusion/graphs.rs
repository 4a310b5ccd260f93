//! Which memory a device's captured graphs may write.
//!
//! A replay runs no operation of Burn's, so it changes tensors under their old ids, and nothing
//! tells us when. A graph must therefore pack its own weights, and what it writes gets no copy.

use burn_fusion::{observer::BlockOperations, stream::StreamId};
use burn_ir::{OperationIr, TensorId};
use conv_core::cubecl::{prelude::Client, server::Handle};
use cubecl_runtime::memory_management::ManagedMemoryId;

/// Tensors and allocations are both numbered in the order of their making.
pub struct Graphs {
    client: Client,
    oldest_result: Option<TensorId>,
    newest_memory: Option<ManagedMemoryId>,
}

impl Graphs {
    pub fn new(client: Client) -> Self {
        Self { client, oldest_result: None, newest_memory: None }
    }

    /// On the stream of the running block, in a capture's warm-up too.
    pub fn is_capturing(&self) -> bool {
        self.client.is_capturing()
    }

    /// No graph writes a tensor that has lived since before the first, or memory newer than the last.
    pub fn may_write(&self, tensor: TensorId, memory: ManagedMemoryId) -> bool {
        self.oldest_result.is_some_and(|oldest| tensor >= oldest)
            && self.newest_memory.is_some_and(|newest| memory < newest)
    }

    pub fn block_starts(&mut self, block: BlockOperations<'_>) {
        if self.is_capturing() {
            let results = block.iter().flat_map(OperationIr::outputs).map(|result| result.id);
            self.oldest_result = results.chain(self.oldest_result).min();
        }
    }

    pub fn block_ran(&mut self) {
        if self.is_capturing() {
            let unallocated = Handle::new(self.client.service_id(), StreamId::current(), 0);
            self.newest_memory = Some(unallocated.binding().memory.id());
        }
    }
}
