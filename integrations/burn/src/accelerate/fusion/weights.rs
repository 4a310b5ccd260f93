//! Packed copies of the weights that outlive a call.
//!
//! Burn never changes the values of a tensor that is alive: even a write in place ends its id and
//! makes a new one. So a copy is right for as long as its *owner* lives, which is the oldest tensor
//! that held the weight when it was packed. Each thread but the model's own sees a weight under a
//! new id in every call, so a copy is looked up by where the weight lies.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use burn_cubecl::{CubeDevice, fusion::CubeFusionHandle};
use burn_fusion::observer::{BlockOperations, FusionObserver};
use burn_ir::{HandleContainer, OperationIr, TensorId, TensorIr, TensorStatus};
use conv_core::{PackedWeight, Result, tensor::TensorHandle};
use cubecl_runtime::memory_management::ManagedMemoryId;

use super::{graphs::Graphs, stage::Stage};
use crate::accelerate::report::record;

type Handles = HandleContainer<CubeFusionHandle>;

/// What a segment spends on finding freed weights, so that a pass is linear in a model's layers.
const OWNERS_CHECKED_PER_SEGMENT: usize = 64;

/// Where a tensor lies: its allocation, its bytes in that, and its strides.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Place((ManagedMemoryId, u64, u64), Vec<usize>);

impl Place {
    fn of(tensor: &CubeFusionHandle) -> Self {
        Self(tensor.handle.clone().binding().claim_key(), tensor.strides.to_vec())
    }
}

/// One device's copies.
struct Cache {
    device: CubeDevice,
    graphs: Graphs,
    owners: HashMap<Place, TensorId>,
    copies: HashMap<TensorId, (Place, PackedWeight)>,
    /// How many owners the segments since the last sweep could have checked.
    credit: usize,
}

impl Cache {
    fn find(&self, place: &Place, handles: &Handles) -> Option<(TensorId, &PackedWeight)> {
        let owner = self.owners.get(place).filter(|owner| handles.has_handle(owner))?;
        Some((*owner, &self.copies[owner].1))
    }

    fn keep(&mut self, place: Place, owner: TensorId, packed: PackedWeight) {
        if let Some(&earlier) = self.owners.get(&place) {
            self.forget(earlier);
        }
        self.forget(owner);
        record(|report| {
            report.packings += 1;
            report.packed_bytes += packed.bytes();
        });
        self.owners.insert(place.clone(), owner);
        self.copies.insert(owner, (place, packed));
    }

    fn forget(&mut self, owner: TensorId) {
        if let Some((place, packed)) = self.copies.remove(&owner) {
            self.owners.remove(&place);
            record(|report| report.packed_bytes -= packed.bytes());
        }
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
        let (owners, copies, credit) = Default::default();
        caches.push(Cache { device, graphs, owners, copies, credit });
        caches.len() - 1
    });
    action(&mut caches[index])
}

/// Starts to follow a device, before it runs anything.
pub fn watch(device: &CubeDevice) {
    with_cache(device, |_| ());
}

/// The oldest tensor that holds this weight and outlives the call.
pub fn owner(stage: &Stage, weight: &TensorIr) -> Option<TensorId> {
    let (handles, id) = (&stage.context.handles, stage.actual(weight).id);
    let stored = handles.get_handle_ref(&id)?;
    let outlives = |other: &TensorId| *other != id || weight.status == TensorStatus::ReadOnly;
    let is_shared = !stored.handle.can_mut();
    if !is_shared {
        return Some(id).filter(outlives);
    }
    let place = Place::of(stored);
    let known = with_cache(&stage.device, |cache| Some(cache.find(&place, handles)?.0));
    known.or_else(|| {
        let holds = |other: &TensorId| {
            let other = handles.get_handle_ref(other);
            other.is_some_and(|other| other.strides == stored.strides && Place::of(other) == place)
        };
        handles.handle_ids().copied().filter(outlives).filter(holds).min()
    })
}

/// The weight's copy, unless none can be kept. The call then packs the weight for itself.
pub fn packed(
    stage: &Stage,
    weight: &TensorIr,
    pack: impl FnOnce(&TensorHandle) -> Result<PackedWeight>,
) -> Option<PackedWeight> {
    let (handles, actual) = (&stage.context.handles, stage.actual(weight));
    let (owner, place) = (owner(stage, weight)?, Place::of(handles.get_handle_ref(&actual.id)?));
    let kept = with_cache(&stage.device, |cache| {
        let is_stable = !cache.graphs.is_capturing() && !cache.graphs.may_write(owner, place.0.0);
        is_stable.then(|| cache.find(&place, handles).map(|(_, packed)| packed.clone()))
    })?;
    if let Some(packed) = kept {
        return (packed.shape() == &actual.shape[..]).then_some(packed);
    }
    let packed = pack(&stage.read(weight).ok()?).ok()?;
    with_cache(&stage.device, |cache| cache.keep(place, owner, packed.clone()));
    Some(packed)
}

/// Frees a copy at its owner's last use, and tells each device's graphs what runs.
pub struct Lifetimes;

impl FusionObserver for Lifetimes {
    fn registered(&self, _: &OperationIr) {}

    fn block_starts(&self, block: BlockOperations<'_>) {
        for cache in caches().iter_mut() {
            cache.graphs.block_starts(block);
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
pub fn sweep(device: &CubeDevice, handles: &Handles) {
    with_cache(device, |cache| {
        cache.credit += OWNERS_CHECKED_PER_SEGMENT;
        if cache.credit >= cache.copies.len() {
            cache.credit = 0;
            let freed = cache.copies.keys().copied().filter(|owner| !handles.has_handle(owner));
            Vec::from_iter(freed).into_iter().for_each(|owner| cache.forget(owner));
        }
    });
}
