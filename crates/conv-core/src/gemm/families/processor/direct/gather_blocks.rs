//! The sizes of a direct gather's blocks, and the cache that each is to fit.

use crate::{
    gemm::{
        families::processor::shared::{
            block::block_capacity, igemm::LONGEST_SUM, microkernel::Microkernel,
        },
        parts::tile::{Extent, TileGrid},
        problem::Problem,
    },
    internal::{CHANNEL, Device, dividing_width, even_length, stretch::STRETCHES_A_THREAD},
};

/// The most taps in one product. A larger kernel goes tap by tap.
pub const MOST_TAPS: usize = 256;
/// From this many channels on, a product for each tap costs little, and wastes fewer rows of tiles.
const LONG_TAP: usize = 256;
/// The vectors of weights in one iteration of the microkernel.
const ITERATION_VECTORS: usize = 16;
/// The iterations whose weights stay in the first-level cache.
const BLOCK_ITERATIONS: usize = 16;
/// The stores of a block this short drain while the next is summed, which matters where K is short.
pub const SHORT_BLOCK: usize = 24;

/// A tap's channels, as `total` iterations of `unroll` steps, in K blocks of at most `iterations`.
#[derive(Clone, Copy)]
pub struct TapBlocks {
    pub total: usize,
    pub iterations: usize,
    pub unroll: usize,
    /// The most taps in a K block.
    pub taps: usize,
    /// Whether the positions whose every tap is inside the source take all taps in one product.
    pub finds_interior: bool,
}

/// Even K blocks whose weights fit the first-level cache. A product over many taps cannot keep its
/// weights there anyway, and so has the longest blocks that do not drift.
pub fn k_blocks(problem: &Problem, microkernel: Microkernel) -> TapBlocks {
    let (channels, taps) = (problem.channels(), problem.phase_taps());
    let finds_interior = taps <= MOST_TAPS && (channels < LONG_TAP || !problem.leaves_source());
    let (_, step_channels) = microkernel.step();
    let unroll = unroll(channels / step_channels, microkernel);
    let total = channels / step_channels / unroll;
    let most = if finds_interior && taps > 1 { LONGEST_SUM / unroll } else { BLOCK_ITERATIONS };
    let iterations = even_length(total, most);
    let taps = even_length(taps, LONGEST_SUM / (iterations * unroll));
    TapBlocks { total, iterations, unroll, taps, finds_interior }
}

/// An iteration has about the same work in every tile, so that the loop itself counts for little.
fn unroll(steps: usize, microkernel: Microkernel) -> usize {
    let (vectors, channels) = microkernel.step();
    let most = (ITERATION_VECTORS / vectors.next_power_of_two() / channels).max(4);
    if steps <= 4 { steps } else { dividing_width(steps, most) }
}

/// The sums that a thread keeps in the first-level cache, which merged phases may fill.
pub fn capacity(device: &Device, problem: &Problem) -> usize {
    block_capacity(device) * problem.axes[2].merged.min(2)
}

/// Even blocks within that capacity, and enough of them that no thread is left with much more than
/// the others. A thread that packs its own weights does so for each block, and so wants few.
pub fn block_rows(
    device: &Device,
    problem: &Problem,
    microkernel: Microkernel,
    is_packed: bool,
) -> usize {
    let rows = problem.rows();
    let is_short = is_packed && problem.phase_taps() == 1 && problem.output.lane_axis() == CHANNEL;
    let most =
        if is_short { SHORT_BLOCK } else { capacity(device, problem) / problem.axes[2].merged };
    let wanted_items = if is_packed { STRETCHES_A_THREAD / 2 * device.parallelism } else { 1 };
    let wanted = wanted_items.div_ceil(items(problem, microkernel, rows.max(1)).count().max(1));
    let blocks = rows.div_ceil(most / microkernel.rows * microkernel.rows).max(wanted);
    rows.div_ceil(blocks).max(1).next_multiple_of(microkernel.rows)
}

/// A block of rows by a panel, in each group and phase.
pub fn items(problem: &Problem, microkernel: Microkernel, block_rows: usize) -> TileGrid {
    let matrix = Extent::new(problem.rows(), problem.outputs());
    TileGrid::new(problem, matrix, Extent::new(block_rows, microkernel.columns()))
}

/// A panel's size and strides, in vectors.
#[derive(Clone, Copy)]
pub struct PanelLayout {
    pub size: usize,
    pub tap_stride: usize,
    pub step_stride: usize,
}

impl PanelLayout {
    pub fn new(problem: &Problem, microkernel: Microkernel, taps: usize) -> Self {
        let (vectors, channels) = microkernel.step();
        let for_a_tap = problem.channels() / channels * vectors;
        let (tap_stride, step_stride) = match microkernel.dots {
            Some(columns) => (columns, taps * columns),
            None => (for_a_tap, vectors),
        };
        Self { size: taps * for_a_tap, tap_stride, step_stride }
    }
}
