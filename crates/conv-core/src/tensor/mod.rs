//! Making tensors, viewing and copying them, and moving them between host and device.
//!
//! Values on the host are always in logical row-major order, whatever the strides on the device.

mod bytes;
mod copies;
mod views;

use cubecl::{
    future::block_on,
    ir::{FloatKind, IntKind, UIntKind},
    prelude::{Client, ElemType},
    server::Handle,
};
use cubecl_environment::stream::StreamId;
pub use cubecl_std::tensor::TensorHandle;
use half::{bf16, f16};

pub use self::{
    copies::{concat, copy_into, zeros},
    views::{expand, narrow, permute, reshape},
};
use crate::{
    Error, Operand, Result,
    internal::{Device, PLACEHOLDER_BYTES, Packed, Stored, element_count, expect_type},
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
/// A call that would read or write it gets [`Error::Placeholder`].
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

/// Copies values to a new channels-first tensor.
///
/// # Errors
///
/// If the values do not fill the shape, if the device has no room for them, or as [`empty`].
pub fn upload<T: Element>(
    client: &Client,
    shape: impl AsRef<[usize]>,
    values: &[T],
) -> Result<TensorHandle> {
    upload_as(client, shape, values, MemoryOrder::ChannelsFirst)
}

/// Copies values, given in logical order, to a new tensor stored in `order`.
///
/// # Errors
///
/// As [`upload`].
pub fn upload_as<T: Element>(
    client: &Client,
    shape: impl AsRef<[usize]>,
    values: &[T],
    order: MemoryOrder,
) -> Result<TensorHandle> {
    let shape = shape.as_ref();
    let packed = Packed::new(client.properties(), Operand::Tensor, shape, T::TYPE, order)?;
    let expected = element_count(Operand::Tensor, shape)?;
    if values.len() != expected {
        return Err(Error::ValueCount { expected, found: values.len() });
    }
    if values.is_empty() {
        return Ok(packed.allocate(client));
    }
    let handle = match order {
        MemoryOrder::ChannelsFirst => bytes::write(client, bytemuck::cast_slice(values))?,
        MemoryOrder::ChannelsLast => {
            let mut stored = vec![T::zeroed(); expected];
            for (offset, &value) in offsets(shape, packed.strides()).zip(values) {
                stored[offset] = value;
            }
            bytes::write(client, bytemuck::cast_slice(&stored))?
        }
    };
    Ok(packed.over(handle))
}

/// Waits for a tensor with any strides, and returns its values in logical order.
///
/// # Errors
///
/// If it does not hold `T`, if its handle is malformed, or if a launch that wrote it failed.
/// A browser cannot wait, so there it is always an error: use [`download_async`].
pub fn download<T: Element>(client: &Client, tensor: &TensorHandle) -> Result<Vec<T>> {
    if cfg!(target_family = "wasm") {
        return Err(Error::DeviceLacks { feature: "blocking reads; await `download_async`" });
    }
    block_on(download_async(client, tensor))
}

/// The same as a future, which also works in a browser.
///
/// # Errors
///
/// If it does not hold `T`, if its handle is malformed, or if a launch that wrote it failed.
pub async fn download_async<T: Element>(client: &Client, tensor: &TensorHandle) -> Result<Vec<T>> {
    expect_type(Operand::Tensor, T::TYPE, tensor.dtype)?;
    let stored = Stored::check(client, Operand::Tensor, tensor)?;
    stored.expect_memory()?;
    let count = element_count(Operand::Tensor, tensor.shape())?;
    if count == 0 {
        return Ok(Vec::new());
    }
    // Broadcast strides can describe more values than the host has room for.
    let mut values = Vec::new();
    values
        .try_reserve_exact(count)
        .map_err(|_| Error::Overflow { operand: Operand::Tensor, axis: 0 })?;
    let bytes = bytes::read(client, &stored.aligned_handle(), stored.bound_bytes()).await?;
    values.extend(offsets(tensor.shape(), tensor.strides()).map(|offset| {
        let element = &bytes[(stored.start() + offset) * size_of::<T>()..][..size_of::<T>()];
        bytemuck::pod_read_unaligned::<T>(element)
    }));
    Ok(values)
}

/// The offset of each element, in logical order.
fn offsets<'a>(shape: &'a [usize], strides: &'a [usize]) -> impl Iterator<Item = usize> + 'a {
    let mut index = vec![0; shape.len()];
    let mut next = 0;
    (0..shape.iter().product()).map(move |_: usize| {
        let offset = next;
        for axis in (0..shape.len()).rev() {
            if index[axis] + 1 < shape[axis] {
                index[axis] += 1;
                next += strides[axis];
                break;
            }
            next -= strides[axis] * std::mem::take(&mut index[axis]);
        }
        offset
    })
}
