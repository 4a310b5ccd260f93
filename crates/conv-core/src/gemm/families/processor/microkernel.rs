//! The tile that a thread keeps in its vector registers, and the loop that adds to it.

use cubecl::prelude::*;

use super::{
    lines::sums_of_lanes,
    prefetch::{Bytes, Prefetcher},
};
use crate::{
    gemm::{
        parts::{accumulators::Accumulators, tile::Extent},
        problem::Problem,
    },
    internal::{Device, Strided, dividing_width},
};

/// Each row's address takes a general register, and x86-64 has few.
const MOST_ROWS: usize = 8;
/// Multiply-adds that must be independent to hide their latency: four cycles on each of two pipes.
const IN_FLIGHT: usize = 8;
const MOST_DOTS: usize = 4;
/// With fewer, adding up the lanes of the dot products costs what they save.
const LEAST_DOT_CHANNELS: usize = 16;

/// `rows` by `runs` vectors of accumulators. A step broadcasts one value for each row against a
/// row of a *panel*, which is `runs` vectors wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Microkernel {
    pub rows: usize,
    pub runs: usize,
    pub lanes: usize,
    pub dtype: ElemType,
    /// Present where the lanes are channels instead. Each row then has a dot product for each of
    /// this many columns, and their sums make its one run.
    pub dots: Option<usize>,
}

impl Microkernel {
    /// Takes dot products where the columns would leave most lanes empty, as in a stem's dgrad.
    pub fn for_gather(device: &Device, problem: &Problem) -> Self {
        let (channels, columns) = (problem.channels(), problem.outputs());
        let broadcast = Self::new(device, problem.accumulator_type(), columns);
        let lanes = dividing_width(channels, broadcast.lanes);
        if columns > MOST_DOTS || 2 * columns > lanes || channels < LEAST_DOT_CHANNELS {
            return broadcast;
        }
        let rows = ((device.vector_registers - columns - 1) / columns).min(MOST_ROWS);
        Self { rows, runs: 1, lanes, dots: Some(columns), ..broadcast }
    }

    /// The tile that covers `columns` in the least time, and then with the fewest loads.
    pub fn new(device: &Device, dtype: ElemType, columns: usize) -> Self {
        let (narrowest, registers) = (Self::one_vector(device, dtype), device.vector_registers);
        // A panel's row and one broadcast value take registers too. LLVM spills 8 rows of 3 runs.
        let tile = |runs: usize| Self {
            rows: ((registers - runs - 1) / runs).min(if runs > 2 { 6 } else { MOST_ROWS }),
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
        Self { rows: MOST_ROWS, runs: 1, lanes: device.register_lanes(dtype), dtype, dots: None }
    }

    /// The vectors of a panel that one step reads, and the channels that they are for.
    pub fn step(&self) -> (usize, usize) {
        self.dots.map_or((self.runs, 1), |columns| (columns, self.lanes))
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
    pub prefetcher: Prefetcher,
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

/// Each term stands for `blocks · turns · unrolled` steps through the channels. All rows take one
/// block before the next, so that its part of a panel stays in the first-level cache.
#[derive(CubeType)]
pub struct Channels {
    /// From one channel to the next in the source, and from one step to the next in a panel.
    pub stride: usize,
    pub panel_stride: usize,
    pub blocks: usize,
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
            prefetcher: Prefetcher::new(),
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
    #[allow(clippy::too_many_arguments, reason = "both kernels hold these apart")]
    pub fn sweep<E: Numeric>(
        &mut self,
        count: usize,
        source: &Strided<E, Const<1>>,
        panel: &[Vector<A, V>],
        terms: &Terms,
        range: (usize, usize),
        channels: &Channels,
        streams: &Sequence<Bytes>,
    ) {
        let (vectors, step_channels) = comptime![self.microkernel.step()];
        let (takes_dots, lanes) =
            comptime![(self.microkernel.dots.is_some(), self.microkernel.lanes)];
        let (rows, runs) = comptime![(self.microkernel.rows, self.microkernel.runs)];
        let (first_term, end_term) = range;
        for block in 0..channels.blocks {
            let steps = block * channels.turns * channels.unrolled;
            let overwrites = self.overwrites & (block == 0);
            for first in range_stepped(0, select(first_term < end_term, count, 0), rows) {
                let mut tile =
                    Accumulators::<A, V>::zeros(comptime![Extent::new(rows, vectors * lanes)]);
                let mut starts = Sequence::<usize>::new();
                #[unroll]
                for row in 0..rows {
                    starts.push(self.sources[self.listed[min(first + row, count - 1)]]);
                }
                self.prefetcher.prepare((end_term - first_term) * channels.turns);
                for term in first_term..end_term {
                    let mut shift = terms.shifts[term] + steps * step_channels * channels.stride;
                    let mut at = terms.panel_rows[term] + steps * channels.panel_stride;
                    for _ in 0..channels.turns {
                        self.prefetcher.turn(streams);
                        #[unroll]
                        for _ in 0..channels.unrolled {
                            let mut right = Sequence::<Vector<A, V>>::new();
                            #[unroll]
                            for run in 0..vectors {
                                right.push(panel[at + run]);
                            }
                            #[unroll]
                            for row in 0..rows {
                                let left = if takes_dots {
                                    source.read::<A, V>(starts[row] + shift, channels.stride)
                                } else {
                                    Vector::new(source.element::<A>(starts[row] + shift))
                                };
                                tile.add_row_products(row, left, &right);
                            }
                            shift += step_channels * channels.stride;
                            at += channels.panel_stride;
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
                        let before = select(overwrites, Vector::zero(), self.values[index]);
                        self.values[index] = before
                            + if takes_dots {
                                sums_of_lanes::<A, V>(tile.row(row))
                            } else {
                                tile.get(row, run)
                            };
                    }
                }
            }
        }
    }
}
