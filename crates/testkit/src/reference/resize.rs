//! Resizing, as a dense matrix for each axis.

use std::f64::consts::PI;

use ndarray::Array2;

use super::along_each_axis;
use crate::Values;

/// How a resized pixel gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after PyTorch's modes")]
pub enum Interpolation {
    Nearest,
    NearestExact,
    Linear,
    Cubic,
    Lanczos,
}

/// What sets the output's size.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "one value for each spatial axis")]
pub enum Resized {
    To(Vec<usize>),
    By(Vec<f64>),
}

/// A resize's options, apart from its size.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "named after the setters")]
pub struct Resizer {
    pub mode: Interpolation,
    pub align_corners: bool,
    pub antialias: bool,
}

impl Resizer {
    /// With neither aligned corners nor antialiasing.
    pub const fn new(mode: Interpolation) -> Self {
        Self { mode, align_corners: false, antialias: false }
    }

    /// Every valid combination of options.
    pub fn all() -> Vec<Self> {
        let flags = [(false, false), (false, true), (true, false), (true, true)];
        let modes = [Interpolation::Linear, Interpolation::Cubic, Interpolation::Lanczos];
        let smooth = modes.into_iter().flat_map(|mode| {
            flags.map(|(align_corners, antialias)| Self { mode, align_corners, antialias })
        });
        smooth.chain([Interpolation::Nearest, Interpolation::NearestExact].map(Self::new)).collect()
    }

    /// The resized image.
    pub fn forward(&self, input: &Values, resized: &Resized) -> Values {
        along_each_axis(input, self.matrices(&input.shape()[2..], resized))
    }

    /// The gradient for an input of this size.
    pub fn backward(&self, grad_output: &Values, size: &[usize], resized: &Resized) -> Values {
        along_each_axis(grad_output, self.matrices(size, resized).map(Array2::reversed_axes))
    }

    fn matrices(&self, size: &[usize], resized: &Resized) -> impl Iterator<Item = Array2<f64>> {
        size.iter().enumerate().map(move |(axis, &size)| match resized {
            Resized::To(sizes) => self.matrix(size, sizes[axis], size as f64 / sizes[axis] as f64),
            Resized::By(scales) => {
                self.matrix(size, (size as f64 * scales[axis]) as usize, 1.0 / scales[axis])
            }
        })
    }

    fn matrix(&self, input: usize, output: usize, mut step: f64) -> Array2<f64> {
        let (mut matrix, last) = (Array2::zeros((output, input)), input as isize - 1);
        if self.align_corners {
            step = if output > 1 { last as f64 / (output - 1) as f64 } else { 0.0 };
        }
        for (index, mut row) in matrix.rows_mut().into_iter().enumerate() {
            let nearest =
                |shift: f32| (((index as f32 + shift) * step as f32) as usize).min(input - 1);
            let centre = if self.align_corners {
                index as f64 * step
            } else {
                (index as f64 + 0.5) * step - 0.5
            };
            match self.mode {
                Interpolation::Nearest => row[nearest(0.0)] = 1.0,
                Interpolation::NearestExact => row[nearest(0.5)] = 1.0,
                _ if self.antialias || self.mode == Interpolation::Lanczos => {
                    let width = if self.antialias { step.max(1.0) } else { 1.0 };
                    for pixel in 0..input {
                        row[pixel] = self.response((pixel as f64 - centre) / width);
                    }
                    row /= row.sum();
                }
                _ => (-2..=last + 2).for_each(|pixel| {
                    row[pixel.clamp(0, last) as usize] += self.response(pixel as f64 - centre);
                }),
            }
        }
        matrix
    }

    fn response(&self, offset: f64) -> f64 {
        let (t, a) = (offset.abs(), if self.antialias { -0.5 } else { -0.75 });
        match self.mode {
            Interpolation::Cubic if t < 1.0 => (a + 2.0) * t.powi(3) - (a + 3.0) * t.powi(2) + 1.0,
            Interpolation::Cubic if t < 2.0 => a * (t.powi(3) - 5.0 * t.powi(2) + 8.0 * t - 4.0),
            Interpolation::Lanczos if t < 3.0 => sinc(t) * sinc(t / 3.0),
            _ => (1.0 - t).max(0.0),
        }
    }
}

/// It is exactly 0 at whole numbers, where the sine of a rounded multiple of π is not.
fn sinc(t: f64) -> f64 {
    if t.fract() == 0.0 { f64::from(t == 0.0) } else { (PI * t).sin() / (PI * t) }
}
