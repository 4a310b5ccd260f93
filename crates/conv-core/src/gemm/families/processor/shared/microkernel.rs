//! The tile that a thread keeps in its vector registers, and the loop that adds to it.

use cubecl::prelude::*;

use crate::{
    gemm::{parts::accumulators::Accumulators, problem::Problem},
    internal::{Device, Strided, convert_one, dividing_width, instructions::keep_order},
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
            // Rows' addresses spill from the general registers, as on efficientnet-b3-stem.
            let spills = tile.rows.saturating_sub(6);
            for_a_row(products.max(loads + spills).max(IN_FLIGHT)) + for_a_row(loads) / 8.0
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

    /// The steps in an iteration of a plain GEMM, which divide a vector's lanes.
    pub fn unroll(&self) -> usize {
        if self.runs > 2 { 2 } else { 4 }
    }

    pub fn columns(&self) -> usize {
        self.runs * self.lanes
    }

    pub fn panels(&self, columns: usize) -> usize {
        columns.div_ceil(self.columns())
    }
}

/// A loop along K, of `iterations` times `unroll` steps.
#[derive(CubeType)]
pub struct KLoop {
    pub iterations: usize,
    #[cube(comptime)]
    pub unroll: usize,
    /// From one element of a left row to the next, and from one step's vectors of a panel to the next's.
    pub left_stride: usize,
    pub panel_stride: usize,
}

/// Adds one iteration's product of the left rows at `offsets` and a panel to the accumulators.
///
/// `start` is where its K begins: its distance from each of the offsets, and its vector in the panel.
#[cube]
pub fn multiply<E: Numeric, A: Numeric, V: Size>(
    accumulators: &mut Accumulators<A, V>,
    left: &[Vector<E, Const<1>>],
    offsets: &Sequence<usize>,
    panel: &[Vector<A, V>],
    start: (usize, usize),
    k: &KLoop,
) {
    let (shift, vector) = start;
    #[unroll]
    for step in 0..k.unroll {
        if comptime![step > 0] {
            keep_order();
        }
        let right = panel_row::<A, V>(panel, vector + step * k.panel_stride, accumulators.runs);
        let shift = shift + step * k.left_stride;
        #[unroll]
        for row in 0..offsets.len() {
            let value = convert_one::<E, A>(left[offsets[row] + shift].extract(0usize));
            accumulators.add_row_products(row, Vector::new(value), &right);
        }
    }
}

/// As [`multiply`], where a step takes a vector of K, and an accumulator is one column's dot product.
#[cube]
pub fn multiply_dots<E: Numeric, A: Numeric, V: Size>(
    accumulators: &mut Accumulators<A, V>,
    left: &Strided<E, Const<1>>,
    offsets: &Sequence<usize>,
    panel: &[Vector<A, V>],
    start: (usize, usize),
    k: &KLoop,
) {
    let (shift, vector) = start;
    #[unroll]
    for step in 0..k.unroll {
        if comptime![step > 0] {
            keep_order();
        }
        let right = panel_row::<A, V>(panel, vector + step * k.panel_stride, accumulators.runs);
        let shift = shift + step * V::value() * k.left_stride;
        #[unroll]
        for row in 0..offsets.len() {
            let values = left.read::<A, V>(offsets[row] + shift, k.left_stride);
            accumulators.add_row_products(row, values, &right);
        }
    }
}

#[cube]
fn panel_row<A: Numeric, V: Size>(
    panel: &[Vector<A, V>],
    first: usize,
    #[comptime] runs: usize,
) -> Sequence<Vector<A, V>> {
    let mut row = Sequence::new();
    #[unroll]
    for run in 0..runs {
        row.push(panel[first + run]);
    }
    row
}
