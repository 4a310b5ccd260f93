//! Checks of shapes and types that name the operand and the axis at fault.

use std::ops::Range;

use cubecl::prelude::ElemType;
use half::{bf16, f16};

use crate::{Error, Operand, Result, Variant, tensor::Element};

pub fn expect_rank(operand: Operand, expected: usize, shape: &[usize]) -> Result<()> {
    match shape.len() {
        found if found == expected => Ok(()),
        found => Err(Error::Rank { operand, expected, found }),
    }
}

pub fn expect_extent(operand: Operand, axis: usize, expected: usize, found: usize) -> Result<()> {
    if expected == found { Ok(()) } else { Err(Error::Extent { operand, axis, expected, found }) }
}

pub fn expect_shape(operand: Operand, expected: &[usize], found: &[usize]) -> Result<()> {
    expect_rank(operand, expected.len(), found)?;
    (0..expected.len())
        .try_for_each(|axis| expect_extent(operand, axis, expected[axis], found[axis]))
}

pub fn expect_filled(operand: Operand, shape: &[usize], mut axes: Range<usize>) -> Result<()> {
    match axes.find(|&axis| shape[axis] == 0) {
        Some(axis) => Err(Error::EmptyAxis { operand, axis }),
        None => Ok(()),
    }
}

/// A batch, which may be empty, and `1 + spatial_rank` more axes, which may not.
pub fn expect_image(operand: Operand, shape: &[usize], spatial_rank: usize) -> Result<()> {
    expect_rank(operand, spatial_rank + 2, shape)?;
    expect_filled(operand, shape, 1..shape.len())?;
    element_count(operand, shape).map(drop)
}

/// The product of a shape. An empty axis does not excuse an overflow among the others, so after
/// this check any product of its extents is safe.
pub fn element_count(operand: Operand, shape: &[usize]) -> Result<usize> {
    let count = shape.iter().enumerate().try_fold(1usize, |count, (axis, &extent)| {
        count.checked_mul(extent.max(1)).ok_or(Error::Overflow { operand, axis })
    })?;
    Ok(if shape.contains(&0) { 0 } else { count })
}

pub fn expect_type(operand: Operand, expected: ElemType, found: ElemType) -> Result<()> {
    if expected == found { Ok(()) } else { Err(Error::Type { operand, expected, found }) }
}

pub fn expect_float(operand: Operand, found: ElemType) -> Result<()> {
    if [f32::TYPE, f16::TYPE, bf16::TYPE].contains(&found) {
        return Ok(());
    }
    Err(Error::UnsupportedType { operand, expected: "f32, f16 or bf16", found })
}

pub fn expect_within(resource: &'static str, needed: usize, allowed: u64) -> Result<()> {
    let needed = needed as u64;
    if needed <= allowed { Ok(()) } else { Err(Error::DeviceLimit { resource, needed, allowed }) }
}

pub fn unavailable<T>(variant: Variant, reason: &'static str) -> Result<T> {
    Err(Error::VariantUnavailable { variant, reason })
}

pub fn not_offered<T>(variant: Variant) -> Result<T> {
    unavailable(variant, "this operation has no such kernel")
}

/// A product for comparing with a limit, where an overflow must stay large.
pub fn saturating_product(factors: impl IntoIterator<Item = usize>) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}
