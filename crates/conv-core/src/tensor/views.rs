//! Other views of a tensor's memory. None of them allocates or launches anything.

use std::ops::{Bound, RangeBounds};

use super::TensorHandle;
use crate::{
    Error, Operand, Result,
    internal::{element_count, expect_extent, expect_strides},
};

const TENSOR: Operand = Operand::Tensor;

/// A range of one axis, such as some channels or some frames.
///
/// # Errors
///
/// If the tensor has no such axis, or if the range is not within it.
#[doc(alias = "slice")]
pub fn narrow(
    tensor: &TensorHandle,
    axis: usize,
    range: impl RangeBounds<usize>,
) -> Result<TensorHandle> {
    expect_strides(TENSOR, tensor)?;
    let extent = extent(tensor, axis)?;
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => extent,
    };
    if start > end || end > extent {
        return Err(Error::AxisRange { axis, start, end, extent });
    }
    let mut view = tensor.clone();
    view.metadata.shape_mut()[axis] = end - start;
    // An empty view stays where it was, since its start could lie past the buffer.
    if !view.shape().contains(&0) {
        let bytes = [start, tensor.strides()[axis], tensor.dtype.size()]
            .into_iter()
            .try_fold(1u64, |bytes, factor| bytes.checked_mul(factor as u64));
        let offset =
            bytes.and_then(|bytes| bytes.checked_add(view.handle.offset_start.unwrap_or(0)));
        view.handle.offset_start = Some(offset.ok_or(Error::Overflow { operand: TENSOR, axis })?);
    }
    Ok(view)
}

/// The axes in another order: axis `i` of the view is the tensor's `axes[i]`.
///
/// # Errors
///
/// If `axes` does not name each axis once.
#[doc(alias = "transpose")]
pub fn permute(tensor: &TensorHandle, axes: impl AsRef<[usize]>) -> Result<TensorHandle> {
    expect_strides(TENSOR, tensor)?;
    let (axes, rank) = (axes.as_ref(), tensor.shape().len());
    let refusal = || Error::Permutation { rank, found: axes.into() };
    if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
        return Err(refusal());
    }
    let mut view = tensor.clone();
    view.metadata.permute(axes).map_err(|_| refusal())?;
    Ok(view)
}

/// The same elements, in the same logical order, under another shape.
///
/// Any axis can be split. Neighbouring axes can be joined where the outer one steps over exactly
/// the inner one, as all do in a packed channels-first tensor.
///
/// # Errors
///
/// If the shape has another number of elements, or if it would need a copy.
#[doc(alias = "view")]
pub fn reshape(tensor: &TensorHandle, shape: impl AsRef<[usize]>) -> Result<TensorHandle> {
    expect_strides(TENSOR, tensor)?;
    let (from, to) = (&tensor.shape()[..], shape.as_ref());
    let count = element_count(TENSOR, from)?;
    if count != element_count(TENSOR, to)? {
        return Err(Error::ReshapeCount { from: from.into(), to: to.into() });
    }
    let axes = from.iter().copied().zip(tensor.strides().iter().copied());
    let mut axes = axes.filter(|&(extent, _)| extent > 1 && count > 0).rev();
    // The elements of the old axes that are yet to be shared out, which lie `step` apart.
    let (mut left, mut step) = (1usize, 1usize);
    let mut strides = vec![1; to.len()];
    for (stride, &extent) in strides.iter_mut().zip(to).rev().filter(|_| count > 0) {
        while !left.is_multiple_of(extent) {
            match axes.next() {
                Some(axis) if left == 1 => (left, step) = axis,
                Some((outer, outer_step)) if Some(outer_step) == step.checked_mul(left) => {
                    left *= outer;
                }
                _ => {
                    let strides = tensor.strides().to_vec();
                    return Err(Error::ReshapeNeedsCopy {
                        from: from.into(),
                        strides,
                        to: to.into(),
                    });
                }
            }
        }
        *stride = step;
        (left, step) = (left / extent, step.saturating_mul(extent));
    }
    Ok(TensorHandle::new(tensor.handle.clone(), to, &strides[..], tensor.dtype))
}

/// The tensor repeated along its axes of length 1, and along new axes before its first.
///
/// The view can be an input, and cannot be an output.
///
/// # Errors
///
/// If the shape has fewer axes, or changes an axis whose length is not 1.
#[doc(alias = "broadcast")]
pub fn expand(tensor: &TensorHandle, shape: impl AsRef<[usize]>) -> Result<TensorHandle> {
    expect_strides(TENSOR, tensor)?;
    let (from, to) = (tensor.shape(), shape.as_ref());
    let too_many = Error::Rank { operand: TENSOR, expected: to.len(), found: from.len() };
    let added = to.len().checked_sub(from.len()).ok_or(too_many)?;
    element_count(TENSOR, to)?;
    let mut strides = vec![0; to.len()];
    for axis in (0..from.len()).filter(|&axis| from[axis] != 1 || to[added + axis] == 1) {
        expect_extent(TENSOR, axis, to[added + axis], from[axis])?;
        strides[added + axis] = tensor.strides()[axis];
    }
    Ok(TensorHandle::new(tensor.handle.clone(), to, &strides[..], tensor.dtype))
}

pub(super) fn extent(tensor: &TensorHandle, axis: usize) -> Result<usize> {
    let rank = tensor.shape().len();
    tensor.shape().get(axis).copied().ok_or(Error::NoSuchAxis { axis, rank })
}
