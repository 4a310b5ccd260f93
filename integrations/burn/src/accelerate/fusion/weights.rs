//! Packed copies of the weights that outlive a call, and the biases that are folded with them.
//!
//! Burn never changes the values of a tensor that is alive: even a write in place ends its id and
//! makes a new one. So a copy is right for as long as its *owners* live, which are the oldest tensors
//! that held its operands when it was made. Each thread but the model's own sees a weight under a
//! new id in every call, so a copy is looked up by its expression and by where its operands lie.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use burn_cubecl::{CubeDevice, fusion::CubeFusionHandle};
use burn_fusion::observer::{BlockOperations, FusionObserver};
use burn_ir::{HandleContainer, OperationIr, TensorId, TensorStatus};
use conv_core::{PackedWeight, Result, tensor::TensorHandle};
use cubecl::dry_run::RealRun;
use foldhash::fast::RandomState;

use super::{graphs::Graphs, stage::Stage};
use crate::accelerate::{
    lazy::{Memory, Token, Value},
    report::record,
};

type Handles = HandleContainer<CubeFusionHandle>;
type Key = Arc<[Token]>;

/// What a step spends on finding freed weights, so that a pass is linear in a model's layers.
const OWNERS_CHECKED_PER_STEP: usize = 64;
/// The copies that may depend on one tensor. A detector's head meets a batch norm for each of its levels.
const MOST_COPIES: usize = 8;

#[derive(Clone)]
pub enum Kept {
    Weight(Arc<PackedWeight>),
    Bias(TensorHandle),
    /// The largest magnitude in a scale, or NaN if it has one.
    Magnitude(f32),
}

impl Kept {
    fn packed_bytes(&self) -> Option<usize> {
        if let Self::Weight(packed) = self { Some(packed.bytes()) } else { None }
    }
}

struct Entry {
    kept: Kept,
    /// One for each operand, from the weight on.
    owners: Vec<TensorId>,
    was_reused: bool,
}

/// One device's copies.
struct Cache {
    device: CubeDevice,
    graphs: Graphs,
    entries: HashMap<Key, Entry, RandomState>,
    keys: HashMap<TensorId, HashSet<Key>, RandomState>,
    /// Weights whose scale has proved to change from call to call, so that folding it would not pay.
    rescaled: HashSet<TensorId>,
    /// How many owners the segments since the last sweep could have checked.
    credit: usize,
}

fn is_stable(graphs: &Graphs, owners: &[TensorId], memories: &[Rc<Memory>]) -> bool {
    let may_change =
        |(&owner, memory): (_, &Rc<Memory>)| graphs.may_write(owner, memory.allocation());
    !graphs.is_capturing() && !owners.iter().zip(memories).any(may_change)
}

impl Cache {
    fn keep(&mut self, key: Key, owners: Vec<TensorId>, kept: Kept) {
        self.remove(&key);
        let first = owners[0];
        let is_sibling = |key: &&Key| self.entries[*key].owners[0] == first;
        let siblings =
            Vec::from_iter(self.keys.get(&first).into_iter().flatten().filter(is_sibling).cloned());
        if siblings.len() >= MOST_COPIES {
            siblings.iter().for_each(|sibling| _ = self.remove(sibling));
            self.rescaled.insert(first);
        }
        for &owner in &owners {
            self.keys.entry(owner).or_default().insert(key.clone());
        }
        if let Some(bytes) = kept.packed_bytes() {
            record(|report| {
                report.packings += 1;
                report.packed_bytes += bytes;
            });
        }
        self.entries.insert(key, Entry { kept, owners, was_reused: false });
    }

    fn remove(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        for owner in &entry.owners {
            self.keys.get_mut(owner).map(|keys| keys.remove(key));
        }
        record(|report| report.packed_bytes -= entry.kept.packed_bytes().unwrap_or(0));
        Some(entry)
    }

    fn forget(&mut self, owner: TensorId) {
        let Some(keys) = self.keys.remove(&owner) else { return };
        for key in keys {
            let wasted = self.remove(&key).filter(|entry| !entry.was_reused);
            self.rescaled.extend(wasted.map(|entry| entry.owners[0]));
        }
        self.rescaled.remove(&owner);
    }
}

