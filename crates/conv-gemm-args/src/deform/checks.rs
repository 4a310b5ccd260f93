//! Checking the offset and the mask against the other operands.

use conv_core::{
    Error, Operand, Result,
    internal::{ConvGeometry, Operands, expect_float, expect_rank, expect_shape, expect_type},
    tensor::{Element, TensorHandle},
};

use super::{DeformOperands, taps::Deformation};

/// The number of groups in an offset of this shape, for an input with so many channels.
pub fn offset_groups(geometry: &ConvGeometry, channels: usize, offset: &[usize]) -> Result<usize> {
    let output = &geometry.output_shape;
    expect_rank(Operand::Offset, output.len(), offset)?;
    expect_shape(Operand::Offset, &with_channels(output, offset[1]), offset)?;
    let taps = geometry.axes.iter().map(|axis| axis.kernel).product::<usize>();
    let (found, per_group) = (offset[1], taps.saturating_mul(output.len() - 2));
    if found.is_multiple_of(per_group) && channels.is_multiple_of(found / per_group) {
        return Ok(found / per_group);
    }
    Err(Error::OffsetChannels { found, per_group, channels })
}

pub fn deformation<'a, W>(
    operands: &mut Operands<'a>,
    geometry: &ConvGeometry,
    &DeformOperands { input, offset, mask, .. }: &DeformOperands<'a, W>,
) -> Result<Deformation> {
    expect_float(Operand::Input, input.dtype)?;
    let (rank, channels) = (input.shape().len() - 2, input.shape()[1]);
    let groups = offset_groups(geometry, channels, offset.shape())?;
    let mask_shape = with_channels(offset.shape(), offset.shape()[1] / rank);
    mask.map(|mask| expect_shape(Operand::Mask, &mask_shape, mask.shape())).transpose()?;
    let mut check = |operand, tensor: &'a TensorHandle| {
        if tensor.dtype != input.dtype {
            expect_type(operand, f32::TYPE, tensor.dtype)?;
        }
        operands.input(operand, tensor)
    };
    Ok(Deformation {
        axes: geometry.axes,
        rank,
        channels,
        groups,
        offset: check(Operand::Offset, offset)?,
        mask: mask.map(|mask| check(Operand::Mask, mask)).transpose()?,
    })
}

fn with_channels(image: &[usize], channels: usize) -> Vec<usize> {
    [&[image[0], channels], &image[2..]].concat()
}
