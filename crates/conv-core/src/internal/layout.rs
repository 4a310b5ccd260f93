//! A tensor as planning sees it: five axes, their strides, and no device.

use std::ops::Range;

use cubecl::prelude::ElemType;

use super::saturating_product;

pub const BATCH: usize = 0;
pub const CHANNEL: usize = 1;
/// The last spatial axis.
pub const WIDTH: usize = 4;

/// Which of a call's buffers a tensor lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// None yet, so the tensor can be planned for and not launched on.
    Unbound,
    Operand(usize),
    Workspace(usize),
}

/// A tensor with batch, channel and three spatial axes. Axes that it lacks are 1 long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub shape: [usize; 5],
    /// In elements, and 0 on every axis that is 1 long.
    pub strides: [usize; 5],
    /// Elements from the start of the bound buffer to the first of the tensor.
    pub start: usize,
    pub dtype: ElemType,
    pub buffer: Buffer,
}

impl Layout {
    /// Lifts up to five axes: the first two keep their place, and the rest go to the end.
    pub fn new(shape: &[usize], strides: &[usize], start: usize, dtype: ElemType) -> Self {
        let mut layout =
            Self { shape: [1; 5], strides: [0; 5], start, dtype, buffer: Buffer::Unbound };
        for (axis, (&extent, &stride)) in shape.iter().zip(strides).enumerate() {
            let lifted = if axis < 2 { axis } else { axis + 5 - shape.len() };
            layout.shape[lifted] = extent;
            layout.strides[lifted] = if extent > 1 { stride } else { 0 };
        }
        layout
    }

    /// `length` neighbouring elements.
    pub fn row(length: usize, dtype: ElemType) -> Self {
        Self::new(&[1, 1, length], &[0, 0, 1], 0, dtype)
    }

    /// A tensor without gaps, in logical order but for `lane_axis`, which is the fastest.
    pub fn packed(shape: [usize; 5], lane_axis: usize, dtype: ElemType) -> Self {
        let (mut strides, mut stride) = ([0; 5], 1usize);
        for axis in [lane_axis].into_iter().chain((0..5).rev().filter(|&axis| axis != lane_axis)) {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis]);
        }
        Self::new(&shape, &strides, 0, dtype)
    }

    /// The same memory under other axes, which must reach no further.
    pub fn with_axes(&self, shape: &[usize], strides: &[usize]) -> Self {
        Self { buffer: self.buffer, ..Self::new(shape, strides, self.start, self.dtype) }
    }

    pub fn narrow(mut self, axis: usize, range: &Range<usize>) -> Self {
        self.start += range.start * self.strides[axis];
        self.shape[axis] = range.len();
        self.with_axes(&self.shape, &self.strides)
    }

    /// The same image with its volume as one row, if there are no gaps between its rows.
    pub fn as_one_row(&self) -> Option<Self> {
        let (mut length, mut step) = (1, 0);
        for axis in (2..=WIDTH).rev().filter(|&axis| self.shape[axis] > 1) {
            if length == 1 {
                step = self.strides[axis];
            }
            if step.checked_mul(length) != Some(self.strides[axis]) {
                return None;
            }
            length *= self.shape[axis];
        }
        let ([batch, channels, ..], [batch_step, channel_step, ..]) = (self.shape, self.strides);
        let (shape, strides) =
            ([batch, channels, 1, 1, length], [batch_step, channel_step, 0, 0, step]);
        Some(Self { shape, strides, ..*self })
    }

    pub fn spatial(&self) -> [usize; 3] {
        let [_, _, spatial @ ..] = self.shape;
        spatial
    }

    pub fn bytes(&self) -> usize {
        saturating_product(self.shape).saturating_mul(self.dtype.size())
    }

    /// A bound on every offset into the buffer and every coordinate.
    pub fn index_bound(&self) -> usize {
        let axes = self.shape.iter().zip(self.strides);
        let last = axes.map(|(extent, stride)| extent.saturating_sub(1).saturating_mul(stride));
        let end = last.fold(self.start + 1, usize::saturating_add);
        self.shape.into_iter().fold(end, usize::max)
    }

    /// The widest vector along `axis`, up to `widest`, for which every access is aligned and whole.
    pub fn vector_width(&self, axis: usize, widest: usize) -> usize {
        if self.strides[axis] != 1 {
            return 1;
        }
        let others = (0..5).filter(|&other| other != axis).map(|other| self.strides[other]);
        let bits = others.fold(self.shape[axis] | self.start, |bits, stride| bits | stride);
        dividing_width(bits, widest)
    }

    /// [`CHANNEL`] or [`WIDTH`]: the one along which neighbouring units should lie.
    pub fn lane_axis(&self) -> usize {
        let mut spatial = self.strides[2..].iter().filter(|&&stride| stride > 0);
        let channel = self.strides[CHANNEL];
        if channel > 0 && spatial.all(|&stride| channel < stride) { CHANNEL } else { WIDTH }
    }
}

/// The largest power of two that divides `count`, up to `widest`, itself a power of two.
pub fn dividing_width(count: usize, widest: usize) -> usize {
    1 << (count | widest).trailing_zeros()
}

/// The length that cuts `total` into the fewest even parts of at most `most`, or of 1.
pub fn even_length(total: usize, most: usize) -> usize {
    total.div_ceil(total.div_ceil(most.max(1)))
}

/// `0..total` in parts of this length. The last may be shorter.
pub fn ranges(total: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..total).step_by(length).map(move |start| start..total.min(start + length))
}
