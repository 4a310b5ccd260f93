//! What each kind of work costs a thread, in multiply-adds of one vector.
//!
//! The constants come from timings on an AMD EPYC with AVX2, of layers of 8 to 512 channels.

use super::tiling::Tiling;
use crate::gemm::{
    families::processor::shared::{gemm::short_tile, microkernel::Microkernel},
    problem::Problem,
};

/// What a thread may count on in its second-level cache, and in the last.
pub const SECOND_LEVEL: usize = 256 << 10;
const LAST_LEVEL: usize = 20 << 20;
/// One more launch, and a vector that passes through one axis of a transform.
pub const LAUNCH: f64 = 100_000.0;
const TRANSFORM: f64 = 4.0;
/// Starting a tile of the microkernel, and storing each of its vectors.
const TILE_VECTOR: f64 = 5.0;
/// Finding the place of one of a tile's inputs or outputs, and testing it for an outlier.
const POSITION: f64 = 30.0;

/// Moving one vector of a buffer of `total` vectors to or from the core, beside other work.
pub fn traffic(microkernel: Microkernel, total: f64) -> f64 {
    let bytes = total * (4 * microkernel.lanes) as f64;
    match bytes as usize {
        ..SECOND_LEVEL => 0.0,
        SECOND_LEVEL..LAST_LEVEL => 3.0,
        _ => 12.0,
    }
}

/// A GEMM of so many rows by one panel, in blocks of `k_block`.
pub fn product(microkernel: Microkernel, rows: usize, k: usize, k_block: usize) -> f64 {
    let (tall, left) = (microkernel.rows, rows % microkernel.rows);
    let is_short = (1..=short_tile(microkernel)).contains(&left);
    let rows =
        if is_short { rows - left + short_tile(microkernel) } else { rows.next_multiple_of(tall) };
    // With one vector to a row, every product needs a load.
    let for_a_row = (microkernel.runs as f64).max(1.2);
    rows as f64 * for_a_row * (k as f64 + TILE_VECTOR * k.div_ceil(k_block) as f64)
}

/// Transforming so many vectors of one tile.
pub fn transform(tiling: &Tiling, vectors: usize) -> f64 {
    let (points, rank) = (tiling.transforms.points() as f64, tiling.transforms.rank() as f64);
    points * vectors as f64 * (rank + 0.5) * TRANSFORM
}

/// The same for its source, with all that is done once for a tile.
pub fn source(tiling: &Tiling) -> f64 {
    let positions = tiling.transforms.points() * tiling.chunks() + tiling.transforms.outputs();
    transform(tiling, tiling.k_vectors()) + POSITION * positions as f64 + 200.0
}

/// The direct convolution, in any direction. It does not multiply the padding.
pub fn direct(threads: usize, problem: &Problem, microkernel: Microkernel) -> f64 {
    let inside = problem.axes.iter().map(|axis| {
        let padding = axis.least_source().min(0).unsigned_abs() as f64;
        let skipped = padding * (padding / axis.dilation as f64 + 1.0) / axis.row_step as f64;
        (1.0 - skipped / (axis.output as f64 * axis.kernel as f64)).max(0.5)
    });
    let panels = (problem.groups * microkernel.panels(problem.outputs())) as f64;
    let products =
        product(microkernel, problem.rows(), problem.k(), problem.k()) * inside.product::<f64>();
    let weights = panels * (problem.k() * microkernel.runs) as f64;
    (panels * products + weights * traffic(microkernel, weights)) / threads as f64
}
