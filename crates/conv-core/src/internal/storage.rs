//! The memory behind a tensor: checking a caller's, and laying out a new one.

use std::ops::Range;

use cubecl::{
    prelude::{Client, DeviceProperties, ElemType},
    server::Handle,
    zspace::{Shape, Strides},
};

use super::{Layout, allocate, element_count, expect_within, release_memory_with_thread};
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
        let handle = &tensor.handle;
        if handle.service != client.service_id() {
            return Err(Error::ForeignDevice { operand });
        }
        expect_strides(operand, tensor)?;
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

    /// Refuses a placeholder.
    pub fn expect_memory(&self) -> Result<()> {
        expect_memory(self.operand, self.tensor)
    }

    /// The bytes of [`Self::aligned_handle`] that the tensor needs.
    pub fn bound_bytes(&self) -> usize {
        (self.lead + self.bytes.end - self.bytes.start) as usize
    }

    /// Refuses two tensors unless they can be shown to share no byte.
    pub fn expect_apart_from(&self, other: &Self) -> Result<()> {
        let meet = self.bytes.start.max(other.bytes.start) < self.bytes.end.min(other.bytes.end);
        if meet && share_allocation(self.tensor, other.tensor) && !self.interleaves_with(other) {
            return Err(Error::Aliased { operand: self.operand, other: other.operand });
        }
        Ok(())
    }

    pub fn expect_another_buffer_than(&self, other: &Self) -> Result<()> {
        if share_allocation(self.tensor, other.tensor) {
            return Err(Error::SharedBuffer { operand: self.operand, other: other.operand });
        }
        Ok(())
    }

    /// Whether there is a stride within each step of which the two keep to different bytes.
    fn interleaves_with(&self, other: &Self) -> bool {
        // Single bytes may be written as whole words.
        let has_words = [self, other].iter().all(|stored| stored.tensor.dtype.size() > 1);
        let is_period = |period: u64| {
            let gap = (other.bytes.start % period + period - self.bytes.start % period) % period;
            self.span_within(period) <= gap && other.span_within(period) <= period - gap
        };
        has_words && self.axes().chain(other.axes()).map(|(_, stride)| stride).any(is_period)
    }

    /// The bytes that the tensor spans, apart from its steps by whole periods.
    fn span_within(&self, period: u64) -> u64 {
        let steps = self.axes().map(|(extent, stride)| (extent - 1) * (stride % period));
        self.tensor.dtype.size() as u64 + steps.sum::<u64>()
    }

    /// The extent, and the stride in bytes, of each axis that moves.
    fn axes(&self) -> impl Iterator<Item = (u64, u64)> {
        let size = self.tensor.dtype.size();
        let axes = self.tensor.shape().iter().zip(self.tensor.strides().iter());
        axes.filter(|&(&extent, &stride)| extent > 1 && stride > 0)
            .map(move |(&extent, &stride)| (extent as u64, (stride * size) as u64))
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

/// The size that marks a placeholder's buffer. No device has one as large.
pub const PLACEHOLDER_BYTES: u64 = 1 << 62;

pub fn expect_memory(operand: Operand, tensor: &TensorHandle) -> Result<()> {
    if tensor.handle.size() == PLACEHOLDER_BYTES {
        return Err(Error::Placeholder { operand });
    }
    Ok(())
}

/// Requires one plain stride for each axis.
pub fn expect_strides(operand: Operand, tensor: &TensorHandle) -> Result<()> {
    let (expected, found) = (tensor.shape().len(), tensor.strides().len());
    if tensor.metadata.is_tiled() {
        return Err(Error::Tiled { operand });
    }
    if found == expected { Ok(()) } else { Err(Error::StrideCount { operand, expected, found }) }
}

/// Whether each element of one tensor is the same element of the other.
pub fn is_same_view(one: &TensorHandle, other: &TensorHandle) -> bool {
    let start = |tensor: &TensorHandle| tensor.handle.offset_start.unwrap_or(0);
    share_allocation(one, other)
        && (start(one), one.dtype, &one.metadata) == (start(other), other.dtype, &other.metadata)
}

fn share_allocation(one: &TensorHandle, other: &TensorHandle) -> bool {
    one.handle.memory.descriptor().id == other.handle.memory.descriptor().id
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

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    pub fn layout(&self) -> Layout {
        Layout::new(&self.shape, &self.strides, 0, self.dtype)
    }

    pub fn allocate(&self, client: &Client) -> TensorHandle {
        release_memory_with_thread(client);
        // Not every runtime can allocate nothing.
        let handle = allocate(client, self.bytes.max(self.dtype.size()));
        self.clone().over(handle)
    }

    pub fn over(self, handle: Handle) -> TensorHandle {
        TensorHandle::new(handle, self.shape, self.strides, self.dtype)
    }
}
