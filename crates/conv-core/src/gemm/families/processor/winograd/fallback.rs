//! Summing one tile as the direct convolution does, where a transform would spoil it.

use cubecl::prelude::*;

use super::{images::Image, tiling::Tiles};
use crate::{
    gemm::{
        coordinates::{Row, place_in},
        families::processor::shared::{
            arrays::uninitialised,
            igemm::{Indirection, KBlocks, LONGEST_SUM, Product, Sums, Terms},
            microkernel::{KLoop, multiply},
            prefetch::{Bytes, Prefetcher},
        },
        parts::{accumulators::Accumulators, tile::Extent},
    },
    internal::{CHANNEL, Strided},
};

/// The channels whose direct sums are taken at once, which hides the latency of their additions.
const DIRECT_ROWS: usize = 8;

/// Sums one panel of a tile's outputs. `at` is their group, and
/// where that panel's plain weights start.
#[cube]
pub fn sum_outputs<E: Numeric, V: Size>(
    tiles: &Tiles,
    corner: &Row,
    at: (usize, usize),
    source: &Strided<E, Const<1>>,
    weights: &[Vector<f32, V>],
    sums: &mut Sums<f32, V>,
    #[comptime] runs: usize,
) {
    let (group, panel) = at;
    let (outputs, size) = comptime![(tiles.transforms.outputs(), tiles.transforms.tile())];
    let mut indirection = Indirection::new(outputs);
    let mut terms = Terms::new(1usize);
    let mut prefetcher = Prefetcher::new();
    let each = KLoop {
        iterations: min(tiles.channels, LONGEST_SUM),
        unroll: 1usize,
        left_stride: source.stride(CHANNEL),
        panel_stride: runs.runtime(),
    };
    let k = KBlocks { iterations: tiles.channels, terms: 1, each };
    sums.clear(outputs);
    for index in 0..tiles.taps() {
        let tap = tiles.tap(index);
        let mut rows = 0usize;
        for output in 0..outputs.runtime() {
            let (position, is_read) =
                tiles.read_by(&tiles.output(corner, &place_in(output, size)), &tap);
            indirection.offsets[output] = source.spatial_offset(&position);
            indirection.selected[rows] = output;
            rows += usize::cast_from(is_read);
        }
        let (weight_tap, _) = tiles.weight_tap(&tiles.first_taps(0), &tap);
        terms.shifts[0] = source.channel_offset(corner.batch, group * tiles.channels);
        terms.panel_rows[0] = panel + weight_tap * tiles.channels * runs;
        let product = Product {
            rows,
            first_term: 0,
            end_term: 1,
            first_sum: 0,
            spacing: 1,
            overwrites: false,
        };
        sums.add::<E>(
            &product,
            source,
            &indirection,
            weights,
            &terms,
            &k,
            &mut prefetcher,
            &Sequence::<Bytes>::new(),
        );
    }
}

/// A reduction's item: its columns, and where its thread keeps the plain gradient of their weights.
#[derive(CubeType)]
pub struct Share {
    pub group: usize,
    pub first_vector: usize,
    pub vectors: usize,
    pub plain: usize,
}

/// Adds a tile's products to the plain sums.
#[cube]
pub fn add_taps<E: Numeric, O: Numeric, V: Size>(
    tiles: &Tiles,
    corner: &Row,
    share: &Share,
    source: &Image<E>,
    output: &Image<O>,
    sums: &mut [Vector<f32, V>],
) {
    let (outputs, size) = comptime![(tiles.transforms.outputs(), tiles.transforms.tile())];
    let mut shifts = uninitialised::<usize>(outputs);
    let mut gradient_offsets = uninitialised::<usize>(outputs);
    let mut panel = uninitialised::<Vector<f32, V>>(outputs);
    let first_input = source.tensor.channel_offset(corner.batch, share.group * tiles.channels);
    let first_gradient = output.tensor.channel_offset(corner.batch, share.group * tiles.columns);
    let one_step = KLoop { iterations: 1, unroll: 1usize, left_stride: 0, panel_stride: 0 };
    for tap in 0..tiles.taps() {
        let mut terms = 0usize;
        for index in 0..outputs.runtime() {
            let row = tiles.output(corner, &place_in(index, size));
            let (position, is_read) = tiles.read_by(&row, &tiles.tap(tap));
            shifts[terms] = first_input + source.tensor.spatial_offset(&position);
            gradient_offsets[terms] = first_gradient + output.tensor.spatial_offset(&row.position);
            terms += usize::cast_from(is_read);
        }
        for vector in 0..select(terms > 0, share.vectors, 0) {
            for term in 0..terms {
                panel[term] = output.vector::<V>(
                    gradient_offsets[term],
                    share.first_vector + vector,
                    tiles.columns,
                );
            }
            for first in range_stepped(0, tiles.channels, DIRECT_ROWS) {
                let mut offsets = Sequence::<usize>::new();
                #[unroll]
                for row in 0..DIRECT_ROWS {
                    offsets
                        .push(min(first + row, tiles.channels - 1) * source.tensor.stride(CHANNEL));
                }
                let lanes = V::value();
                let mut tile =
                    Accumulators::<f32, V>::zeros(comptime![Extent::new(DIRECT_ROWS, lanes)]);
                for term in 0..terms {
                    multiply::<E, f32, V>(
                        &mut tile,
                        source.tensor.vectors(),
                        &offsets,
                        panel.as_slice(),
                        (shifts[term], term),
                        &one_step,
                    );
                }
                let to = share.plain + (vector * tiles.taps() + tap) * tiles.channels + first;
                #[unroll]
                for row in 0..DIRECT_ROWS {
                    if first + row < tiles.channels {
                        sums[to + row] += tile.get(row, 0usize);
                    }
                }
            }
        }
    }
}
