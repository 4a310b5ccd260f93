//! The tile that a thread keeps in its vector registers, and the loop that adds to it.

use cubecl::prelude::*;

use crate::{
    gemm::parts::{accumulators::Accumulators, tile::Extent},
    internal::{Device, Strided},
};

/// Each row's address takes a general register, and x86-64 has few.
const MOST_ROWS: usize = 8;
/// Multiply-adds that must be independent to hide their latency: four cycles on each of two pipes.
const IN_FLIGHT: usize = 8;

/// `rows` by `runs` vectors of accumulators. A step broadcasts one value for each row against a
/// row of a *panel*, which is `runs` vectors wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Microkernel {
    pub rows: usize,
    pub runs: usize,
    pub lanes: usize,
    pub dtype: ElemType,
}

impl Microkernel {
    /// The tile that covers `columns` in the least time, and then with the fewest loads.
    pub fn new(device: &Device, dtype: ElemType, columns: usize) -> Self {
        let (narrowest, registers) = (Self::one_vector(device, dtype), device.vector_registers);
        // A panel's row and one broadcast value take registers too.
        let tile = |runs: usize| Self {
            rows: ((registers - runs - 1) / runs).min(MOST_ROWS),
            runs,
            ..narrowest
        };
        let cost = |tile: &Self| {
            let (products, loads) = (tile.rows * tile.runs, tile.rows + tile.runs);
            let for_a_row = |count: usize| (tile.panels(columns) * count) as f64 / tile.rows as f64;
            for_a_row(products.max(loads).max(IN_FLIGHT)) + for_a_row(loads) / 8.0
        };
        let wider = (2..=4).map(tile).filter(|tile| tile.rows >= 4);
        wider.fold(narrowest, |best, tile| if cost(&tile) < cost(&best) { tile } else { best })
    }

    pub fn one_vector(device: &Device, dtype: ElemType) -> Self {
        Self { rows: MOST_ROWS, runs: 1, lanes: device.register_lanes(dtype), dtype }
    }

    pub fn columns(&self) -> usize {
        self.runs * self.lanes
    }

    pub fn panels(&self, columns: usize) -> usize {
        columns.div_ceil(self.columns())
    }
}

/// The rows of a result whose sums a thread keeps in its cache, each in a *slot*.
#[derive(CubeType)]
pub struct Sums<A: Numeric, V: Size> {
    /// A panel's width for each slot. One more takes the rows that fill a sweep's last tile.
    pub values: Array<Vector<A, V>>,
    /// Where each row starts in the source.
    pub sources: Array<usize>,
    /// The rows that the next sweep adds to. A row's slot is `row · spacing + shift`.
    pub listed: Array<usize>,
    pub spacing: usize,
    pub shift: usize,
    /// Whether a sweep replaces its slots' sums rather than adds to them.
    pub overwrites: bool,
    #[cube(comptime)]
    capacity: usize,
    #[cube(comptime)]
    microkernel: Microkernel,
}

/// The terms that a sweep adds to every row: for each, a shift in the source and a row of a panel.
#[derive(CubeType)]
pub struct Terms {
    pub shifts: Array<usize>,
    pub panel_rows: Array<usize>,
}

/// Each term stands for `turns · unrolled` channels, which lie `step` apart in the source.
#[derive(CubeType)]
pub struct Channels {
    pub step: usize,
    pub turns: usize,
    #[cube(comptime)]
    pub unrolled: usize,
}

#[cube]
impl<A: Numeric, V: Size> Sums<A, V> {
    pub fn new(#[comptime] capacity: usize, #[comptime] microkernel: Microkernel) -> Self {
        let values = Array::new(comptime![(capacity + 1) * microkernel.runs]);
        Sums::<A, V> {
            values,
            sources: Array::new(capacity),
            listed: Array::new(capacity),
            spacing: 1,
            shift: 0,
            overwrites: false,
            capacity,
            microkernel,
        }
    }

    pub fn clear(&mut self, slots: usize) {
        for index in 0..slots * comptime![self.microkernel.runs] {
            self.values[index] = Vector::zero();
        }
    }

    /// Adds a range of `terms` to the first `count` of the listed rows, a tile at a time.
    pub fn sweep<E: Numeric>(
        &mut self,
        count: usize,
        source: &Strided<E, Const<1>>,
        panel: &[Vector<A, V>],
        terms: &Terms,
        range: (usize, usize),
        channels: &Channels,
    ) {
        let (rows, runs) = comptime![(self.microkernel.rows, self.microkernel.runs)];
        let (first_term, end_term) = range;
        for first in range_stepped(0, select(first_term < end_term, count, 0), rows) {
            let mut tile = Accumulators::<A, V>::zeros(comptime![Extent::new(
                rows,
                self.microkernel.columns()
            )]);
            let mut starts = Sequence::<usize>::new();
            #[unroll]
            for row in 0..rows {
                starts.push(self.sources[self.listed[min(first + row, count - 1)]]);
            }
            for term in first_term..end_term {
                let mut shift = terms.shifts[term];
                let mut at = terms.panel_rows[term];
                for _ in 0..channels.turns {
                    #[unroll]
                    for _ in 0..channels.unrolled {
                        let mut right = Sequence::<Vector<A, V>>::new();
                        #[unroll]
                        for run in 0..runs {
                            right.push(panel[at + run]);
                        }
                        #[unroll]
                        for row in 0..rows {
                            tile.add_row_products(
                                row,
                                source.element::<A>(starts[row] + shift),
                                &right,
                            );
                        }
                        shift += channels.step;
                        at += runs;
                    }
                }
            }
            #[unroll]
            for row in 0..rows {
                let slot = self.listed[min(first + row, count - 1)] * self.spacing + self.shift;
                let slot = select(first + row < count, slot, self.capacity);
                #[unroll]
                for run in 0..runs {
                    let index = slot * runs + run;
                    let before = select(self.overwrites, Vector::zero(), self.values[index]);
                    self.values[index] = before + tile.get(row, run);
                }
            }
        }
    }
}
