//! The indirect GEMM: the microkernel over rows that an indirection buffer finds in a tensor.

use cubecl::prelude::*;

use super::{
    arrays::uninitialised,
    microkernel::{KLoop, Microkernel, multiply, multiply_dots},
    prefetch::{Bytes, Prefetcher},
    shuffles::sums_of_lanes,
};
use crate::{
    gemm::parts::{accumulators::Accumulators, tile::Extent},
    internal::Strided,
};

/// The steps that an accumulator takes before it is added to the sums. Its rounding grows with them.
pub const LONGEST_SUM: usize = 256;

/// Where each left row starts in the source, and the numbers of the rows that a product takes.
#[derive(CubeType)]
pub struct Indirection {
    pub offsets: Array<usize>,
    pub selected: Array<usize>,
}

#[cube]
impl Indirection {
    pub fn new(#[comptime] capacity: usize) -> Indirection {
        Indirection {
            offsets: uninitialised::<usize>(capacity),
            selected: uninitialised::<usize>(capacity),
        }
    }
}

/// The parts of K, such as taps: for each, its shift in the source and its first vector in a panel.
#[derive(CubeType)]
pub struct Terms {
    pub shifts: Array<usize>,
    pub panel_rows: Array<usize>,
}

#[cube]
impl Terms {
    pub fn new(#[comptime] capacity: usize) -> Terms {
        Terms {
            shifts: uninitialised::<usize>(capacity),
            panel_rows: uninitialised::<usize>(capacity),
        }
    }
}

/// How K is cut into blocks. All rows take one block before the next, so that its part of the panel
/// stays in the first-level cache, and each block has accumulators of its own, so that no sum drifts.
#[derive(CubeType)]
pub struct KBlocks {
    /// Those of a whole term.
    pub iterations: usize,
    /// The most terms in a block, and the most that it takes of each.
    pub terms: usize,
    pub each: KLoop,
}

/// Which rows and terms are multiplied, and where the result goes.
#[derive(CubeType)]
pub struct Product {
    /// How many rows are selected.
    pub rows: usize,
    pub first_term: usize,
    pub end_term: usize,
    /// Left row `n` goes to row `first_sum + n · spacing` of the sums.
    pub first_sum: usize,
    pub spacing: usize,
    /// Whether it replaces those sums rather than adds to them.
    pub overwrites: bool,
}

/// Rows of a result that a thread keeps in its cache, each as wide as a panel.
#[derive(CubeType)]
pub struct Sums<A: Numeric, V: Size> {
    /// A spare last row takes what a product's last tile has too many.
    pub values: Array<Vector<A, V>>,
    #[cube(comptime)]
    capacity: usize,
    #[cube(comptime)]
    microkernel: Microkernel,
}

#[cube]
impl<A: Numeric, V: Size> Sums<A, V> {
    pub fn new(#[comptime] capacity: usize, #[comptime] microkernel: Microkernel) -> Self {
        let values = uninitialised::<Vector<A, V>>(comptime![(capacity + 1) * microkernel.runs]);
        Sums::<A, V> { values, capacity, microkernel }
    }

    pub fn clear(&mut self, rows: usize) {
        for index in 0..rows * comptime![self.microkernel.runs] {
            self.values[index] = Vector::zero();
        }
    }

    #[allow(clippy::too_many_arguments, reason = "a struct in a kernel cannot borrow a buffer")]
    pub fn add<E: Numeric>(
        &mut self,
        product: &Product,
        source: &Strided<E, Const<1>>,
        indirection: &Indirection,
        panel: &[Vector<A, V>],
        terms: &Terms,
        blocks: &KBlocks,
        prefetcher: &mut Prefetcher,
        prefetched: &Sequence<Bytes>,
    ) {
        let (microkernel, k) = (comptime![self.microkernel], &blocks.each);
        let (vectors, step_channels) = comptime![microkernel.step()];
        let extent = comptime![Extent::new(microkernel.rows, vectors * microkernel.lanes)];
        let rows = product.rows;
        for first_iteration in range_stepped(0, blocks.iterations, k.iterations) {
            let steps = first_iteration * k.unroll;
            let iterations = min(blocks.iterations - first_iteration, k.iterations);
            for first_term in range_stepped(product.first_term, product.end_term, blocks.terms) {
                let end_term = min(first_term + blocks.terms, product.end_term);
                let overwrites = product.overwrites
                    & (first_iteration == 0)
                    & (first_term == product.first_term);
                for first in range_stepped(0, rows, extent.rows) {
                    let mut offsets = Sequence::<usize>::new();
                    #[unroll]
                    for row in 0..extent.rows {
                        let number = indirection.selected[min(first + row, rows - 1)];
                        offsets.push(indirection.offsets[number]);
                    }
                    let mut tile = Accumulators::<A, V>::zeros(extent);
                    for term in first_term..end_term {
                        let mut shift = terms.shifts[term] + steps * step_channels * k.left_stride;
                        let mut vector = terms.panel_rows[term] + steps * k.panel_stride;
                        // Many prefetches in a row would fill the queue of misses, and stall the multiplier.
                        for _ in 0..iterations {
                            prefetcher.advance(prefetched);
                            let start = (shift, vector);
                            if comptime![microkernel.dots.is_some()] {
                                multiply_dots::<E, A, V>(
                                    &mut tile, source, &offsets, panel, start, k,
                                );
                            } else {
                                multiply::<E, A, V>(
                                    &mut tile,
                                    source.vectors(),
                                    &offsets,
                                    panel,
                                    start,
                                    k,
                                );
                            }
                            shift += k.unroll * step_channels * k.left_stride;
                            vector += k.unroll * k.panel_stride;
                        }
                    }
                    #[unroll]
                    for row in 0..extent.rows {
                        let number = indirection.selected[min(first + row, rows - 1)];
                        let to = product.first_sum + number * product.spacing;
                        self.add_row(
                            select(first + row < rows, to, self.capacity),
                            &tile,
                            row,
                            overwrites,
                        );
                    }
                }
            }
        }
    }

    fn add_row(
        &mut self,
        to: usize,
        tile: &Accumulators<A, V>,
        #[comptime] row: usize,
        overwrites: bool,
    ) {
        let (runs, has_dots) = comptime![(self.microkernel.runs, self.microkernel.dots.is_some())];
        #[unroll]
        for run in 0..runs {
            let before = select(overwrites, Vector::zero(), self.values[to * runs + run]);
            self.values[to * runs + run] = before
                + if has_dots { sums_of_lanes::<A, V>(tile.row(row)) } else { tile.get(row, run) };
        }
    }
}
