//! The processor's fuser, which takes all that a program queues until it waits for a result.
//!
//! A thread that finds Burn's queue full spins, on a core that a pinned worker needs. So no kernel
//! should run while the program is still queueing. A long segment also shows which values nothing
//! reads again, and those need never be written.

use std::{
    cell::RefCell,
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering},
};

use burn::tensor::DType;
use burn_cubecl::{CubeDevice, fusion::CubeOptimization};
use burn_fusion::{
    FuserProperties, FuserStatus, OperationFuser,
    observer::{BlockOperations, FusionObserver},
    stream::StreamId,
};
use burn_ir::{FloatOperationIr as Float, OperationIr};

use super::{claim::Claim, is_processor, segment::Segment};

/// Above any fusion of Burn's.
const SCORE: u64 = 1 << 40;
/// From this many operations on, a segment ends where its first layer comes round again, so that a
/// loop which never waits is cut in the same places each time.
const LONG: usize = 4096;
const LONGEST: usize = 4 * LONG;
/// An upload holds its memory from the moment that it is queued.
const MOST_UPLOADS: usize = 8;
/// Burn keeps every segment for good, at over 1 KB for each operation. A program whose steps keep
/// changing gets a segment for each layer once it has had this many operations in long ones.
const KEPT_OPERATIONS: usize = 1 << 17;
const SHORT: usize = 64;

static KEPT: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone)]
pub struct ProgramFuser {
    device: CubeDevice,
    is_processor: bool,
    operations: Vec<OperationIr>,
    first_layer: Option<usize>,
    uploads: usize,
    is_closed: bool,
}

fn is_layer(operation: &OperationIr) -> bool {
    matches!(operation, OperationIr::Module(_) | OperationIr::Float(_, Float::Matmul(_)))
}

/// Whether it has a type that only Burn's fusers can compute with.
fn is_foreign(operation: &OperationIr) -> bool {
    let is_foreign = |dtype| matches!(dtype, DType::F64 | DType::QFloat(_));
    operation.nodes().iter().any(|tensor| is_foreign(tensor.dtype))
}

impl ProgramFuser {
    pub fn new(device: &CubeDevice) -> Self {
        let (device, is_processor, operations) = (device.clone(), is_processor(device), Vec::new());
        Self { device, is_processor, operations, first_layer: None, uploads: 0, is_closed: false }
    }

    /// A lone drop or upload must not wait for later operations.
    fn can_begin_with(operation: &OperationIr) -> bool {
        !matches!(operation, OperationIr::Drop(_) | OperationIr::Init(_))
            && !is_foreign(operation)
            && operation.nodes().iter().any(|tensor| tensor.dtype.is_float())
    }

    fn should_end_before(&self, operation: &OperationIr) -> bool {
        let (length, is_upload) =
            (self.operations.len(), matches!(operation, OperationIr::Init(_)));
        let repeats = |first: usize| {
            let first = self.operations[first].inputs().map(|input| &input.shape);
            first.eq(operation.inputs().map(|input| &input.shape))
        };
        let is_due = if KEPT.load(Ordering::Relaxed) < KEPT_OPERATIONS {
            length >= LONG && is_layer(operation) && self.first_layer.is_some_and(repeats)
        } else {
            let is_unfolding = (1..4)
                .any(|back| Claim::may_begin_with(&self.operations[length.saturating_sub(back)..]));
            is_layer(operation) || length >= SHORT && !is_unfolding
        };
        is_due || is_foreign(operation) || is_upload && self.uploads >= MOST_UPLOADS
    }
}

impl OperationFuser<CubeOptimization> for ProgramFuser {
    fn fuse(&mut self, operation: &OperationIr) {
        let length = self.operations.len();
        // At a sync, Burn runs unfused whatever is queued behind the segment.
        let is_last_queued = || Backlog::length() <= length + 1;
        self.is_closed = self.is_closed
            || match length {
                0 => !(self.is_processor && Self::can_begin_with(operation)),
                _ => length >= LONGEST || self.should_end_before(operation) && is_last_queued(),
            };
        if !self.is_closed {
            self.first_layer = self.first_layer.or(is_layer(operation).then_some(length));
            self.uploads += usize::from(matches!(operation, OperationIr::Init(_)));
            self.operations.push(operation.clone());
        }
    }

    fn finish(&mut self) -> CubeOptimization {
        KEPT.fetch_add(self.operations.len().saturating_sub(SHORT), Ordering::Relaxed);
        CubeOptimization::new(Segment::new(&self.device, self.operations.clone()))
    }

    fn reset(&mut self) {
        self.operations.clear();
        (self.first_layer, self.uploads, self.is_closed) = (None, 0, false);
    }

    fn status(&self) -> FuserStatus {
        if self.is_closed { FuserStatus::Closed } else { FuserStatus::Open }
    }

    fn properties(&self) -> FuserProperties {
        FuserProperties { score: SCORE, ready: !self.operations.is_empty() }
    }

    fn len(&self) -> usize {
        self.operations.len()
    }

    fn clone_dyn(&self) -> Box<dyn OperationFuser<CubeOptimization>> {
        Box::new(self.clone())
    }
}

/// Counts each stream's operations that are queued and have not run.
pub struct Backlog;

thread_local! {
    /// Each device's operations are queued and run on a thread of their own.
    static QUEUED: RefCell<HashMap<StreamId, usize>> = RefCell::default();
}

impl Backlog {
    fn length() -> usize {
        QUEUED.with_borrow(|queued| queued.get(&StreamId::current()).copied().unwrap_or(0))
    }
}

impl FusionObserver for Backlog {
    fn registered(&self, _: &OperationIr) {
        QUEUED.with_borrow_mut(|queued| *queued.entry(StreamId::current()).or_default() += 1);
    }

    fn block_starts(&self, block: BlockOperations<'_>) {
        let (stream, left) =
            (StreamId::current(), Self::length().saturating_sub(block.iter().len()));
        QUEUED.with_borrow_mut(|queued| match left {
            0 => queued.remove(&stream),
            _ => queued.insert(stream, left),
        });
    }

    fn block_ran(&self) {}
}
