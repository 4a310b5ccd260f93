//! Applying a transform's matrices to a tile, one axis at a time, with channels in the lanes.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use cubecl::prelude::*;

use super::matrices::{Matrix, Role, Transform, Transforms};
use crate::gemm::coordinates::place_in;

/// A tile's points in a buffer, in row-major order. Each has the same run of `vectors`.
#[derive(CubeType)]
pub struct Points {
    pub first: usize,
    pub pitch: usize,
    pub vectors: usize,
}

#[cube]
pub fn apply<V: Size>(
    values: &Sequence<Vector<f32, V>>,
    #[comptime] matrix: Matrix,
) -> Sequence<Vector<f32, V>> {
    let mut results = Sequence::new();
    #[unroll]
    for row in 0..comptime![matrix.rows()] {
        let terms = comptime![matrix.terms(row)];
        let (column, factor) = comptime![terms[0]];
        let mut sum = Vector::new(f32::new(factor)) * values[column];
        #[unroll]
        for term in 1..comptime![terms.len()] {
            let (column, factor) = comptime![terms[term]];
            sum = fma(Vector::new(f32::new(factor)), values[column], sum);
        }
        results.push(sum);
    }
    results
}

/// Transforms the first `axes` axes in place, from the last of them. Later ones are already done.
#[cube]
pub fn transform_axes<V: Size>(
    buffer: &mut [Vector<f32, V>],
    points: &Points,
    #[comptime] transforms: Transforms,
    #[comptime] role: Role,
    #[comptime] axes: usize,
) {
    #[unroll]
    for step in 0..axes {
        let axis = comptime![axes - 1 - step];
        if comptime![transforms.0[axis] != Transform::NONE] {
            let (outer, outer_stride) = comptime![lines(transforms, role, axis)[0]];
            let (inner, inner_stride) = comptime![lines(transforms, role, axis)[1]];
            let (matrix, stride) =
                comptime![(transforms.matrices(role)[axis], transforms.point_stride(axis))];
            for line in 0..comptime![outer * inner].runtime() {
                let point = line / inner * outer_stride + line % inner * inner_stride;
                let first = points.first + point * points.pitch;
                for vector in first..first + points.vectors {
                    let mut values = Sequence::<Vector<f32, V>>::new();
                    #[unroll]
                    for column in 0..comptime![matrix.columns()] {
                        values.push(buffer[vector + comptime![column * stride] * points.pitch]);
                    }
                    let results = apply::<V>(&values, matrix);
                    #[unroll]
                    for row in 0..comptime![matrix.rows()] {
                        buffer[vector + comptime![row * stride] * points.pitch] = results[row];
                    }
                }
            }
        }
    }
}

/// The length and the stride of each other axis, while `axis` is transformed.
fn lines(transforms: Transforms, role: Role, axis: usize) -> [(usize, usize); 2] {
    [[1, 2], [0, 2], [0, 1]][axis].map(|other| {
        let matrix = transforms.matrices(role)[other];
        (
            if other > axis { matrix.rows() } else { matrix.columns() },
            transforms.point_stride(other),
        )
    })
}

/// The point that holds a tile's `index`th output or tap, of a box of that `size`.
#[cube]
pub fn point_of(
    index: usize,
    #[comptime] size: [usize; 3],
    #[comptime] transforms: Transforms,
) -> usize {
    let place = place_in(index, size);
    place[0] * comptime![transforms.point_stride(0)]
        + place[1] * comptime![transforms.point_stride(1)]
        + place[2]
}
