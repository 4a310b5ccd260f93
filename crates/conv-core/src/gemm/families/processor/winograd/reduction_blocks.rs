//! How a reduction's tiles and panels are shared out, and the cache that each block is to fit.

use super::{cost, tiling::Tiling};
use crate::{
    gemm::problem::Problem,
    internal::{Layout, saturating_product},
};

/// The tiles in a block, which is a GEMM's K. Each block loads and stores all of an item's sums.
const BLOCK_TILES: usize = 96;
/// What an item's sums may take of the last-level cache.
const SUM_BYTES: usize = 3 << 20;

#[derive(Clone, Copy, Debug)]
pub struct ReductionBlocks {
    pub tiling: Tiling,
    /// The parts that the tiles are split into, and the items that share each one's panels.
    pub splits: usize,
    pub shares: usize,
    groups: usize,
    panels: usize,
    plain_rows: usize,
    pub threads: usize,
}

impl ReductionBlocks {
    /// Sharing a split's panels repeats its source's transform, and each split has sums of its own.
    /// The `splits` are as many as suit the threads, unless they are given.
    pub fn new(threads: usize, problem: &Problem, tiling: Tiling, splits: Option<usize>) -> Self {
        let microkernel = tiling.microkernel;
        let panels = microkernel.panels(problem.outputs());
        let panel_bytes =
            saturating_product([tiling.transforms.points(), tiling.k(), microkernel.columns(), 4]);
        // A last panel that is under a vector wide overlaps the one before, so one item must have both.
        let overlaps =
            (1..microkernel.lanes).contains(&(problem.outputs() % microkernel.columns()));
        let most = (panels - usize::from(overlaps)).max(1);
        let fewest = panels.div_ceil((SUM_BYTES / panel_bytes).max(1)).min(most);
        let with = |shares: usize| Self {
            tiling,
            splits: splits.unwrap_or(
                threads.div_ceil(shares.saturating_mul(problem.groups)).min(tiling.tiles()).max(1),
            ),
            shares,
            groups: problem.groups,
            panels,
            plain_rows: problem.k(),
            threads,
        };
        let more = (fewest + 1..=most.min(fewest + threads)).map(with);
        more.fold(with(fewest), |best, other| if other.cost() < best.cost() { other } else { best })
    }

    pub fn items(&self) -> usize {
        saturating_product([self.splits, self.groups, self.shares])
    }

    pub fn split_tiles(&self) -> usize {
        self.tiling.tiles().div_ceil(self.splits.max(1))
    }

    pub fn block_tiles(&self) -> usize {
        self.split_tiles().div_ceil(self.split_tiles().div_ceil(BLOCK_TILES).max(1))
    }

    /// The most vectors of columns in an item.
    fn column_vectors(&self) -> usize {
        self.panels.div_ceil(self.shares) * self.tiling.microkernel.runs
    }

    /// From one tile and from one point to the next, in a thread's transformed source and gradient.
    pub fn pitches(&self) -> [[usize; 2]; 2] {
        [self.tiling.k_vectors(), self.column_vectors()].map(|vectors| {
            let for_a_tile = self.tiling.pitch(vectors);
            [for_a_tile, self.tiling.pitch(for_a_tile.saturating_mul(self.block_tiles()))]
        })
    }

    /// From one point to the next in a thread's sums, which are `[panel, point, K, column]`.
    pub fn sum_pitch(&self) -> usize {
        let microkernel = self.tiling.microkernel;
        self.tiling.pitch(
            self.tiling.k().next_multiple_of(microkernel.rows).saturating_mul(microkernel.runs),
        )
    }

    /// Those sums, and after them the weight's gradient as `[vector of columns, tap, channel]`.
    pub fn sum_vectors(&self) -> [usize; 2] {
        let panels = self.panels.div_ceil(self.shares);
        [
            saturating_product([panels, self.tiling.transforms.points(), self.sum_pitch()]),
            self.column_vectors().saturating_mul(self.plain_rows),
        ]
    }

    /// The transformed sources, gradients and sums of all threads that get an item.
    pub fn scratch(&self) -> [Layout; 3] {
        let (microkernel, threads) = (self.tiling.microkernel, self.threads.min(self.items()));
        let [source, gradient] =
            self.pitches().map(|[_, pitch]| pitch.saturating_mul(self.tiling.transforms.points()));
        [source, gradient, self.sum_vectors().into_iter().fold(0, usize::saturating_add)].map(
            |vectors| {
                Layout::row(
                    saturating_product([threads, vectors, microkernel.lanes]),
                    microkernel.dtype,
                )
            },
        )
    }

    /// Until the last thread is done.
    pub fn cost(&self) -> f64 {
        let (tiling, microkernel) = (&self.tiling, self.tiling.microkernel);
        let (tiles, block) = (self.split_tiles(), self.block_tiles().max(1));
        let panels = self.panels.div_ceil(self.shares) as f64;
        let [sums, plain] = self.sum_vectors().map(|vectors| vectors as f64);
        let products = panels
            * tiling.transforms.points() as f64
            * cost::product(microkernel, tiling.k(), tiles, block);
        let images =
            tiles as f64 * (cost::source(tiling) + cost::transform(tiling, self.column_vectors()));
        let traffic = sums
            * cost::traffic(microkernel, sums * self.threads as f64)
            * tiles.div_ceil(block) as f64;
        let finishing = cost::transform(tiling, tiling.k() * self.column_vectors())
            + plain * 4.0 * microkernel.lanes as f64;
        let adding = if self.splits > 1 {
            cost::LAUNCH + plain * 4.0 * microkernel.lanes as f64
        } else {
            0.0
        };
        self.items().div_ceil(self.threads) as f64 * (products + images + traffic + finishing)
            + adding
    }

    /// Of all threads together.
    pub fn work(&self) -> usize {
        (self.cost() * self.threads.min(self.items()) as f64) as usize
    }
}
