//! Making tensors, viewing and copying them, and moving them between host and device.
//!
//! Values on the host are always in logical row-major order, whatever the strides on the device.

mod bytes;
mod copies;
mod lent;
mod transfers;
mod views;

use cubecl::{
    ir::{FloatKind, IntKind, UIntKind},
    prelude::{Client, ElemType},
    server::Handle,
};
use cubecl_environment::stream::StreamId;
pub use cubecl_std::tensor::TensorHandle;
use half::{bf16, f16};

pub use self::{
    copies::{concat, copy_into, zeros},
    transfers::{download, download_async, upload, upload_as},
    views::{expand, narrow, permute, reshape},
};
use crate::{
    Operand, Result,
    internal::{Device, PLACEHOLDER_BYTES, Packed},
};

/// The order of a tensor's axes in memory. Its logical order is always N, C, spatial.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryOrder {
    /// The logical order: the last axis is the fastest.
    #[default]
    ChannelsFirst,
    /// Axis 1 is the fastest, then the spatial axes from the last.
    ChannelsLast,
}

impl MemoryOrder {
    /// The order that a tensor's strides are closest to.
    pub fn of(tensor: &TensorHandle) -> Self {
        let (shape, strides) = (tensor.shape(), tensor.strides());
        let [_, channel, spatial @ ..] = &strides[..] else {
            return Self::ChannelsFirst;
        };
        let axes = spatial.iter().zip(shape.iter().skip(2));
        let moving = axes.filter(|&(&stride, &extent)| stride > 0 && extent > 1);
        let channels_last = match moving.map(|(stride, _)| stride).min() {
            Some(fastest) => channel <= fastest,
            None => spatial.last().is_some_and(|last| channel < last),
        };
        if channels_last && *channel > 0 { Self::ChannelsLast } else { Self::ChannelsFirst }
    }
}

/// A host type that tensors can hold.
pub trait Element: bytemuck::Pod + sealed::Sealed {
    /// CubeCL's name for the type.
    const TYPE: ElemType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($host:ty => $device:expr,)*) => {$(
        impl sealed::Sealed for $host {}
        impl Element for $host {
            const TYPE: ElemType = $device;
        }
    )*};
}

elements! {
    f16 => ElemType::Float(FloatKind::F16),
    bf16 => ElemType::Float(FloatKind::BF16),
    f32 => ElemType::Float(FloatKind::F32),
    f64 => ElemType::Float(FloatKind::F64),
    i32 => ElemType::Int(IntKind::I32),
    i64 => ElemType::Int(IntKind::I64),
    u8 => ElemType::UInt(UIntKind::U8),
    u32 => ElemType::UInt(UIntKind::U32),
}

/// Allocates a packed tensor and leaves its contents undefined.
///
/// # Errors
///
/// If the size overflows or is more than the device allows in one buffer.
pub fn empty(
    client: &Client,
    shape: impl AsRef<[usize]>,
    dtype: ElemType,
    order: MemoryOrder,
) -> Result<TensorHandle> {
    let packed = Packed::new(client.properties(), Operand::Tensor, shape.as_ref(), dtype, order)?;
    Ok(packed.allocate(client))
}

/// A tensor as [`empty`] would lay it out, with no memory behind it.
///
/// It stands for an input wherever only a shape is needed: in `plan`, `pack_weight` and `stream`.
/// A call that would read or write it gets [`Error::Placeholder`](crate::Error::Placeholder).
///
/// # Errors
///
/// As [`empty`].
pub fn placeholder(
    client: &Client,
    shape: impl AsRef<[usize]>,
    dtype: ElemType,
    order: MemoryOrder,
) -> Result<TensorHandle> {
    let packed = Packed::new(Device::of(client), Operand::Tensor, shape.as_ref(), dtype, order)?;
    Ok(packed.over(Handle::new(client.service_id(), StreamId::current(), PLACEHOLDER_BYTES)))
}
