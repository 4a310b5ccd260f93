//! How a gather is restated or walked to suit its kind of layer.

use cubecl::prelude::DeviceProperties;
use num_integer::Integer;

use super::shapes::TileShape;
use crate::{
    Variant,
    gemm::{
        coordinates::RowGrid,
        families::tiled::{
            blueprint::{Blueprint, Multiply, Store, Walk},
            loader::halo::Halo,
        },
        problem::Problem,
    },
    internal::{CHANNEL, WIDTH, dividing_width, is_software, saturating_product},
};

/// How a tiled variant restates a problem.
#[derive(Clone, Copy, Debug)]
pub struct Routes {
    pub merged: [bool; 3],
    pub width_block: usize,
}

impl Routes {
    pub fn best(device: &DeviceProperties, problem: &Problem) -> Self {
        Self { merged: axes_to_merge(device, problem), width_block: width_block(problem) }
    }

    pub fn restate(self, problem: &Problem, variant: Variant) -> Problem {
        // A halo and TMA read whole sectors as it is, and the untiled kernels stay plain.
        let blocks = !variant.loads_halo()
            && !matches!(variant, Variant::Wgmma | Variant::Scalar | Variant::Depthwise);
        let block = if blocks { self.width_block } else { 1 };
        problem.with_merged_phases(self.merged).with_width_blocks(block)
    }
}

/// At a long stride along the width, neighbouring rows share no sector, and neighbouring taps do.
fn width_block(problem: &Problem) -> usize {
    let axis = problem.axes[2];
    let block = axis.kernel.gcd(&axis.row_step).gcd(&axis.lead.unsigned_abs());
    if block >= 4 && problem.source.strides[WIDTH] == 1 { block } else { 1 }
}

/// The axes whose phases are better merged into columns, where they can be.
///
/// Merged phases share their loads of the source, at the price of one more row where padding crops.
/// Phases of unequal length are evened out with zero taps only to give a GPU a tile for few channels.
pub fn axes_to_merge(device: &DeviceProperties, problem: &Problem) -> [bool; 3] {
    let merged = problem.with_merged_phases([true; 3]);
    let mut columns = problem.outputs();
    let mut axes = [false; 3];
    for index in (0..3).rev() {
        let (before, after) = (problem.axes[index], merged.axes[index]);
        let pays = columns < 32 || (after.rows() - before.rows()) * 16 <= before.rows();
        let even = before.kernel.is_multiple_of(before.phases);
        axes[index] = pays && (even || problem.outputs() <= 4 && !is_software(device));
        columns *= if axes[index] { after.merged } else { 1 };
    }
    axes
}

/// Taps are folded into one axis with the channels where steps of `depth` would be a quarter padding,
/// and where the channels are a block of the width, which is too short to split.
pub fn walk(problem: &Problem, shape: &TileShape) -> Walk {
    let (channels, pointwise) = (problem.channels(), problem.phase_taps() == 1);
    let padded = channels.next_multiple_of(shape.tile_k);
    let may_fold = problem.phases() == 1 && !pointwise && !shape.multiply.is_wgmma();
    if may_fold && ((padded - channels) * 4 >= padded || problem.width_block > 1) {
        return Walk::Folded { span: dividing_width(channels, shape.run) };
    }
    Walk::Taps { ragged: padded > channels, pointwise }
}

