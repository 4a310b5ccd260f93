//! The operators in f64, written to be read as their definitions.
//!
//! They use other algorithms than the kernels: they count windows by sliding them, scatter where
//! kernels gather, and sample by weighing every pixel.

mod columns;
mod conv;
mod deform;
mod pad;
mod pool;
mod resize;
mod sample;

pub use columns::*;
pub use conv::*;
pub use deform::*;
pub use pad::*;
pub use pool::*;
pub use resize::*;
pub use sample::*;

use ndarray::{Array2, Axis, Dimension, IxDyn, indices};

use crate::Window;

/// A tap of a window that lies inside the tensor that the window slides over.
///
/// Each of the three is a row-major index over the spatial axes.
struct Meeting {
    window: usize,
    tap: usize,
    position: usize,
}

/// Every tap of `counts` windows that lies inside `size`, window by window in row-major order.
fn meetings<'a>(
    windows: &'a [Window],
    counts: &[usize],
    size: &'a [usize],
) -> impl Iterator<Item = Meeting> + 'a {
    let kernel: Vec<usize> = windows.iter().map(|window| window.kernel).collect();
    indices(IxDyn(counts)).into_iter().enumerate().flat_map(move |(window, at)| {
        indices(IxDyn(&kernel)).into_iter().enumerate().filter_map(move |(tap, offset)| {
            let position = (0..at.ndim()).try_fold(0, |position, axis| {
                Some(
                    position * size[axis]
                        + windows[axis].tap(at[axis], offset[axis], size[axis])?,
                )
            })?;
            Some(Meeting { window, tap, position })
        })
    })
}

fn window_counts(windows: &[Window], size: &[usize], ceil_mode: bool) -> Vec<usize> {
    windows.iter().zip(size).map(|(window, &size)| window.count(size, ceil_mode)).collect()
}

/// A tensor with each spatial axis multiplied by its matrix of `[new length, old length]`.
///
/// A weight of 0 leaves its term out.
fn along_each_axis(
    values: &crate::Values,
    matrices: impl Iterator<Item = Array2<f64>>,
) -> crate::Values {
    (2..).zip(matrices).fold(values.clone(), |values, (axis, matrix)| {
        let mut shape = values.shape().to_vec();
        shape[axis] = matrix.nrows();
        let mut result = crate::Values::zeros(shape);
        for ((new, old), &weight) in matrix.indexed_iter().filter(|&(_, &weight)| weight != 0.0) {
            result
                .index_axis_mut(Axis(axis), new)
                .scaled_add(weight, &values.index_axis(Axis(axis), old));
        }
        result
    })
}

/// A tensor with its spatial axes flattened into one.
fn flat(values: &crate::Values) -> ndarray::Array3<f64> {
    let shape = values.shape();
    let flat = (shape[0], shape[1], shape[2..].iter().product());
    values.to_shape(flat).expect("the same elements").into_owned()
}

fn unflat(values: ndarray::Array3<f64>, size: &[usize]) -> crate::Values {
    let shape = [&values.shape()[..2], size].concat();
    values.into_shape_with_order(shape).expect("the same elements")
}
