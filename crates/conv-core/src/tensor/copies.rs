//! Filling, copying and joining tensors on the device.

use cubecl::prelude::{Client, ElemType};

use super::{MemoryOrder, TensorHandle, empty, narrow, reshape, views::extent};
use crate::{
    Error, Operand, Policy, Result,
    internal::{
        Copying, Operands, Stored, Target, can_launch, clear, copy_call, element_count,
        expect_shape, expect_type,
    },
};

/// The axes that one launch can have.
const MOST_AXES: usize = 5;

/// A packed tensor of zeros.
///
/// # Errors
///
/// As [`empty`], and if the device lacks the type.
pub fn zeros(
    client: &Client,
    shape: impl AsRef<[usize]>,
    dtype: ElemType,
    order: MemoryOrder,
) -> Result<TensorHandle> {
    let tensor = empty(client, shape, dtype, order)?;
    let shape = [element_count(Operand::Tensor, tensor.shape())?];
    let row = TensorHandle::new(tensor.handle.clone(), shape, [1], dtype);
    let mut operands = Operands::new(client);
    let layout =
        operands.output(Operand::Tensor, Target::<()>::Given(&row), &shape, dtype, order)?;
    let call = operands.schedule(Policy::new(), |schedule| clear(schedule, "clear", &layout))?;
    if can_launch(client, &[&tensor.handle], &[])? {
        call.launch()?;
    }
    Ok(tensor)
}

/// Overwrites `output` with `input`, which has its shape and type and any layout.
///
/// # Errors
///
/// If the two disagree or share memory, or if `output` overlaps itself.
#[doc(alias = "contiguous")]
pub fn copy_into(client: &Client, input: &TensorHandle, output: &TensorHandle) -> Result<()> {
    expect_shape(Operand::Output, input.shape(), output.shape())?;
    expect_type(Operand::Output, input.dtype, output.dtype)?;
    let source = Stored::check(client, Operand::Input, input)?;
    let target = Stored::check(client, Operand::Output, output)?;
    target.expect_distinct_elements()?;
    target.expect_apart_from(&source)?;
    if input.shape().contains(&0) {
        return Ok(());
    }

    let mut parts = vec![[input.clone(), output.clone()]];
    while parts[0][0].shape().len() > MOST_AXES {
        parts = split_along_shortest_axis(&parts)?;
    }
    // Every part is checked before the first is written.
    let calls =
        parts.iter().map(|[input, output]| copy_call(client, input, output, Copying::Fastest));
    calls.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|call| call.launch())
}

/// Pairs of one shape, as pairs that have one axis fewer.
fn split_along_shortest_axis(pairs: &[[TensorHandle; 2]]) -> Result<Vec<[TensorHandle; 2]>> {
    let mut shape = pairs[0][0].shape().to_vec();
    let axis = (0..shape.len()).min_by_key(|&axis| shape[axis]).unwrap_or(0);
    let count = shape.remove(axis);
    let part = |tensor, index| reshape(&narrow(tensor, axis, index..=index)?, &shape);
    let parts = pairs.iter().flat_map(|pair| (0..count).map(move |index| (pair, index)));
    parts.map(|([input, output], index)| Ok([part(input, index)?, part(output, index)?])).collect()
}

/// Joins tensors along one axis, in a new tensor with the memory order of the first.
///
/// # Errors
///
/// If there is no tensor or no such axis, or if the tensors differ in their type or another axis.
#[doc(alias = "cat")]
pub fn concat<'a>(
    client: &Client,
    tensors: impl IntoIterator<Item = &'a TensorHandle>,
    axis: usize,
) -> Result<TensorHandle> {
    let tensors = Vec::from_iter(tensors);
    let first = *tensors.first().ok_or(Error::NoTensors)?;
    let (mut shape, mut ends) = (first.shape().to_vec(), vec![0usize]);
    extent(first, axis)?;
    for tensor in &tensors {
        shape[axis] = tensor.shape().get(axis).copied().unwrap_or(0);
        expect_shape(Operand::Input, &shape, tensor.shape())?;
        expect_type(Operand::Input, first.dtype, tensor.dtype)?;
        let end = ends[ends.len() - 1].checked_add(shape[axis]);
        ends.push(end.ok_or(Error::Overflow { operand: Operand::Output, axis })?);
    }
    shape[axis] = ends[tensors.len()];
    let joined = empty(client, shape, first.dtype, MemoryOrder::of(first))?;
    for (tensor, &[start, end]) in tensors.into_iter().zip(ends.array_windows()) {
        copy_into(client, tensor, &narrow(&joined, axis, start..end)?)?;
    }
    Ok(joined)
}