pub fn blueprint(
    device: &DeviceProperties,
    problem: &Problem,
    shape: &TileShape,
    walk: Walk,
) -> Blueprint {
    let TileShape { multiply, tile_k, dtype, run } = *shape;
    let in_row_runs = multiply.summing_warps() > 0 && problem.row_store_width(run) > 1;
    let store = match problem.output.lane_axis() {
        _ if matches!(walk, Walk::Rows { .. }) => Store::Columns,
        WIDTH if in_row_runs => Store::RowRuns,
        WIDTH => Store::Rows,
        _ => Store::Columns,
    };
    let stages_itself = matches!(multiply, Multiply::Registers { .. } | Multiply::Wgmma { .. });
    // TF32 must be rounded on its way, which a copy cannot do.
    let unrounded = dtype == problem.source.dtype || dtype == problem.accumulator_type();
    let copies_async = device.features.copy_async && unrounded && !stages_itself;
    let load_along_channels = problem.source.lane_axis() == CHANNEL;
    let with_stages = |stages| Blueprint {
        multiply,
        walk,
        tile_k,
        run,
        load_along_channels,
        store,
        stages,
        copies_async,
    };

    // Deeper pipelines hide more latency, as long as they leave room for a second cube.
    let shared = device.hardware.max_shared_memory_size;
    let room = match walk {
        _ if multiply.is_wgmma() => shared,
        Walk::Halo(_) => 0,
        _ => shared / 3 * usize::from(copies_async),
    };
    let fits = |blueprint: &Blueprint| blueprint.shared_bytes(dtype.size()) < room;
    [4, 3].map(with_stages).into_iter().find(fits).unwrap_or(with_stages(2))
}

/// The halo kernel whose spatial tile loads and multiplies the least, if any fits in shared memory.
pub fn halo_blueprint(
    device: &DeviceProperties,
    problem: &Problem,
    mut shape: TileShape,
) -> Option<Blueprint> {
    let shared = device.hardware.max_shared_memory_size;
    let run_bytes = shape.run * shape.dtype.size();
    let (least_width, alignment) = match shape.multiply {
        Multiply::Cmma { side, depth, .. } => {
            if shared < 96 << 10 || problem.channels() <= depth {
                shape.tile_k = depth;
            }
            // A fragment's rows are evenly spaced, and any position may be its first.
            (side, 32 / run_bytes)
        }
        Multiply::Mma { .. } if problem.channels() <= shape.tile_k / 2 => {
            shape.tile_k /= 2;
            (8, 1)
        }
        _ => (8, 1),
    };
    let pitch = ((shape.tile_k / shape.run).div_ceil(alignment) | 1) * alignment;
    let rows = shape.multiply.tile().rows;
    let sides = || (0..=rows.ilog2()).map(|power| 1 << power);
    let spatial_tiles = sides()
        .flat_map(|depth| sides().map(move |height| [depth, height, rows / depth / height]))
        .filter(|spatial_tile| spatial_tile[2] >= least_width);
    spatial_tiles
        .map(|spatial_tile| Halo::new(problem, spatial_tile, pitch))
        .filter(|halo| halo.positions() <= shared / run_bytes)
        .map(|halo| {
            (halo_cost(problem, &halo), blueprint(device, problem, &shape, Walk::Halo(halo)))
        })
        .filter(|(_, blueprint)| blueprint.shared_bytes(shape.dtype.size()) <= shared)
        .min_by_key(|&(cost, _)| cost)
        .map(|(_, blueprint)| blueprint)
}

/// In loads of one row from the source, each of which costs about as much as multiplying it.
fn halo_cost(problem: &Problem, halo: &Halo) -> usize {
    let spatial_tiles = RowGrid::new(1, problem.row_extents(), halo.spatial_tile).spatial_tiles();
    let products = saturating_product(halo.spatial_tile).saturating_mul(problem.phase_taps());
    spatial_tiles.saturating_mul(products.saturating_add(halo.positions()))
}

/// Whether a halo saves a quarter of what loading every tap of every row would cost.
pub fn halo_pays(problem: &Problem, blueprint: &Blueprint) -> bool {
    let plain = saturating_product(problem.row_extents()).saturating_mul(problem.phase_taps());
    // Rows that are spread along the width meet in the same banks.
    matches!(blueprint.walk, Walk::Halo(halo) if halo.row_steps[2] == 1 && halo_cost(problem, &halo) / 3 <= plain / 2)
}
