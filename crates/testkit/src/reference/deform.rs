//! Deformable convolution: a pointwise convolution of columns that are sampled at displaced taps.

use ndarray::{Array3, Dimension, IxDyn, indices};

use super::{conv, conv_backward, flat, unflat};
use crate::{Values, Window};

/// A deformable convolution's operands, apart from its bias.
#[allow(missing_docs, reason = "named after the parameters")]
pub struct Deformable<'a> {
    pub input: &'a Values,
    pub offset: &'a Values,
    pub weight: &'a Values,
    pub mask: Option<&'a Values>,
    pub windows: &'a [Window],
    pub groups: usize,
}

/// One input element's part in one element of the columns. Each place has its spatial axes flattened.
struct Term {
    pixel: [usize; 3],
    column: [usize; 3],
    mask: [usize; 3],
    /// For each axis, the pixel's weight and that weight's derivative by the offset.
    factors: Vec<(f64, f64)>,
}

impl Term {
    /// Its weight, or with an axis, that weight's derivative along it.
    fn weight(&self, along: Option<usize>) -> f64 {
        let factor = |(axis, &(weight, slope))| if along == Some(axis) { slope } else { weight };
        self.factors.iter().enumerate().map(factor).product()
    }
}

const POINT: [Window; 1] = [Window::new(1, 1, 0)];

impl Deformable<'_> {
    /// The output.
    pub fn forward(&self, bias: Option<&Values>) -> Values {
        let output = conv(&self.columns(), &self.matrix(), bias, &POINT, self.groups);
        unflat(flat(&output), &self.offset.shape()[2..])
    }

    /// The gradients of the input, the offset, the weight and the mask, which counts as ones if there is none.
    pub fn backward(&self, grad_output: &Values) -> [Values; 4] {
        let (columns, gradient) = (self.columns(), flat(grad_output).into_dyn());
        let (grad_columns, grad_matrix) =
            conv_backward(&columns, &self.matrix(), &gradient, &POINT, self.groups);
        let (input, mask, grad_columns) = (flat(self.input), self.mask(), flat(&grad_columns));
        let [mut grad_input, mut grad_offset, mut grad_mask] =
            [input.dim(), flat(self.offset).dim(), mask.dim()].map(Array3::zeros);
        self.for_each_term(|term| {
            let (gradient, [n, tap, position]) = (grad_columns[term.column], term.mask);
            grad_input[term.pixel] += gradient * mask[term.mask] * term.weight(None);
            grad_mask[term.mask] += gradient * input[term.pixel] * term.weight(None);
            for axis in 0..self.windows.len() {
                grad_offset[[n, tap * self.windows.len() + axis, position]] +=
                    gradient * mask[term.mask] * input[term.pixel] * term.weight(Some(axis));
            }
        });
        let positions = &self.offset.shape()[2..];
        [
            unflat(grad_input, &self.input.shape()[2..]),
            unflat(grad_offset, positions),
            grad_matrix.into_shape_with_order(self.weight.shape()).expect("the same elements"),
            unflat(grad_mask, positions),
        ]
    }

    fn taps(&self) -> usize {
        self.windows.iter().map(|window| window.kernel).product()
    }

    fn mask(&self) -> Array3<f64> {
        let (batch, coordinates, positions) = flat(self.offset).dim();
        let ones = || Array3::ones((batch, coordinates / self.windows.len(), positions));
        self.mask.map_or_else(ones, flat)
    }

    fn matrix(&self) -> Values {
        let shape = [self.weight.shape()[0], self.weight.shape()[1] * self.taps(), 1];
        self.weight.to_shape(&shape[..]).expect("the same elements").into_owned()
    }

    /// `[N, channels·taps, positions]`
    fn columns(&self) -> Values {
        let (input, mask) = (flat(self.input), self.mask());
        let mut columns = Array3::zeros((input.dim().0, input.dim().1 * self.taps(), mask.dim().2));
        self.for_each_term(|term| {
            columns[term.column] += mask[term.mask] * term.weight(None) * input[term.pixel];
        });
        columns.into_dyn()
    }

    /// Tries every pixel of each axis, and keeps those within one pixel of the tap.
    fn for_each_term(&self, mut visit: impl FnMut(&Term)) {
        let (offset, rank, taps) = (flat(self.offset), self.windows.len(), self.taps());
        let (shape, kernel) = (self.input.shape(), &self.weight.shape()[2..]);
        let groups = offset.dim().1 / (taps * rank);
        for (position, at) in indices(IxDyn(&self.offset.shape()[2..])).into_iter().enumerate() {
            for (tap, step) in indices(IxDyn(kernel)).into_iter().enumerate() {
                for (n, group) in indices((shape[0], groups)) {
                    let near = |(axis, window): (usize, &Window)| {
                        let padded = at[axis] * window.stride + step[axis] * window.dilation;
                        let shift = offset[[n, (group * taps + tap) * rank + axis, position]];
                        let point = padded as f64 - window.padding.0 as f64 + shift;
                        let distances =
                            (0..shape[axis + 2]).map(|pixel| (pixel, point - pixel as f64));
                        Vec::from_iter(distances.filter(|(_, past)| (-1.0..1.0).contains(past)))
                    };
                    let near = Vec::from_iter(self.windows.iter().enumerate().map(near));
                    for corner in indices(IxDyn(&Vec::from_iter(near.iter().map(Vec::len)))) {
                        let chosen =
                            || near.iter().zip(corner.slice()).map(|(near, &index)| near[index]);
                        let axes = chosen().zip(&shape[2..]);
                        let pixel = axes.fold(0, |pixel, ((index, _), size)| pixel * size + index);
                        let factor = |(_, past): (usize, f64)| {
                            if past < 0.0 { (1.0 + past, 1.0) } else { (1.0 - past, -1.0) }
                        };
                        for channel in
                            (0..shape[1]).filter(|channel| channel * groups / shape[1] == group)
                        {
                            visit(&Term {
                                pixel: [n, channel, pixel],
                                column: [n, channel * taps + tap, position],
                                mask: [n, group * taps + tap, position],
                                factors: chosen().map(factor).collect(),
                            });
                        }
                    }
                }
            }
        }
    }
}
