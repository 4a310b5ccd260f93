//! A resize's arguments, and where they make each output read.

use conv_core::{Error, Operand, Result, internal::expect_image};

/// How a resized pixel gets its value. Every mode serves one to three spatial axes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ResizeMode {
    /// From the pixel in which its own first corner lies.
    #[default]
    Nearest,
    /// From the pixel in which its centre lies.
    NearestExact,
    /// From two pixels on each axis: linear, bilinear or trilinear.
    Linear,
    /// From four pixels on each axis, by cubic convolution with A = -0.75.
    Cubic,
    /// From six pixels on each axis, weighed by sinc(t)·sinc(t/3). The weights that lie inside the
    /// input are scaled to add up to 1.
    #[doc(alias = "lanczos3")]
    Lanczos,
}

/// A factor for each of `D` spatial axes. It converts from an `f64` and from an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scale<const D: usize>(pub(super) [u64; D]);

impl<const D: usize> From<f64> for Scale<D> {
    fn from(factor: f64) -> Self {
        Self::from([factor; D])
    }
}

impl<const D: usize> From<[f64; D]> for Scale<D> {
    fn from(factors: [f64; D]) -> Self {
        Self(factors.map(f64::to_bits))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    Size(usize),
    /// As bits, so that operations can be compared and hashed.
    Scale(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResizeArgs<const D: usize> {
    pub extents: [Extent; D],
    pub mode: ResizeMode,
    pub align_corners: bool,
    pub antialias: bool,
}

/// How pixels are weighed, and in which direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    pub mode: ResizeMode,
    pub antialias: bool,
    /// Whether it takes the output's gradient to the input's.
    pub transposed: bool,
}

impl Filter {
    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }

    pub fn is_nearest(self) -> bool {
        matches!(self.mode, ResizeMode::Nearest | ResizeMode::NearestExact)
    }

    /// Whether an output's weights stop at the input's edge, and are divided by their total.
    pub fn is_normalised(self) -> bool {
        self.antialias || self.mode == ResizeMode::Lanczos
    }
}

/// Output `i` reads at `i·step + origin`, where pixel `j` has its centre at `j`.
#[derive(Clone, Copy, Debug)]
pub struct ResizedAxis {
    pub input: usize,
    pub output: usize,
    pub step: f64,
    pub origin: f64,
}

/// Arguments that have met an input. An axis is `None` where it stays as it is.
pub struct Resolved {
    pub axes: [Option<ResizedAxis>; 3],
    pub filter: Filter,
    pub output_shape: Vec<usize>,
}

impl<const D: usize> ResizeArgs<D> {
    pub fn new(extents: [Extent; D]) -> Self {
        const { assert!(1 <= D && D <= 3, "operations have one to three spatial axes") };
        Self { extents, mode: ResizeMode::Nearest, align_corners: false, antialias: false }
    }

    pub fn resolve(&self, input: &[usize]) -> Result<Resolved> {
        let filter = Filter { mode: self.mode, antialias: self.antialias, transposed: false };
        for (option, is_set) in
            [("align_corners", self.align_corners), ("antialias", self.antialias)]
        {
            if is_set && filter.is_nearest() {
                return Err(Error::Incompatible { option, with: "a nearest mode" });
            }
        }
        expect_image(Operand::Input, input, D)?;
        let (mut axes, mut output_shape) = ([None; 3], input.to_vec());
        for index in 0..D {
            let axis = self.axis(index, input[index + 2])?;
            let stays = axis.input == axis.output && (axis.step == 1.0 || axis.input == 1);
            (axes[3 - D + index], output_shape[index + 2]) =
                ((!stays).then_some(axis), axis.output);
        }
        expect_image(Operand::Output, &output_shape, D)?;
        Ok(Resolved { axes, filter, output_shape })
    }

    fn axis(&self, spatial_axis: usize, input: usize) -> Result<ResizedAxis> {
        let (output, step) = match self.extents[spatial_axis] {
            Extent::Size(output) => (output, input as f64 / output as f64),
            Extent::Scale(bits) => {
                let scale = f64::from_bits(bits);
                if !(scale.is_finite() && scale > 0.0) {
                    let found = format!("{scale} on spatial axis {spatial_axis}");
                    return Err(Error::invalid("the scale", found, "a finite number above 0"));
                }
                if input as f64 * scale >= usize::MAX as f64 {
                    return Err(Error::Overflow {
                        operand: Operand::Output,
                        axis: spatial_axis + 2,
                    });
                }
                ((input as f64 * scale) as usize, scale.recip())
            }
        };
        let (step, origin) = match (self.align_corners, output) {
            (false, _) => (step, (step - 1.0) / 2.0),
            (true, ..=1) => (0.0, 0.0),
            (true, _) => ((input - 1) as f64 / (output - 1) as f64, 0.0),
        };
        Ok(ResizedAxis { input, output, step, origin })
    }
}

impl ResizedAxis {
    /// How much wider than usual the filter is.
    pub fn widening(&self, filter: Filter) -> f64 {
        if filter.antialias { self.step.max(1.0) } else { 1.0 }
    }

    /// The distance at which a pixel's weight has fallen to 0.
    pub fn radius(&self, filter: Filter) -> f64 {
        let pixels = match filter.mode {
            ResizeMode::Nearest | ResizeMode::NearestExact | ResizeMode::Linear => 1.0,
            ResizeMode::Cubic => 2.0,
            ResizeMode::Lanczos => 3.0,
        };
        self.widening(filter) * pixels
    }

    /// A bound on the inputs that one output reads, whichever way the filter runs.
    pub fn forward_taps(&self, filter: Filter) -> usize {
        self.taps(Filter { transposed: false, ..filter })
    }

    /// A bound on the inputs that one output reads, or if transposed, on the outputs that read one input.
    pub fn taps(&self, filter: Filter) -> usize {
        // The ends of a filter weigh nothing, so a hair beyond a whole length needs no further tap.
        let covering = |length: f64| (length - 1e-9).ceil().max(1.0) as usize;
        let taps = match (filter.is_nearest(), filter.transposed) {
            (true, false) => 1,
            (true, true) => {
                // Products in f32 can move an output to the next pixel, unless they are exact.
                let is_exact = self.step.log2().fract() == 0.0 && self.output < 1 << 23;
                let drift = if is_exact { 0.0 } else { self.output as f64 / f64::from(1 << 21) };
                covering(self.step.recip() + drift)
            }
            (false, false) => covering(2.0 * self.radius(filter)),
            (false, true) => covering(2.0 * self.radius(filter) / self.step),
        };
        // Three taps are padded to four, which spares a kernel.
        (if taps == 3 { 4 } else { taps }).min(if filter.transposed {
            self.output
        } else {
            self.input
        })
    }
}
