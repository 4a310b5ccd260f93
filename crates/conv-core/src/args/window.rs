//! The arguments of operations that slide a window without weights: pools and columns.

use super::slide::{Axis, Slide, expect_nonzero, output_shape, three_axes};
use crate::{
    Argument, Operand, PerAxis, Result,
    internal::{element_count, expect_image},
};

/// A window over `D` spatial axes, with its stride, padding, dilation and ceil mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct WindowArgs<const D: usize> {
    kernel: [usize; D],
    slide: Slide<D>,
    ceil_mode: bool,
}

impl<const D: usize> WindowArgs<D> {
    /// A window of this size with stride 1, no padding and no dilation.
    pub fn new(kernel: impl Into<PerAxis<D>>) -> Self {
        Self { kernel: kernel.into().0, slide: Slide::new(), ceil_mode: false }
    }

    crate::setters!(slide: stride, padding, dilation);
    crate::getters!(slide: get_stride, get_padding, get_dilation);
    crate::getters!(get_kernel = kernel, get_ceil_mode = ceil_mode);

    /// Keeps a last window that overhangs, unless it starts past the input.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// `[N, C, *windows]` for an input of `[N, C, *size]`.
    ///
    /// # Errors
    ///
    /// If an argument is 0, the rank is wrong, no window fits, or a size overflows.
    pub fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        Ok(self.geometry(input)?.output_shape)
    }

    #[doc(hidden)]
    pub fn geometry(&self, input: &[usize]) -> Result<WindowGeometry> {
        self.validate()?;
        expect_image(Operand::Input, input, D)?;
        let axes = three_axes::<D>(|index| {
            self.slide.sliding(index, input[index + 2], self.kernel[index], self.ceil_mode)
        })?;
        let output_shape = output_shape(input[0], input[1], &axes, D);
        element_count(Operand::Output, &output_shape)?;
        let mut padded = axes.map(|axis| axis.index_bound());
        for (index, (axis, length)) in axes.iter().zip(&mut padded).skip(3 - D).enumerate() {
            if let Some(after) = self.slide.fixed_padding_after(index) {
                *length = axis.index_bound().min(axis.before + axis.input + after);
            }
        }
        Ok(WindowGeometry { axes, padded, output_shape })
    }

    pub(crate) fn validate(&self) -> Result<()> {
        expect_nonzero(Argument::Kernel, &self.kernel)?;
        self.slide.validate()
    }
}

/// A window resolved against an input.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct WindowGeometry {
    pub axes: [Axis; 3],
    /// Each axis's length with the padding that its windows reach, and no ceil-mode overhang.
    pub padded: [usize; 3],
    pub output_shape: Vec<usize>,
}
