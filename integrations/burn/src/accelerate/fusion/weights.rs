//! Packed copies of the weights that outlive a call.
//!
//! A copy is kept under its tensor's id. Burn gives every new value a new id, even where it writes
//! in place, so an optimiser's step or a loaded record can never meet an old copy.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use burn_cubecl::{CubeDevice, fusion::CubeFusionHandle};
use burn_fusion::stream::Context;
use burn_ir::{OperationIr, TensorId, TensorStatus};
use conv_core::{PackedWeight, Result};

use crate::accelerate::report::record;

/// Each with its device, whose segments alone can see whether the weight lives.
type Copies = BTreeMap<TensorId, (CubeDevice, PackedWeight)>;

fn copies() -> MutexGuard<'static, Copies> {
    static COPIES: Mutex<Copies> = Mutex::new(BTreeMap::new());
    COPIES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn packed(
    device: &CubeDevice,
    weight: TensorId,
    pack: impl FnOnce() -> Result<PackedWeight>,
) -> Result<PackedWeight> {
    if let Some((_, packed)) = copies().get(&weight) {
        return Ok(packed.clone());
    }
    let packed = pack()?;
    record(|report| {
        report.packings += 1;
        report.packed_bytes += packed.bytes();
    });
    copies().insert(weight, (device.clone(), packed.clone()));
    Ok(packed)
}

/// Frees the copies of the weights that are gone, or whose last use these operations are.
pub fn forget_freed(
    device: &CubeDevice,
    context: &Context<CubeFusionHandle>,
    operations: &[OperationIr],
) {
    let inputs = operations.iter().flat_map(OperationIr::inputs);
    let last_uses = inputs.filter(|input| input.status == TensorStatus::ReadWrite);
    let freed = Vec::from_iter(last_uses.map(|input| context.tensors[&input.id].id));
    let mut bytes = 0;
    copies().retain(|weight, (owner, packed)| {
        let lives =
            owner != device || context.handles.has_handle(weight) && !freed.contains(weight);
        bytes += if lives { 0 } else { packed.bytes() };
        lives
    });
    record(|report| report.packed_bytes -= bytes);
}
