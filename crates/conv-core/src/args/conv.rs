//! The arguments of convolution and transposed convolution.

use super::slide::{Axis, Slide, output_shape, three_axes};
use crate::{
    Error, Operand, PerAxis, Result,
    internal::{element_count, expect_extent, expect_filled, expect_image},
};

/// The stride, padding, dilation and groups of a convolution over `D` spatial axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct ConvArgs<const D: usize> {
    slide: Slide<D>,
    groups: usize,
}

impl<const D: usize> ConvArgs<D> {
    /// Stride 1, no padding, no dilation and one group.
    pub fn new() -> Self {
        Self { slide: Slide::new(), groups: 1 }
    }

    crate::setters!(slide: stride, padding, dilation);

    /// Splits the channels into groups that do not mix. The default is 1.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// `[N, out, *windows]` for an input of `[N, in, *size]` and a weight of `[out, in/groups, *kernel]`.
    ///
    /// # Errors
    ///
    /// If an argument is 0, the shapes disagree, no window fits, or a size overflows.
    pub fn output_shape(&self, input: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
        Ok(self.geometry(input, weight)?.output_shape)
    }

    #[doc(hidden)]
    pub fn geometry(&self, input: &[usize], weight: &[usize]) -> Result<ConvGeometry> {
        self.validate()?;
        self.expect_operands(input, weight)?;
        expect_extent(Operand::Weight, 1, input[1] / self.groups, weight[1])?;
        let axes = three_axes::<D>(|index| {
            self.slide.sliding(index, input[index + 2], weight[index + 2], false)
        })?;
        self.resolved(false, input[0], weight[0], axes)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.groups == 0 {
            return Err(Error::ZeroGroups);
        }
        self.slide.validate()
    }

    fn expect_operands(&self, input: &[usize], weight: &[usize]) -> Result<()> {
        expect_image(Operand::Input, input, D)?;
        expect_image(Operand::Weight, weight, D)?;
        expect_filled(Operand::Weight, weight, 0..1)?;
        let groups = self.groups;
        for (operand, axis, channels) in
            [(Operand::Input, 1, input[1]), (Operand::Weight, 0, weight[0])]
        {
            if !channels.is_multiple_of(groups) {
                return Err(Error::Groups { operand, axis, channels, groups });
            }
        }
        Ok(())
    }

    fn resolved(
        &self,
        transposed: bool,
        batch: usize,
        channels: usize,
        axes: [Axis; 3],
    ) -> Result<ConvGeometry> {
        let output_shape = output_shape(batch, channels, &axes, D);
        element_count(Operand::Output, &output_shape)?;
        Ok(ConvGeometry { transposed, groups: self.groups, axes, output_shape })
    }
}

impl<const D: usize> Default for ConvArgs<D> {
    fn default() -> Self {
        Self::new()
    }
}

/// The arguments of the convolution that is transposed, and an output padding.
///
/// Padding crops the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct ConvTransposeArgs<const D: usize> {
    conv: ConvArgs<D>,
    output_padding: [usize; D],
}

impl<const D: usize> ConvTransposeArgs<D> {
    /// Stride 1, no padding of either kind, no dilation and one group.
    pub fn new() -> Self {
        Self { conv: ConvArgs::new(), output_padding: [0; D] }
    }

    crate::setters!(conv: stride, padding, dilation, groups);

    /// Lengthens the end of each output axis, by less than the stride or the dilation.
    pub fn output_padding(self, output_padding: impl Into<PerAxis<D>>) -> Self {
        Self { output_padding: output_padding.into().0, ..self }
    }

    /// `[N, out, *length]` for an input of `[N, in, *size]` and a weight of `[in, out/groups, *kernel]`.
    ///
    /// # Errors
    ///
    /// If an argument is 0, the shapes disagree, a padding is too large, or a size overflows.
    pub fn output_shape(&self, input: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
        Ok(self.geometry(input, weight)?.output_shape)
    }

    #[doc(hidden)]
    pub fn geometry(&self, input: &[usize], weight: &[usize]) -> Result<ConvGeometry> {
        self.validate()?;
        self.conv.expect_operands(input, weight)?;
        expect_extent(Operand::Weight, 0, input[1], weight[0])?;
        let axes = three_axes::<D>(|index| {
            let extra = self.output_padding[index];
            self.conv.slide.spreading(index, input[index + 2], weight[index + 2], extra)
        })?;
        // No overflow: the groups divide weight axis 0, and the weight's size was checked.
        self.conv.resolved(true, input[0], weight[1] * self.conv.groups, axes)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        self.conv.validate()?;
        for (spatial_axis, &found) in self.output_padding.iter().enumerate() {
            let limit = self.conv.slide.output_padding_limit(spatial_axis);
            if found >= limit {
                return Err(Error::OutputPadding { spatial_axis, limit, found });
            }
        }
        Ok(())
    }
}

impl<const D: usize> Default for ConvTransposeArgs<D> {
    fn default() -> Self {
        Self::new()
    }
}

/// Either convolution resolved against an input and a weight.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct ConvGeometry {
    pub transposed: bool,
    pub groups: usize,
    pub axes: [Axis; 3],
    pub output_shape: Vec<usize>,
}
