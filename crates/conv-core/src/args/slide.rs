//! How a window slides along each axis, and the checked output sizes that follow.

use crate::{Argument, Error, Operand, Padding, PerAxis, Result};

/// One spatial axis of an operation, with every size known and checked.
///
/// A stride or dilation that has no effect is made small, so that it cannot inflate addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
}

impl Axis {
    /// Stands in for an axis that a 1D or 2D operation does not have.
    pub const UNIT: Self =
        Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, before: 0 };

    /// The same axis as the gradient crosses it, from the output to the input.
    pub fn reversed(self) -> Self {
        Self { input: self.output, output: self.input, ..self }
    }

    /// From a window's first tap to its last, both included.
    pub fn span(&self) -> usize {
        self.dilation * (self.kernel - 1) + 1
    }

    /// A bound on every coordinate of a sliding window, padding included.
    pub fn index_bound(&self) -> usize {
        let last_start = (self.output - 1).saturating_mul(self.stride);
        last_start.saturating_add(self.span()).max(self.input + self.before)
    }

    /// Whether any sliding window has a tap outside the input.
    pub fn leaves_input(&self) -> bool {
        self.before > 0 || self.index_bound() > self.input
    }
}

/// Resolves `D` axes and puts unit axes before them, since kernels always work on three.
pub fn three_axes<const D: usize>(resolve: impl Fn(usize) -> Result<Axis>) -> Result<[Axis; 3]> {
    let mut axes = [Axis::UNIT; 3];
    for (index, axis) in axes[3 - D..].iter_mut().enumerate() {
        *axis = resolve(index)?;
    }
    Ok(axes)
}

/// The shape of an image with the last `rank` of `axes` as its output extents.
pub fn output_shape(batch: usize, channels: usize, axes: &[Axis; 3], rank: usize) -> Vec<usize> {
    let extents = axes[3 - rank..].iter().map(|axis| axis.output);
    [batch, channels].into_iter().chain(extents).collect()
}

pub fn expect_nonzero(argument: Argument, values: &[usize]) -> Result<()> {
    match values.iter().position(|&value| value == 0) {
        Some(spatial_axis) => Err(Error::ZeroArgument { argument, spatial_axis }),
        None => Ok(()),
    }
}

