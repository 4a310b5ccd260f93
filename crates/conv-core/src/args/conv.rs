//! The arguments of convolution and transposed convolution.

use super::{
    Border,
    slide::{Axis, End, Slide, output_shape, three_axes},
};
use crate::{
    Error, Operand, PadMode, PadModes, PerAxis, Result,
    internal::{element_count, expect_extent, expect_filled, expect_image},
};

/// The stride, padding, dilation and groups of a convolution over `D` spatial axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct ConvArgs<const D: usize> {
    pub(super) slide: Slide<D>,
    pub(super) modes: [PadMode; D],
    groups: usize,
}

impl<const D: usize> ConvArgs<D> {
    /// Stride 1, no padding, no dilation and one group.
    pub fn new() -> Self {
        Self { slide: Slide::new(), modes: [PadMode::Zeros; D], groups: 1 }
    }

    crate::setters!(slide: stride, padding, dilation);
    crate::getters!(slide: get_stride, get_padding, get_dilation);
    crate::getters!(get_groups = groups);

    /// What the padding of each axis holds.
    pub fn get_padding_mode(&self) -> [PadMode; D] {
        self.modes
    }

    /// Sets what the padding holds, for all axes or for each. The default is zeros.
    pub fn padding_mode(self, padding_mode: impl Into<PadModes<D>>) -> Self {
        Self { modes: padding_mode.into().0, ..self }
    }

    /// Splits the channels into groups that do not mix. The default is 1.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// `[N, out, *windows]` for an input of `[N, in, *size]` and a weight of `[out, in/groups, *kernel]`.
    ///
    /// # Errors
    ///
    /// If an argument is 0, the shapes disagree, no window fits, a padding is too long for its mode,
    /// or a size overflows.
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
        let mut geometry = self.resolved(false, input[0], weight[0], axes)?;
        for (index, mode) in self.modes.into_iter().enumerate() {
            let axis = axes[3 - D + index];
            let (before, after) = self.slide.sliding_padding(index, axis.input, axis.span());
            mode.expect_serves(index + 2, axis.input, before.max(after))?;
            if mode != PadMode::Zeros && axis.leaves_input() {
                let after = axis.index_bound() - axis.input - before;
                geometry.borders[3 - D + index] = Border { mode, before, after };
            }
        }
        Ok(geometry)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.groups == 0 {
            return Err(Error::invalid("groups", 0, "at least 1"));
        }
        self.slide.validate()
    }

    fn expect_operands(&self, input: &[usize], weight: &[usize]) -> Result<()> {
        expect_image(Operand::Input, input, D)?;
        expect_image(Operand::Weight, weight, D)?;
        expect_filled(Operand::Weight, weight, 0..1)?;
        self.expect_groups_divide(Operand::Input, 1, input[1])?;
        self.expect_groups_divide(Operand::Weight, 0, weight[0])
    }

    fn expect_groups_divide(&self, operand: Operand, axis: usize, channels: usize) -> Result<()> {
        if channels.is_multiple_of(self.groups) {
            return Ok(());
        }
        Err(Error::Groups { operand, axis, channels, groups: self.groups })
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
        let borders = [Border::default(); 3];
        Ok(ConvGeometry { transposed, groups: self.groups, axes, borders, output_shape })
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
    pub(super) conv: ConvArgs<D>,
    pub(super) ends: [End; D],
}

impl<const D: usize> ConvTransposeArgs<D> {
    /// Stride 1, no padding of either kind, no dilation and one group.
    pub fn new() -> Self {
        Self { conv: ConvArgs::new(), ends: [End::Padding(0); D] }
    }

    crate::setters!(conv: stride, padding, dilation, groups);
    crate::getters!(conv: get_stride, get_padding, get_dilation, get_groups);

    /// The output padding, unless an output size was asked for in its place.
    pub fn get_output_padding(&self) -> Option<[usize; D]> {
        let paddings = self
            .ends
            .iter()
            .filter_map(|end| if let End::Padding(padding) = *end { Some(padding) } else { None });
        Vec::from_iter(paddings).try_into().ok()
    }

