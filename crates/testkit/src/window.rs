//! One axis of a sliding window.

use proptest::prelude::*;

/// How a window slides along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after the setters")]
pub struct Window {
    pub kernel: usize,
    pub stride: usize,
    pub padding: (usize, usize),
    pub dilation: usize,
}

impl Window {
    /// A window with even padding and no dilation.
    pub const fn new(kernel: usize, stride: usize, padding: usize) -> Self {
        Self { kernel, stride, padding: (padding, padding), dilation: 1 }
    }

    /// Where a tap of a window lies, if that is within `0..size`.
    pub fn tap(&self, window: usize, tap: usize, size: usize) -> Option<usize> {
        (window * self.stride + tap * self.dilation)
            .checked_sub(self.padding.0)
            .filter(|&place| place < size)
    }

    /// Counts windows by sliding one along until it no longer fits.
    pub fn count(&self, size: usize, ceil_mode: bool) -> usize {
        // Wide, so that a stride of `usize::MAX` can be tried.
        let [size, kernel, stride, dilation, before, after] =
            [size, self.kernel, self.stride, self.dilation, self.padding.0, self.padding.1]
                .map(|value| value as u128);
        let end = |window: u128| window * stride + (kernel - 1) * dilation + 1;
        let overhang = if ceil_mode { stride - 1 } else { 0 };
        let count =
            (0..).take_while(|&window| end(window) <= before + size + after + overhang).count();
        let last_starts_outside = count > 0 && (count as u128 - 1) * stride >= before + size;
        count - usize::from(ceil_mode && last_starts_outside)
    }

    /// The outputs that a transposed convolution has left after cropping.
    pub fn spread(&self, size: usize, output_padding: usize) -> usize {
        let last_tap = (size - 1) * self.stride + (self.kernel - 1) * self.dilation;
        (last_tap + 1 + output_padding).saturating_sub(self.padding.0 + self.padding.1)
    }

    /// Every window with a kernel, stride and dilation from 1, and each padding from 0, up to these.
    pub fn all(
        kernel: usize,
        stride: usize,
        padding: usize,
        dilation: usize,
    ) -> impl Iterator<Item = Self> {
        let choices = ndarray::indices((kernel, stride, padding + 1, padding + 1, dilation));
        choices.into_iter().map(|(kernel, stride, before, after, dilation)| Self {
            kernel: kernel + 1,
            stride: stride + 1,
            padding: (before, after),
            dilation: dilation + 1,
        })
    }

    /// Small windows: common ones, and ones with gaps, dilation or padding beyond the kernel.
    pub fn strategy() -> impl Strategy<Value = Self> + Clone {
        let awkward = (1..=4usize, 1..=5usize, (0..=3usize, 0..=3usize), 1..=3usize).prop_map(
            |(kernel, stride, padding, dilation)| Self { kernel, stride, padding, dilation },
        );
        prop_oneof![1 => Just(Self::new(2, 2, 0)), 1 => Just(Self::new(3, 1, 1)), 3 => awkward]
    }
}

/// One field of each of `D` per-axis values, for an operation's setter.
pub fn per_axis<const D: usize, A, T>(axes: &[A], field: impl Fn(&A) -> T) -> [T; D] {
    assert_eq!(axes.len(), D);
    std::array::from_fn(|axis| field(&axes[axis]))
}