fn caches() -> MutexGuard<'static, Vec<Cache>> {
    static CACHES: Mutex<Vec<Cache>> = Mutex::new(Vec::new());
    CACHES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with_cache<T>(device: &CubeDevice, action: impl FnOnce(&mut Cache) -> T) -> T {
    let mut caches = caches();
    let index = caches.iter().position(|cache| cache.device == *device).unwrap_or_else(|| {
        let (device, graphs) = (device.clone(), Graphs::new(device.client()));
        let (entries, keys, rescaled, credit) = Default::default();
        caches.push(Cache { device, graphs, entries, keys, rescaled, credit });
        caches.len() - 1
    });
    action(&mut caches[index])
}

/// Starts to follow a device, before it runs anything.
pub fn watch(device: &CubeDevice) {
    with_cache(device, |_| ());
}

/// The oldest tensor that holds this memory and outlives the segment.
fn owner(handles: &Handles, memory: &Memory) -> Option<TensorId> {
    let holder = memory.holder.get()?;
    if !holder.is_shared {
        return holder.lasts.then_some(holder.id);
    }
    let holds = |id: &TensorId| {
        let other = handles.get_handle_ref(id);
        other.is_some_and(|other| other.handle.memory.descriptor().id == memory.allocation())
    };
    handles.handle_ids().copied().filter(|&id| holder.lasts || id != holder.id).filter(holds).min()
}

pub fn outlives_segment(stage: &Stage, value: &Value) -> bool {
    let has_owner = |memory: &Rc<Memory>| owner(&stage.context.handles, memory).is_some();
    value.fingerprint().is_some_and(|(_, memories)| memories.iter().all(has_owner))
}

/// What `make` makes of a value, from this call or an earlier one, unless that cannot be kept.
pub fn kept(
    stage: &Stage,
    value: &Value,
    make: impl FnOnce(&Value) -> Result<Kept>,
) -> Option<Kept> {
    let (handles, (tokens, memories)) = (&stage.context.handles, value.fingerprint()?);
    let found = with_cache(stage.device, |cache| {
        let entry = cache.entries.get_mut(&tokens[..])?;
        let lives = entry.owners.iter().all(|owner| handles.has_handle(owner));
        (lives && is_stable(&cache.graphs, &entry.owners, &memories)).then_some(())?;
        entry.was_reused = true;
        Some(entry.kept.clone())
    });
    if found.is_some() {
        return found;
    }
    let owners =
        memories.iter().map(|memory| owner(handles, memory)).collect::<Option<Vec<_>>>()?;
    let first = *owners.first()?;
    let pays = |cache: &mut Cache| {
        is_stable(&cache.graphs, &owners, &memories)
            && (value.is_in_memory() || !cache.rescaled.contains(&first))
    };
    with_cache(stage.device, pays).then_some(())?;
    // Later calls rely on the copy, so it is written even in a dry run.
    let _real = RealRun::new();
    let kept = make(value).ok()?;
    with_cache(stage.device, |cache| cache.keep(tokens.into(), owners, kept.clone()));
    Some(kept)
}

/// Frees a copy at an owner's last use, and tells each device's graphs what runs.
pub struct Lifetimes;

impl FusionObserver for Lifetimes {
    fn registered(&self, _: &OperationIr) {}

    fn block_starts(&self, block: BlockOperations<'_>) {
        for cache in caches().iter_mut() {
            cache.graphs.block_starts(block);
            if cache.keys.is_empty() {
                continue;
            }
            let inputs = block.iter().flat_map(OperationIr::inputs);
            let last_uses = inputs.filter(|input| input.status == TensorStatus::ReadWrite);
            last_uses.for_each(|input| cache.forget(input.id));
        }
    }

    fn block_ran(&self) {
        caches().iter_mut().for_each(|cache| cache.graphs.block_ran());
    }
}

/// Frees the copies of weights that went without an operation: read out, or dropped by another thread.
pub fn sweep(device: &CubeDevice, handles: &Handles, steps: usize) {
    with_cache(device, |cache| {
        cache.credit += OWNERS_CHECKED_PER_STEP * steps.max(1);
        if cache.credit >= cache.keys.len() {
            cache.credit = 0;
            let freed = cache.keys.keys().copied().filter(|owner| !handles.has_handle(owner));
            Vec::from_iter(freed).into_iter().for_each(|owner| cache.forget(owner));
        }
    });
}