    /// The output size, if one was asked for.
    pub fn get_output_size(&self) -> Option<[usize; D]> {
        let sizes = self
            .ends
            .iter()
            .filter_map(|end| if let End::Size(size) = *end { Some(size) } else { None });
        Vec::from_iter(sizes).try_into().ok()
    }

    /// Lengthens the end of each output axis, by less than the stride or the dilation.
    pub fn output_padding(self, output_padding: impl Into<PerAxis<D>>) -> Self {
        Self { ends: output_padding.into().0.map(End::Padding), ..self }
    }

    /// Asks for an output of this size, in place of the output padding that gives it.
    pub fn output_size(self, output_size: impl Into<PerAxis<D>>) -> Self {
        Self { ends: output_size.into().0.map(End::Size), ..self }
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
            self.conv.slide.spreading(index, input[index + 2], weight[index + 2], self.ends[index])
        })?;
        // No overflow: the groups divide weight axis 0, and the weight's size was checked.
        self.conv.resolved(true, input[0], weight[1] * self.conv.groups, axes)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        self.conv.validate()?;
        for (spatial_axis, &end) in self.ends.iter().enumerate() {
            let limit = self.conv.slide.output_padding_limit(spatial_axis);
            if let End::Padding(found) = end
                && found >= limit
            {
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

/// The arguments of either convolution.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub enum EitherArgs<const D: usize> {
    Plain(ConvArgs<D>),
    Transposed(ConvTransposeArgs<D>),
}

impl<const D: usize> EitherArgs<D> {
    pub fn geometry(&self, input: &[usize], weight: &[usize]) -> Result<ConvGeometry> {
        match self {
            Self::Plain(args) => args.geometry(input, weight),
            Self::Transposed(args) => args.geometry(input, weight),
        }
    }

    /// Whether no input, of any size, has padding after its last axis.
    pub fn ends_unpadded(&self) -> bool {
        matches!(self, Self::Plain(args) if args.slide.fixed_padding_after(D - 1) == Some(0))
    }

    pub fn strides(&self) -> [usize; D] {
        let (Self::Plain(args) | Self::Transposed(ConvTransposeArgs { conv: args, .. })) = self;
        args.slide.stride
    }

    /// The shape of the input that goes with this weight and the batch of this gradient.
    pub fn input_shape(
        &self,
        grad_output: &[usize],
        weight: &[usize],
        size: [usize; D],
    ) -> Result<Vec<usize>> {
        expect_image(Operand::GradOutput, grad_output, D)?;
        expect_image(Operand::Weight, weight, D)?;
        let channels = match self {
            Self::Plain(args) => weight[1].checked_mul(args.groups),
            Self::Transposed(_) => Some(weight[0]),
        };
        let channels = channels.ok_or(Error::Overflow { operand: Operand::GradInput, axis: 1 })?;
        Ok([&[grad_output[0], channels], &size[..]].concat())
    }

    /// The shape of the weight between this input and this gradient.
    pub fn weight_shape(
        &self,
        input: &[usize],
        grad_output: &[usize],
        kernel: [usize; D],
    ) -> Result<Vec<usize>> {
        expect_image(Operand::Input, input, D)?;
        expect_image(Operand::GradOutput, grad_output, D)?;
        let (args, whole, split) = match self {
            Self::Plain(args) => (args, grad_output[1], input[1]),
            Self::Transposed(args) => (&args.conv, input[1], grad_output[1]),
        };
        args.validate()?;
        args.expect_groups_divide(Operand::Input, 1, input[1])?;
        args.expect_groups_divide(Operand::GradOutput, 1, grad_output[1])?;
        Ok([&[whole, split / args.groups], &kernel[..]].concat())
    }
}

/// Either convolution resolved against an input and a weight.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct ConvGeometry {
    pub transposed: bool,
    pub groups: usize,
    pub axes: [Axis; 3],
    pub borders: [Border; 3],
    pub output_shape: Vec<usize>,
}

impl ConvGeometry {
    /// The convolution of the other kind that takes an output's gradient to this input's.
    pub fn reversed(&self, input: &[usize]) -> Self {
        let axes = self.axes.map(Axis::reversed);
        Self { transposed: !self.transposed, axes, output_shape: input.into(), ..*self }
    }
}
