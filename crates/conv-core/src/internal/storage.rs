//! The memory behind a tensor: checking a caller's, and laying out a new one.

use std::ops::Range;

use cubecl::{
    prelude::{Client, DeviceProperties, ElemType},
    server::Handle,
    zspace::{Shape, Strides},
};

use super::{Layout, element_count, expect_within};
use crate::{
    Error, Operand, Result,
    tensor::{MemoryOrder, TensorHandle},
};

/// A tensor whose every element is known to lie inside its buffer, on the client's device.
#[derive(Clone, Debug)]
pub struct Stored<'a> {
    operand: Operand,
    tensor: &'a TensorHandle,
    /// From its first byte to past its last, within the allocation.
    bytes: Range<u64>,
    /// Bytes from the last address that the device can bind to the tensor's first.
    lead: u64,
}

impl<'a> Stored<'a> {
    pub fn check(client: &Client, operand: Operand, tensor: &'a TensorHandle) -> Result<Self> {
        let (shape, strides, handle) = (tensor.shape(), tensor.strides(), &tensor.handle);
        if handle.service != client.service_id() {
            return Err(Error::ForeignDevice { operand });
        }
        if tensor.metadata.is_tiled() {
            return Err(Error::Tiled { operand });
        }
        if strides.len() != shape.len() {
            return Err(Error::StrideCount {
                operand,
                expected: shape.len(),
                found: strides.len(),
            });
        }
        let (offset, element_size) = (handle.offset_start.unwrap_or(0), tensor.dtype.size());
        if !offset.is_multiple_of(element_size as u64) {
            return Err(Error::Misaligned { operand, offset, element_size });
        }
        let expected = spanned_bytes(operand, tensor)? as u64;
        let found =
            handle.size().saturating_sub(offset).saturating_sub(handle.offset_end.unwrap_or(0));
        if found < expected {
            return Err(Error::BufferTooShort { operand, expected, found });
        }
        let lead = offset % client.properties().memory.alignment;
        Ok(Self { operand, tensor, bytes: offset..offset + expected, lead })
    }

    /// Elements from [`Self::aligned_handle`] to the tensor's first.
    pub fn start(&self) -> usize {
        self.lead as usize / self.tensor.dtype.size()
    }

    /// The handle moved back to an address that the device can bind.
    pub fn aligned_handle(&self) -> Handle {
        rewound(self.tensor, self.start())
    }

    pub fn layout(&self) -> Layout {
        Layout::new(self.tensor.shape(), self.tensor.strides(), self.start(), self.tensor.dtype)
    }

    /// Refuses two tensors whose byte ranges meet, even if their elements interleave.
    pub fn expect_apart_from(&self, other: &Self) -> Result<()> {
        let allocation = |stored: &Self| stored.tensor.handle.memory.descriptor().id;
        let meet = self.bytes.start.max(other.bytes.start) < self.bytes.end.min(other.bytes.end);
        if meet && allocation(self) == allocation(other) {
            return Err(Error::Aliased { operand: self.operand, other: other.operand });
        }
        Ok(())
    }

    /// Requires each axis to step over all that the axes with smaller strides span.
    pub fn expect_distinct_elements(&self) -> Result<()> {
        let (shape, strides) = (self.tensor.shape(), self.tensor.strides());
        if self.bytes.is_empty() {
            return Ok(());
        }
        let moving = || (0..shape.len()).filter(|&axis| shape[axis] > 1);
        for axis in moving() {
            let inner = moving().filter(|&other| (strides[other], other) < (strides[axis], axis));
            let expected =
                1 + inner.map(|other| strides[other] * (shape[other] - 1)).sum::<usize>();
            if strides[axis] < expected {
                let (operand, found) = (self.operand, strides[axis]);
                return Err(Error::SelfOverlap { operand, axis, expected, found });
            }
        }
        Ok(())
    }
}

/// The tensor's handle, moved back by `start` elements.
pub fn rewound(tensor: &TensorHandle, start: usize) -> Handle {
    let mut handle = tensor.handle.clone();
    handle.offset_start =
        handle.offset_start.map(|offset| offset - (start * tensor.dtype.size()) as u64);
    handle
}

fn spanned_bytes(operand: Operand, tensor: &TensorHandle) -> Result<usize> {
    if element_count(operand, tensor.shape())? == 0 {
        return Ok(0);
    }
    let size = tensor.dtype.size();
    let mut axes = tensor.shape().iter().zip(tensor.strides().iter()).enumerate();
    axes.try_fold(size, |bytes, (axis, (&extent, &stride))| {
        (extent - 1)
            .checked_mul(stride)
            .and_then(|elements| elements.checked_mul(size)?.checked_add(bytes))
            .ok_or(Error::Overflow { operand, axis })
    })
}

/// A tensor without gaps that the device has room for, not yet allocated.
#[derive(Clone, Debug)]
pub struct Packed {
    shape: Shape,
    strides: Strides,
    dtype: ElemType,
    bytes: usize,
}

impl Packed {
    pub fn new(
        device: &DeviceProperties,
        operand: Operand,
        shape: &[usize],
        dtype: ElemType,
        order: MemoryOrder,
    ) -> Result<Self> {
        let bytes = element_count(operand, shape)?.saturating_mul(dtype.size());
        expect_within("bytes in one buffer", bytes, device.memory.max_page_size)?;

        let channel = (order == MemoryOrder::ChannelsLast && shape.len() > 2).then_some(1);
        let others = (0..shape.len()).rev().filter(|&axis| Some(axis) != channel);
        let mut strides = Strides::from(shape);
        let mut stride = 1;
        for axis in channel.into_iter().chain(others) {
            strides[axis] = stride;
            stride *= shape[axis].max(1);
        }
        Ok(Self { shape: shape.into(), strides, dtype, bytes })
    }

    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    pub fn layout(&self) -> Layout {
        Layout::new(&self.shape, &self.strides, 0, self.dtype)
    }

    pub fn allocate(&self, client: &Client) -> TensorHandle {
        // Not every runtime can allocate nothing.
        let handle = client.empty(self.bytes.max(self.dtype.size()));
        self.clone().over(handle)
    }

    pub fn over(self, handle: Handle) -> TensorHandle {
        TensorHandle::new(handle, self.shape, self.strides, self.dtype)
    }
}
