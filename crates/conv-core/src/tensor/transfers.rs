//! Moving a tensor's values between the host and the device.

use cubecl::{dry_run::RealRun, future::block_on, prelude::Client};

use super::{Element, MemoryOrder, TensorHandle, bytes, copy_into, empty};
use crate::{
    Error, Operand, Result,
    internal::{Packed, Stored, element_count, expect_allocated, expect_type, expect_written},
};

/// The host reorders fewer elements than this sooner than a kernel is launched, let alone compiled.
const LEAST_FOR_THE_DEVICE: usize = 1 << 17;

/// Copies values to a new channels-first tensor.
///
/// # Errors
///
/// If the values do not fill the shape, if the device has no room for them, or as [`empty`](super::empty).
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
    if is_in_logical_order(shape, packed.strides()) {
        return Ok(packed.over(bytes::write(client, bytemuck::cast_slice(values))?));
    }
    if expected >= LEAST_FOR_THE_DEVICE
        && let Ok(tensor) =
            upload(client, shape, values).and_then(|first| reordered(client, &first, order))
    {
        return Ok(tensor);
    }
    let mut stored = bytes::room_for(expected)?;
    stored.resize(expected, T::zeroed());
    for (offset, &value) in offsets(shape, packed.strides()).zip(values) {
        stored[offset] = value;
    }
    Ok(packed.over(bytes::write(client, bytemuck::cast_slice(&stored))?))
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
    let mut values = bytes::room_for(count).map_err(|_| match count > stored.bound_bytes() {
        true => Error::Overflow { operand: Operand::Tensor, axis: 0 },
        false => Error::OutOfMemory { bytes: count * size_of::<T>() },
    })?;
    let (shape, strides) = (tensor.shape(), tensor.strides());
    // A browser cannot wait to learn whether the device had room.
    let reorders = count >= LEAST_FOR_THE_DEVICE && !cfg!(target_family = "wasm");
    if is_in_logical_order(shape, strides) {
        read(client, &stored, count, &mut values).await?;
    } else if reorders && let Ok(first) = reordered(client, tensor, MemoryOrder::ChannelsFirst) {
        read(client, &Stored::check(client, Operand::Tensor, &first)?, count, &mut values).await?;
    } else {
        let span = 1 + shape
            .iter()
            .zip(strides.iter())
            .map(|(extent, stride)| (extent - 1) * stride)
            .sum::<usize>();
        let mut elements = bytes::room_for(span)?;
        read(client, &stored, span, &mut elements).await?;
        values.extend(offsets(shape, strides).map(|offset| -> T { elements[offset] }));
    }
    Ok(values)
}

/// Appends `count` neighbouring elements, from a tensor's first on.
async fn read<T: Element>(
    client: &Client,
    stored: &Stored<'_>,
    count: usize,
    values: &mut Vec<T>,
) -> Result<()> {
    let wanted = stored.start() * size_of::<T>()..(stored.start() + count) * size_of::<T>();
    let append = |bytes: &[u8]| match bytemuck::try_cast_slice(bytes) {
        Ok(aligned) => values.extend_from_slice(aligned),
        Err(_) => {
            values.extend(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>))
        }
    };
    bytes::read(client, &stored.aligned_handle(), wanted, stored.bound_bytes(), append).await
}

/// A copy in another order, unless the device lacks the type or the room.
fn reordered(client: &Client, tensor: &TensorHandle, order: MemoryOrder) -> Result<TensorHandle> {
    // Transfers also happen in a dry run.
    let _real = RealRun::new();
    let copy = empty(client, tensor.shape(), tensor.dtype, order)?;
    expect_allocated(client, &copy.handle)?;
    copy_into(client, tensor, &copy)?;
    expect_written(client, [&copy.handle]).map(|()| copy)
}

fn is_in_logical_order(shape: &[usize], strides: &[usize]) -> bool {
    let mut axes = shape.iter().zip(strides).rev().filter(|&(&extent, _)| extent > 1);
    axes.try_fold(1, |step, (extent, &stride)| (stride == step).then(|| step * extent)).is_some()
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