/// How far the end of a transposed convolution's output axis is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    Padding(usize),
    Size(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slide<const D: usize> {
    pub stride: [usize; D],
    /// `None` is [`Padding::Same`].
    pub padding: [Option<(usize, usize)>; D],
    dilation: [usize; D],
}

impl<const D: usize> Slide<D> {
    pub fn new() -> Self {
        const { assert!(1 <= D && D <= 3, "operations have one to three spatial axes") };
        Self { stride: [1; D], padding: [Some((0, 0)); D], dilation: [1; D] }
    }

    pub fn stride(self, stride: impl Into<PerAxis<D>>) -> Self {
        Self { stride: stride.into().0, ..self }
    }

    pub fn padding(self, padding: impl Into<Padding<D>>) -> Self {
        let padding = match padding.into() {
            Padding::Explicit(pairs) => pairs.map(Some),
            Padding::Same => [None; D],
        };
        Self { padding, ..self }
    }

    pub fn dilation(self, dilation: impl Into<PerAxis<D>>) -> Self {
        Self { dilation: dilation.into().0, ..self }
    }

    crate::getters!(get_stride = stride, get_dilation = dilation);

    pub fn get_padding(&self) -> Padding<D> {
        let is_explicit = self.padding.iter().all(Option::is_some);
        if is_explicit { self.padding.map(Option::unwrap_or_default).into() } else { Padding::Same }
    }

    pub fn validate(&self) -> Result<()> {
        expect_nonzero(Argument::Stride, &self.stride)?;
        expect_nonzero(Argument::Dilation, &self.dilation)
    }

    /// One more than the largest output padding of spatial axis `index`.
    pub fn output_padding_limit(&self, index: usize) -> usize {
        self.stride[index].max(self.dilation[index])
    }

    /// The padding after spatial axis `index`, unless it is whatever the last window needs.
    pub fn fixed_padding_after(&self, index: usize) -> Option<usize> {
        self.padding[index].map(|(_, after)| after)
    }

    /// The padding of an input that windows of this span slide over.
    pub fn sliding_padding(&self, index: usize, input: usize, span: usize) -> (usize, usize) {
        let same = || halves(span.saturating_sub((input - 1) % self.stride[index] + 1));
        self.padding[index].unwrap_or_else(same)
    }

    /// How far a transposed convolution's last window reaches, and what its padding crops.
    pub fn spreading_padding(&self, index: usize, span: usize) -> (usize, (usize, usize)) {
        let stride = self.stride[index];
        let same = (span.max(stride), halves(span.saturating_sub(stride)));
        self.padding[index].map_or(same, |pair| (span, pair))
    }

    /// floor((input + before + after - span) / stride) + 1 windows, or rounded up in ceil mode.
    pub fn sliding(&self, index: usize, input: usize, kernel: usize, ceil: bool) -> Result<Axis> {
        let overflow = || Error::Overflow { operand: Operand::Input, axis: index + 2 };
        let stride = self.stride[index];
        let span = self.span(index, kernel).ok_or_else(overflow)?;
        let (before, after) = self.sliding_padding(index, input, span);
        let padded = input.checked_add(before).and_then(|sum| sum.checked_add(after));
        let padded = padded.ok_or_else(overflow)?;

        let slack = if ceil { stride - 1 } else { 0 };
        let room = (padded as u128 + slack as u128).checked_sub(span as u128);
        let room = room.ok_or(Error::WindowTooLarge { axis: index + 2, window: span, padded })?;
        let mut output = (room / stride as u128) as usize + 1;
        if ceil && (output - 1).saturating_mul(stride) >= input + before {
            output -= 1;
        }
        let stride = if output == 1 { 1 } else { stride };
        Ok(Axis { input, output, kernel, stride, dilation: self.tap_step(index, kernel), before })
    }

    /// (input - 1)·stride + span + output padding - before - after outputs.
    pub fn spreading(&self, index: usize, input: usize, kernel: usize, end: End) -> Result<Axis> {
        let overflow = || Error::Overflow { operand: Operand::Output, axis: index + 2 };
        let stride = self.stride[index];
        let span = self.span(index, kernel).ok_or_else(overflow)?;
        let (last_span, (before, after)) = self.spreading_padding(index, span);
        let last_start = (input - 1).checked_mul(stride);
        let reached = last_start.and_then(|start| start.checked_add(last_span));
        let (reached, padding) = (reached.ok_or_else(overflow)?, before.saturating_add(after));
        let length = match end {
            End::Padding(extra) => reached.checked_add(extra).ok_or_else(overflow)?,
            End::Size(found) => {
                let longest = reached.saturating_add(self.output_padding_limit(index) - 1);
                let least = reached.saturating_sub(padding).max(1);
                match longest.saturating_sub(padding) {
                    0 => longest,
                    most if (least..=most).contains(&found) => found + padding,
                    most => return Err(Error::OutputSize { axis: index + 2, least, most, found }),
                }
            }
        };
        if padding >= length {
            return Err(Error::PaddingTooLarge { axis: index + 2, padding, length });
        }
        let (output, stride) = (length - padding, stride.min(length));
        Ok(Axis { input, output, kernel, stride, dilation: self.tap_step(index, kernel), before })
    }

    pub fn span(&self, index: usize, kernel: usize) -> Option<usize> {
        self.dilation[index].checked_mul(kernel - 1)?.checked_add(1)
    }

    fn tap_step(&self, index: usize, kernel: usize) -> usize {
        if kernel == 1 { 1 } else { self.dilation[index] }
    }
}

fn halves(total: usize) -> (usize, usize) {
    (total / 2, total - total / 2)
}
