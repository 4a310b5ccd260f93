//! A short queue of frames on the device.

use std::ops::RangeBounds;

use cubecl::prelude::Client;

use crate::{
    Result,
    internal::{Copying, copy_call, expect_allocated},
    tensor::{self, MemoryOrder, TensorHandle},
};

/// The axis along which a signal arrives.
pub const TIME: usize = 2;

pub fn frame_count(tensor: &TensorHandle) -> usize {
    tensor.shape()[TIME]
}

pub fn some_frames(tensor: &TensorHandle, range: impl RangeBounds<usize>) -> Result<TensorHandle> {
    tensor::narrow(tensor, TIME, range)
}

/// The shape of a tensor with another number of frames.
pub fn with_frames(tensor: &TensorHandle, frames: usize) -> Vec<usize> {
    let mut shape = tensor.shape().to_vec();
    shape[TIME] = frames;
    shape
}

/// Makes all of a stream's copies with one kernel.
pub struct Copier {
    pub client: Client,
    pub order: MemoryOrder,
    copying: Copying,
    zero: TensorHandle,
}

impl Copier {
    /// For tensors that are like `window`.
    pub fn new(client: &Client, window: &TensorHandle, order: MemoryOrder) -> Result<Self> {
        // Long enough for one element of any type.
        let zero = TensorHandle::new(
            tensor::upload(client, [2], &[0i32; 2])?.handle,
            [1],
            [1],
            window.dtype,
        );
        let copying = Copying::Alike(window.shape().iter().product());
        Ok(Self { client: client.clone(), order, copying, zero })
    }

    pub fn copy(&self, from: &TensorHandle, to: &TensorHandle) -> Result<()> {
        copy_call(&self.client, from, to, self.copying)?.launch()
    }

    /// A view of zeros.
    pub fn zeros(&self, shape: &[usize]) -> Result<TensorHandle> {
        tensor::expand(&self.zero, shape)
    }

    /// Fails now if the device is full, while the stream is still unchanged.
    pub fn allocate(&self, shape: &[usize]) -> Result<TensorHandle> {
        let tensor = tensor::empty(&self.client, shape, self.zero.dtype, self.order)?;
        expect_allocated(&self.client, &tensor.handle).map(|()| tensor)
    }
}

/// Frames that start at the front of a tensor of fixed size.
pub struct Frames {
    pub length: usize,
    pub buffer: TensorHandle,
    /// Frames that move forward go here, since a copy may not overlap its source.
    spare: TensorHandle,
}

impl Frames {
    /// The unused frames are zeros, so that a kernel which reads them meets nothing slow or undefined.
    pub fn new(copier: &Copier, shape: &[usize]) -> Result<Self> {
        let cleared = || {
            let tensor = copier.allocate(shape)?;
            copier.copy(&copier.zeros(shape)?, &tensor).map(|()| tensor)
        };
        Ok(Self { length: 0, buffer: cleared()?, spare: cleared()? })
    }

    pub fn capacity(&self) -> usize {
        frame_count(&self.buffer)
    }

    /// Appends as many of the frames as fit, and returns the rest.
    pub fn fill(&mut self, copier: &Copier, frames: &TensorHandle) -> Result<TensorHandle> {
        let count = frame_count(frames).min(self.capacity() - self.length);
        let place = some_frames(&self.buffer, self.length..self.length + count)?;
        copier.copy(&some_frames(frames, ..count)?, &place)?;
        self.length += count;
        some_frames(frames, count..)
    }

    /// Appends the frames, and drops the oldest to make room for them.
    pub fn keep_last(&mut self, copier: &Copier, frames: &TensorHandle) -> Result<()> {
        let last = some_frames(frames, frame_count(frames).saturating_sub(self.capacity())..)?;
        self.drop_first(
            copier,
            (self.length + frame_count(&last)).saturating_sub(self.capacity()),
        )?;
        self.fill(copier, &last).map(drop)
    }

    pub fn drop_first(&mut self, copier: &Copier, count: usize) -> Result<()> {
        let kept = self.length.saturating_sub(count);
        let from = some_frames(&self.buffer, self.length - kept..self.length)?;
        copier.copy(&from, &some_frames(&self.spare, ..kept)?)?;
        std::mem::swap(&mut self.buffer, &mut self.spare);
        self.length = kept;
        Ok(())
    }
}
