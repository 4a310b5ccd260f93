//! The plain GEMM: the microkernel over the rows of a matrix that a thread has laid out for it.

use cubecl::prelude::*;

use super::microkernel::{KLoop, Microkernel, multiply};
use crate::gemm::parts::{accumulators::Accumulators, tile::Extent};
use crate::internal::instructions::prefetch;

/// The f32 values in a cache line.
pub const LINE_ELEMENTS: usize = 16;
/// What a K block's weights may take of the first-level cache.
pub const FIRST_LEVEL: usize = 16 << 10;

/// Where a matrix starts in its buffer, and how far apart its rows lie.
#[derive(CubeType)]
pub struct MatrixRows {
    pub first: usize,
    pub pitch: usize,
}

/// The product of `rows` left rows and one panel.
#[derive(CubeType)]
pub struct PanelProduct {
    pub rows: usize,
    /// In elements.
    pub left: MatrixRows,
    /// In vectors.
    pub panel: usize,
    pub result: MatrixRows,
    /// Whether it replaces the result rather than adds to it.
    pub overwrites: bool,
    /// Where the next product's panel starts, and whether to prefetch it.
    pub next_panel: usize,
    #[cube(comptime)]
    pub prefetches: bool,
}

/// The rows of the shorter tile that ends a product, where that is enough.
pub fn short_tile(microkernel: Microkernel) -> usize {
    microkernel.rows - 2
}

/// Writes whole tiles, so the result needs room for rows up to a multiple of the microkernel's.
#[cube]
pub fn gemm<V: Size>(
    product: &PanelProduct,
    left: &[Vector<f32, Const<1>>],
    panel: &[Vector<f32, V>],
    result: &mut [Vector<f32, V>],
    k: &KLoop,
    #[comptime] microkernel: Microkernel,
) {
    let short = comptime![short_tile(microkernel)];
    for first in range_stepped(0, product.rows, microkernel.rows) {
        if product.rows - first > short {
            let extent = comptime![Extent::new(microkernel.rows, microkernel.columns())];
            let sums = sum_tile::<V>(product, first, left, panel, k, extent);
            keep_tile::<V>(product, first, &sums, result);
        } else {
            let extent = comptime![Extent::new(short, microkernel.columns())];
            let sums = sum_tile::<V>(product, first, left, panel, k, extent);
            keep_tile::<V>(product, first, &sums, result);
        }
    }
}

/// Puts the tile whose first row is `first` in the product's result.
#[cube]
pub fn keep_tile<V: Size>(
    product: &PanelProduct,
    first: usize,
    sums: &Accumulators<f32, V>,
    result: &mut [Vector<f32, V>],
) {
    let (start, pitch) =
        (product.result.first + first * product.result.pitch, product.result.pitch);
    if product.overwrites {
        #[unroll]
        for index in 0..comptime![sums.rows * sums.runs] {
            let (row, run) = comptime![(index / sums.runs, index % sums.runs)];
            result[start + row * pitch + run] = sums.get(row, run);
        }
    } else {
        #[unroll]
        for index in 0..comptime![sums.rows * sums.runs] {
            let (row, run) = comptime![(index / sums.runs, index % sums.runs)];
            result[start + row * pitch + run] += sums.get(row, run);
        }
    }
}

/// The sums of the tile whose first row is `first`, in registers.
#[cube]
pub fn sum_tile<V: Size>(
    product: &PanelProduct,
    first: usize,
    left: &[Vector<f32, Const<1>>],
    panel: &[Vector<f32, V>],
    k: &KLoop,
    #[comptime] extent: Extent,
) -> Accumulators<f32, V> {
    let mut offsets = Sequence::<usize>::new();
    #[unroll]
    for row in 0..extent.rows {
        offsets.push(min(first + row, product.rows - 1) * product.left.pitch);
    }
    let mut sums = Accumulators::<f32, V>::zeros(extent);
    // The first tile prefetches one half of the next panel, and the others the rest.
    let half = comptime![k.unroll * sums.runs / 2];
    let ahead = product.next_panel + select(first == 0, 0, k.iterations * half);
    for iteration in 0..k.iterations {
        if comptime![product.prefetches] {
            let in_a_line = comptime![LINE_ELEMENTS.div_ceil(extent.columns / sums.runs)];
            #[unroll]
            for line in 0..comptime![half.div_ceil(in_a_line)] {
                prefetch::<Vector<f32, V>>(panel, ahead + iteration * half + line * in_a_line);
            }
        }
        let steps = iteration * k.unroll;
        let start =
            (product.left.first + steps * k.left_stride, product.panel + steps * k.panel_stride);
        multiply::<f32, f32, V>(&mut sums, left, &offsets, panel, start, k);
    }
    sums
}
