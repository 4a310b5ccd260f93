//! Counting Burn's own launches towards the queue of the `cpu` runtime, which ours share.

use std::cell::RefCell;

use burn_fusion::observer::{BlockOperations, FusionObserver};
use burn_ir::OperationIr;
use conv_core::{cubecl::prelude::Client, internal::reserve_queue};

/// A block of Burn's is usually one launch and an allocation or two.
const BLOCK_TASKS: usize = 3;

thread_local! {
    /// Each device's blocks run on a thread of their own.
    static CLIENT: RefCell<Option<Client>> = RefCell::default();
}

/// Must be called on the thread that runs this client's blocks.
pub fn watch(client: Client) {
    CLIENT.set(Some(client));
}

pub struct Pacing;

impl FusionObserver for Pacing {
    fn registered(&self, _: &OperationIr) {}

    fn block_starts(&self, block: BlockOperations<'_>) {
        let launches = |operation: &OperationIr| {
            !matches!(operation, OperationIr::Drop(_) | OperationIr::Init(_))
        };
        if block.iter().any(launches) {
            CLIENT.with_borrow(|client| {
                client.iter().for_each(|client| reserve_queue(client, BLOCK_TASKS))
            });
        }
    }

    fn block_ran(&self) {}
}
