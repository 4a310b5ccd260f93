//! How a gather's tiles and panels are shared out, and the cache that each block is to fit.

use super::{
    block::{MOST_OUTPUTS, MOST_TILES},
    cost::{self, SECOND_LEVEL},
    tiling::Tiling,
    weights::WeightLayout,
};
use crate::{
    gemm::{families::processor::shared::gemm::FIRST_LEVEL, problem::Problem},
    internal::{Layout, saturating_product},
};

/// Weights up to this size come from the last-level cache fast enough for two tiles to share each load.
const NEAR_WEIGHTS: usize = 4 << 20;
/// Each transformed axis magnifies the rounding of a long sum, so with more axes its blocks are shorter.
const LONGEST_SUM: [usize; 3] = [256, 128, 64];

#[derive(Clone, Copy, Debug)]
pub struct GatherBlocks {
    pub tiling: Tiling,
    /// The blocks of tiles, and the items that share each one's panels.
    pub count: usize,
    pub shares: usize,
    /// The panels that take one point's source before any takes the next.
    pub pass: usize,
    /// In vectors.
    pub k_block: usize,
    groups: usize,
    panels: usize,
    pub threads: usize,
    weight_vectors: usize,
}

impl GatherBlocks {
    /// Sharing a block's panels repeats its source's transform, and smaller blocks reload the weights.
    pub fn new(threads: usize, problem: &Problem, tiling: Tiling) -> Self {
        let microkernel = tiling.microkernel;
        let panels = microkernel.panels(problem.outputs());
        let tile_rows = tiling.tiles().div_ceil(microkernel.rows);
        let weight_vectors = WeightLayout::new(problem, tiling).transformed_vectors();
        let with = |shares: usize| {
            let even = threads.div_ceil(shares.saturating_mul(problem.groups));
            let count = tile_rows
                .div_ceil(block_tile_rows(&tiling, weight_vectors))
                .next_multiple_of(even)
                .min(tile_rows);
            let mut blocks = Self {
                tiling,
                count,
                shares,
                pass: 1,
                k_block: k_block(&tiling),
                groups: problem.groups,
                panels,
                threads,
                weight_vectors,
            };
            blocks.pass = blocks.pass_panels();
            blocks
        };
        let more = (1..=threads.min(panels).ilog2()).map(|doublings| with(1 << doublings));
        more.fold(with(1), |best, other| if other.cost() < best.cost() { other } else { best })
    }

    /// As many as keep their products in the second-level cache, unless the source stays there anyway.
    fn pass_panels(&self) -> usize {
        let (microkernel, points) = (self.tiling.microkernel, self.tiling.transforms.points());
        let source_bytes = saturating_product([points, self.point_pitch(), microkernel.lanes, 4]);
        let panel_bytes = points * self.tiles().max(1) * microkernel.columns() * 4;
        let most = if source_bytes > SECOND_LEVEL { SECOND_LEVEL / panel_bytes } else { 1 };
        most.clamp(1, self.panels.div_ceil(self.shares))
    }

    pub fn items(&self) -> usize {
        saturating_product([self.count, self.groups, self.shares])
    }

    /// The tiles that the largest block has room for.
    pub fn tiles(&self) -> usize {
        let rows = self.tiling.microkernel.rows;
        self.tiling.tiles().div_ceil(rows).div_ceil(self.count.max(1)) * rows
    }

    /// In a thread's transformed source, which is `[point, tile, K]`.
    pub fn tile_pitch(&self) -> usize {
        self.tiling.pitch(self.tiling.k_vectors())
    }

    pub fn point_pitch(&self) -> usize {
        self.tiling.pitch(self.tiles().saturating_mul(self.tile_pitch()))
    }

    /// A thread's sums for one panel, and its products as `[panel, tile, point, column]`.
    pub fn result_vectors(&self) -> usize {
        let Tiling { transforms, microkernel, .. } = self.tiling;
        self.tiles() * (transforms.outputs() + self.pass * transforms.points()) * microkernel.runs
    }

    /// The transformed sources and the results of all threads that get an item.
    pub fn scratch(&self) -> [Layout; 2] {
        let (microkernel, threads) = (self.tiling.microkernel, self.threads.min(self.items()));
        let source = self.tiling.transforms.points().saturating_mul(self.point_pitch());
        [source, self.result_vectors()].map(|vectors| {
            Layout::row(
                saturating_product([threads, vectors, microkernel.lanes]),
                microkernel.dtype,
            )
        })
    }

    /// Until the last thread is done.
    pub fn cost(&self) -> f64 {
        let (tiling, microkernel) = (&self.tiling, self.tiling.microkernel);
        let (tiles, points) = (tiling.tiles(), tiling.transforms.points() as f64);
        let rounds = self.items().div_ceil(self.threads);
        // Over many rounds the blocks' sizes even out, and in a single one the largest counts.
        let rows = if rounds > 1 { tiles.div_ceil(self.count) } else { self.tiles().min(tiles) };
        let k_block = self.k_block * microkernel.lanes;
        let products = match rounds {
            ..=1 => cost::product(microkernel, rows, tiling.k(), k_block),
            _ => cost::product(microkernel, tiles, tiling.k(), k_block) / self.count as f64,
        };
        let weights = (tiling.k() * microkernel.runs) as f64
            * cost::traffic(microkernel, self.weight_vectors as f64);
        let for_a_panel =
            points * (products + weights) + rows as f64 * cost::transform(tiling, microkernel.runs);
        let panels = self.panels.div_ceil(self.shares) as f64;
        rounds as f64 * (rows as f64 * cost::source(tiling) + panels * for_a_panel)
    }

    /// Of all threads together.
    pub fn work(&self) -> usize {
        (self.cost() * self.threads.min(self.items()) as f64) as usize
    }
}

/// How many of the microkernel's tiles keep a block's transformed source in half of the second-level
/// cache, or else how many must share each load of the weights.
fn block_tile_rows(tiling: &Tiling, weight_vectors: usize) -> usize {
    let (microkernel, transforms) = (tiling.microkernel, tiling.transforms);
    let tile_row_bytes = saturating_product([microkernel.rows, transforms.points(), tiling.k(), 4]);
    let least = if weight_vectors <= NEAR_WEIGHTS / (4 * microkernel.lanes) { 2 } else { 4 };
    let most = MOST_TILES.min(MOST_OUTPUTS / transforms.outputs()) / microkernel.rows;
    (SECOND_LEVEL / 2 / tile_row_bytes).max(least).min(most)
}

/// Even blocks of K whose weights stay in the first-level cache.
fn k_block(tiling: &Tiling) -> usize {
    let microkernel = tiling.microkernel;
    let longest =
        (FIRST_LEVEL / (4 * microkernel.columns())).min(LONGEST_SUM[tiling.transforms.rank() - 1]);
    let blocks = tiling.k_vectors().div_ceil(longest.div_ceil(microkernel.lanes));
    tiling.k_vectors().div_ceil(blocks)
}
