//! The sizes of a direct reduction's blocks, and the cache that each is to fit.

use crate::{
    gemm::{
        families::processor::shared::{block::block_capacity, microkernel::Microkernel},
        problem::Problem,
    },
    internal::{CHANNEL, Device, even_length},
};

/// The positions in a block, whose panel must stay in the first-level cache.
const MOST_POSITIONS: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blueprint {
    pub microkernel: Microkernel,
    /// The most positions in a block, and the most taps times channels in an item.
    pub positions: usize,
    pub capacity: usize,
    /// The most rows of sums in all of an item's panels, which stay in the second-level cache.
    pub held: usize,
}

impl Blueprint {
    pub fn new(device: &Device, microkernel: Microkernel) -> Self {
        let rows = block_capacity(device);
        Self {
            microkernel,
            positions: MOST_POSITIONS.min(rows),
            capacity: 2 * rows,
            held: 5 * rows,
        }
    }
}

/// The part of the weight that one item sums.
pub struct ItemShape {
    pub taps: usize,
    pub channels: usize,
    pub panels: usize,
}

impl ItemShape {
    pub fn new(problem: &Problem, blueprint: Blueprint) -> Self {
        let taps = item_taps(problem, blueprint);
        let channels = item_channels(problem, blueprint.capacity / taps, blueprint.microkernel);
        Self { taps, channels, panels: item_panels(problem, blueprint) }
    }
}

/// All taps, unless that leaves too few channels to fill the tiles.
fn item_taps(problem: &Problem, blueprint: Blueprint) -> usize {
    let least_channels = problem.channels().min(2 * blueprint.microkernel.rows);
    even_length(problem.phase_taps(), blueprint.capacity / least_channels)
}

/// All channels, or else whole tiles of them.
fn item_channels(problem: &Problem, most: usize, microkernel: Microkernel) -> usize {
    let (channels, rows) = (problem.channels(), microkernel.rows);
    if channels > most {
        even_length(channels, most / rows * rows).next_multiple_of(rows)
    } else {
        channels
    }
}

/// With a short K, an item takes whole rows of a channels-last output, which are then read in order.
fn item_panels(problem: &Problem, blueprint: Blueprint) -> usize {
    let is_short = problem.output.lane_axis() == CHANNEL && 4 * problem.k() <= blueprint.held;
    let panels = blueprint.microkernel.panels(problem.outputs());
    if is_short { even_length(panels, blueprint.held / problem.k()) } else { 1 }
}
