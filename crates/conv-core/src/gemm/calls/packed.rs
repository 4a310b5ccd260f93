//! A weight as a forward pass takes it: a tensor, or one that was packed beforehand.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use cubecl::{prelude::ElemType, server::Handle};

use crate::{
    Result, Variant,
    gemm::{
        families::{Format, family_of},
        heuristic,
        problem::Problem,
        routes::Routes,
    },
    internal::{Layout, Schedule},
    tensor::TensorHandle,
};

/// A variant and its format, which equals only its own clones.
#[derive(Clone, Debug)]
pub struct Packing {
    pub(super) variant: Variant,
    pub(super) format: Arc<dyn Format>,
}

impl Packing {
    /// Packs a problem's weight into workspace, for the `tuned` variant or the heuristic's.
    pub(super) fn schedule(
        schedule: &mut Schedule,
        problem: &Problem,
        routes: Routes,
        tuned: Option<Variant>,
    ) -> Result<(Self, Layout)> {
        let Schedule { device, policy, .. } = *schedule;
        let mut preferred = heuristic::gather(device, &policy, problem, true);
        preferred.retain(|&variant| variant != Variant::Scalar);
        preferred.splice(..0, tuned);
        schedule.choose(&preferred, |schedule| {
            let (variant, mut trial) =
                (schedule.variant, Schedule::new(device, policy, usize::MAX));
            let format = family_of(variant).format(schedule, problem, routes)?;
            let packed = format.pack(schedule, problem)?;
            trial.first_of(&[variant], |trial| format.gather(trial, problem, packed))?;
            Ok((Self { variant, format }, packed))
        })
    }
}

impl PartialEq for Packing {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.format, &other.format)
    }
}

impl Eq for Packing {}

impl Hash for Packing {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.format).cast::<()>().hash(state);
    }
}

/// A copy of a weight in the order and type that one kernel reads, so that calls need not pack it.
///
/// It serves inputs of any size and layout that its kernel can run, on the device and with the
/// options that it was packed for. A clone shares its memory.
#[derive(Clone, Debug)]
pub struct PackedWeight {
    pub(super) handle: Handle,
    pub(super) packed: Layout,
    pub(super) packing: Packing,
    pub(super) transposed: bool,
    pub(super) groups: usize,
    /// Of the tensor that it was packed from.
    pub(super) shape: Vec<usize>,
    pub(super) dtype: ElemType,
    pub(super) layout: Layout,
}

impl PackedWeight {
    /// The shape of the weight.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The element type of the weight, which inputs must have too.
    pub fn dtype(&self) -> ElemType {
        self.dtype
    }

    /// The kernel that reads it.
    pub fn variant(&self) -> Variant {
        self.packing.variant
    }

    /// The device memory that it holds, in bytes.
    pub fn bytes(&self) -> usize {
        self.packed.bytes()
    }
}

/// What a forward pass takes as its weight. It converts from a reference to either kind.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Weight<'a> {
    /// A tensor with any strides, which each call packs.
    Tensor(&'a TensorHandle),
    /// A weight that was packed beforehand.
    Packed(&'a PackedWeight),
}

impl<'a> Weight<'a> {
    /// The shape of the weight.
    pub fn shape(self) -> &'a [usize] {
        match self {
            Self::Tensor(tensor) => tensor.shape(),
            Self::Packed(packed) => packed.shape(),
        }
    }

    pub(super) fn dtype(self) -> ElemType {
        match self {
            Self::Tensor(tensor) => tensor.dtype,
            Self::Packed(packed) => packed.dtype(),
        }
    }
}

impl<'a> From<&'a TensorHandle> for Weight<'a> {
    fn from(tensor: &'a TensorHandle) -> Self {
        Self::Tensor(tensor)
    }
}

impl<'a> From<&'a PackedWeight> for Weight<'a> {
    fn from(packed: &'a PackedWeight) -> Self {
        Self::Packed(packed)
    }
}
