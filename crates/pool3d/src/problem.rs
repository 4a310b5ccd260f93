//! A pool resolved against an input: what both passes of every pool start from.

use conv_core::{
    Error, Operand, Policy, Result, WindowArgs,
    internal::{
        Axis, Layout, adaptive_index_bound, element_count, expect_image, lowest_terms,
        repays_unrolling, window_index_bound,
    },
};

use crate::reduction::{Divisor, Kind, Power, Reduction};

/// Unrolling more taps than this saves a call less than it adds to the first one's compilation.
const MOST_UNROLLED_TAPS: usize = 64;

#[derive(Clone, Debug)]
pub struct Problem {
    pub kind: Kind,
    /// Of an adaptive axis, `kernel` is the longest window and `stride` the shortest step.
    pub axes: [Axis; 3],
    pub adaptive: bool,
    /// Each axis's length with its padding.
    pub padded: [usize; 3],
    pub output_shape: Vec<usize>,
    pub policy: Policy,
}

impl Problem {
    pub fn sliding<const D: usize>(
        kind: Kind,
        args: &WindowArgs<D>,
        policy: Policy,
        input: &[usize],
    ) -> Result<Self> {
        match kind {
            Kind::Average(Divisor::Fixed(0)) => {
                return Err(Error::invalid("the divisor", 0, "at least 1"));
            }
            Kind::Lp(p) if p.is_nan() || p <= 0.0 => {
                return Err(Error::invalid("p", p, "a number above 0"));
            }
            _ => {}
        }
        let geometry = args.geometry(input)?;
        let (axes, padded, output_shape) = (geometry.axes, geometry.padded, geometry.output_shape);
        Ok(Self { kind, axes, adaptive: false, padded, output_shape, policy })
    }

    pub fn adaptive(kind: Kind, size: &[usize], policy: Policy, input: &[usize]) -> Result<Self> {
        let output_shape = resized(Operand::Input, input, Operand::Output, size)?;
        let mut axes = [Axis::UNIT; 3];
        for (axis, (&input, &output)) in
            axes[3 - size.len()..].iter_mut().zip(input[2..].iter().zip(size))
        {
            let (inputs, outputs) = lowest_terms(input, output);
            // A window starts at most (outputs - 1) / outputs of the way into an element.
            let kernel = (inputs - 1).div_ceil(outputs) + 1;
            let stride = if output == 1 { 1 } else { (input / output).max(1) };
            *axis = Axis { input, output, kernel, stride, ..Axis::UNIT };
        }
        // Windows of one length slide, and so can take the faster kernels.
        let adaptive = axes.iter().any(|axis| !axis.input.is_multiple_of(axis.output));
        Ok(Self { kind, axes, adaptive, padded: axes.map(|axis| axis.input), output_shape, policy })
    }

    /// The pool that adds up `parts` images of these extents, which are stacked along the depth.
    pub fn sum_of_parts(parts: usize, extents: [usize; 3], policy: Policy) -> Self {
        let mut axes = extents.map(|extent| Axis { input: extent, output: extent, ..Axis::UNIT });
        axes[0] =
            Axis { input: parts * extents[0], kernel: parts, dilation: extents[0], ..axes[0] };
        let (kind, padded) = (Kind::Average(Divisor::Fixed(1)), axes.map(|axis| axis.input));
        Self { kind, axes, adaptive: false, padded, output_shape: Vec::new(), policy }
    }

    /// Whether `image`, the larger tensor, repays compiling a kernel for this one window.
    pub fn repays_unrolling(&self, image: &Layout) -> bool {
        let code_per_tap = match Reduction::of(self.kind, false) {
            Reduction::Norm(Power::AboveOne) => 8,
            Reduction::Norm(Power::Two | Power::BelowOne) => 2,
            _ => 1,
        };
        repays_unrolling(image) && self.taps() <= MOST_UNROLLED_TAPS / code_per_tap
    }

    /// The taps of the largest window. An overflow stays large.
    pub fn taps(&self) -> usize {
        self.axes.iter().fold(1, |taps, axis| taps.saturating_mul(axis.kernel))
    }

    /// The positions of one channel of the input.
    pub fn positions(&self) -> usize {
        self.axes.iter().map(|axis| axis.input).product()
    }

    /// The part of a padded axis in which an average counts its taps.
    pub fn counted(&self, index: usize) -> (usize, usize) {
        let Axis { before, input, .. } = self.axes[index];
        match self.kind {
            Kind::Average(Divisor::TapsInPaddedInput) => (0, self.padded[index]),
            _ => (before, before + input),
        }
    }

    /// An average's divisor, if every window has the same.
    pub fn fixed_divisor(&self) -> Option<f32> {
        let counts_every_tap = |index: usize| {
            let (from, to) = self.counted(index);
            from == 0 && to >= self.axes[index].index_bound()
        };
        match self.kind {
            Kind::Average(Divisor::Fixed(divisor)) => Some(divisor as f32),
            Kind::Average(_) if self.adaptive || !(0..3).all(counts_every_tap) => None,
            _ => Some(self.axes.iter().map(|axis| axis.kernel as f32).product()),
        }
    }

    /// A bound on every number that the kernels compute from the windows.
    pub fn index_bound(&self) -> usize {
        let scaled = self.axes.iter().filter(|_| self.adaptive).map(adaptive_index_bound);
        scaled
            .chain([self.positions(), self.taps()])
            .fold(window_index_bound(&self.axes), usize::max)
    }

    /// Makes the volumes of a global pool single rows, if no image has gaps between its rows.
    ///
    /// Positions keep their numbers, and a long row suits vectors where a short one does not.
    pub fn flatten_if_global(&mut self, images: &mut [&mut Layout]) {
        let whole = |axis: &Axis| {
            (axis.output, axis.kernel, axis.dilation, axis.before) == (1, axis.input, 1, 0)
        };
        let rows: Option<Vec<_>> = images.iter().map(|image| image.as_one_row()).collect();
        let Some(rows) = rows.filter(|_| self.axes.iter().all(whole)) else { return };
        let length = self.positions();
        self.axes = [Axis::UNIT, Axis::UNIT, Axis { input: length, kernel: length, ..Axis::UNIT }];
        self.padded = [1, 1, length];
        images.iter_mut().zip(rows).for_each(|(image, row)| **image = row);
    }
}

/// An image's shape with other spatial extents, once both shapes are checked.
pub fn resized(from: Operand, image: &[usize], to: Operand, size: &[usize]) -> Result<Vec<usize>> {
    expect_image(from, image, size.len())?;
    let shape = [&image[..2], size].concat();
    expect_image(to, &shape, size.len())?;
    element_count(to, &shape).map(|_| shape)
}
