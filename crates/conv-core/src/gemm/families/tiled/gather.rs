//! Planning a gather through shared memory: the weight's format, the walk through K, and split-K.

use super::{
    blueprint::{Blueprint, Left, odd_pitch},
    halo::Halo,
    kernel::staged_gather,
    loader::patches::Walk,
    shapes::TileShape,
};
use crate::{
    Error, Policy, Result, Variant,
    gemm::{
        coordinates::RowGrid,
        families::Format,
        parts::{
            epilogue::{EpilogueLaunch, Store},
            operands::GatherOperandsLaunch,
            split_k::{CHANNELS_FASTEST, SplitK, SplitRequest, WIDTH_FASTEST},
            weights::WeightMatrix,
        },
        problem::{Finish, Problem},
        routes::Routes,
    },
    internal::{Device, Layout, Schedule, dividing_width, launch, saturating_product, unavailable},
};

/// More would pad a halo's rows by more than wider loads save.
const MOST_LOAD_POSITIONS: usize = 4;
/// Of the taps between two barriers, whose multiplies are unrolled, and of their weights.
const MOST_STEP_TAPS: usize = 5;
const MOST_STEP_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub struct TiledFormat {
    shape: TileShape,
    /// Whether taps and channels are one axis, so that only its end is padded.
    folded: bool,
    matrix: WeightMatrix,
}

impl TiledFormat {
    pub fn new(schedule: &Schedule, problem: &Problem, routes: Routes) -> Result<Self> {
        let Schedule { device, policy, variant, .. } = *schedule;
        let halo = variant.loads_halo();
        let problem = if halo { routes.without_blocks() } else { routes }.restate(problem);
        let mut shape =
            TileShape::new(device, &policy, problem.source.dtype, problem.columns(), variant)?;
        if halo {
            shape = shape.for_halo(device, problem.channels());
            if best_halo(device, &problem, shape).is_none() {
                return unavailable(variant, "no halo of these windows fits in shared memory");
            }
        }
        // Taps are folded in where a quarter of each one's steps would be padding, and where the
        // channels are a block of the width, which is too short to split.
        let padded = problem.channels().next_multiple_of(shape.tile_k);
        let pays = (padded - problem.channels()) * 4 >= padded || problem.width_block > 1;
        let may_fold = routes.fixed_strides && problem.phases() == 1 && problem.phase_taps() > 1;
        let folded = pays && may_fold && !halo;

        let (tile_k, columns) = (shape.tile_k, shape.multiply.tile().columns);
        let padding = if folded { [1, tile_k, columns] } else { [tile_k, 1, columns] };
        let mut matrix = WeightMatrix::new(&problem, padding, shape.run, shape.dtype);
        (matrix.shuffled, matrix.k_major) = (shape.multiply.is_mma(), shape.multiply.is_cmma());
        Ok(Self { shape, folded, matrix })
    }
}

impl Format for TiledFormat {
    fn merged(&self) -> [usize; 3] {
        self.matrix.merged
    }

    fn pack(&self, schedule: &mut Schedule, problem: &Problem) -> Result<Layout> {
        self.matrix.pack(schedule, self.matrix.restate(problem)?)
    }

    fn gather(&self, schedule: &mut Schedule, problem: &Problem, packed: Layout) -> Result<()> {
        let Schedule { device, policy, variant, .. } = *schedule;
        let Self { shape, folded, matrix } = *self;
        let mut problem = matrix.restate(problem)?;
        let (dtype, channels, tile_k) = (problem.source.dtype, problem.channels(), shape.tile_k);
        if ![dtype, problem.accumulator_type(), policy.multiplied_type(dtype)]
            .contains(&shape.dtype)
        {
            return unavailable(
                variant,
                "the weight was rounded to TF32, which the policy rules out",
            );
        }
        if folded && problem.phases() > 1 {
            return Err(Error::PackedForAnother);
        }
        // The same weights serve the plain loader, for a later input whose halo does not fit.
        let halo = variant.loads_halo().then(|| best_halo(device, &problem, shape)).flatten();
        if halo.is_none() {
            problem.source =
                shape.staged(schedule, "source", problem.source, problem.source_uses())?;
        }
        let blueprint =
            Blueprint::new(device, &problem, shape, halo.map_or(Left::Patches, Left::Halo));
        device.expect_shared_bytes(blueprint.shared_bytes())?;
        let walk = match folded {
            true => Walk::Folded { span: dividing_width(channels, shape.run) },
            false => Walk::Taps {
                ragged: matrix.channels > channels,
                pointwise: problem.phase_taps() == 1,
            },
        };
        // The part of K that is split: the channels, with the taps if they are folded in.
        let length = if folded { problem.k() } else { channels };
        let steps = length.div_ceil(tile_k);
        let halo_fills =
            halo.map_or(0, |_| steps.saturating_mul(blueprint.left().turns(blueprint.units()) + 1));
        let iterations = if folded { steps + blueprint.stages } else { problem.iterations(tile_k) };
        device.expect_loops_finish(iterations.saturating_add(halo_fills))?;

        let rows = RowGrid::of(&problem, halo.map_or([1; 3], |halo| halo.spatial_tile));
        let (tiling, tiles) = (blueprint.tiling(), blueprint.tiling().tiles(&problem, rows));
        // Split-K is for layers with too few tiles, such as nnunet-bottleneck.
        let split = if halo.is_none() && (1..device.parallelism).contains(&tiles.count()) {
            let request = SplitRequest {
                splits: 4 * device.parallelism / tiles.count(),
                iterations: steps,
                least_iterations: 16usize.div_ceil(problem.k() / length),
                order: if blueprint.store == Store::Columns {
                    CHANNELS_FASTEST
                } else {
                    WIDTH_FASTEST
                },
            };
            SplitK::new(schedule, &request, problem.output)?
        } else {
            SplitK::unsplit(problem.output)
        };
        let (tiles, split_length) =
            (tiles.with_splits(split.count), length.div_ceil(split.count).next_multiple_of(tile_k));
        let finish = if split.count > 1 { Finish::default() } else { problem.finish };
        let written = Problem { output: split.first(), finish, ..problem };
        let dispatch = tiling.dispatch(device, &written, rows, tiles, &packed)?;
        let job = tiling
            .job(&problem, halo.map(|_| "from a halo").or(folded.then_some("taps folded")))
            + &blueprint.remark();
        schedule.tile = Some(tiling.sides());
        let positions = halo.map(|halo| halo.load_positions).filter(|&positions| positions > 1);
        // SAFETY: `Operands` found every tensor inside its buffer, the vector widths divide the layouts,
        // the weights are padded to the tile, and the kernel masks every row, column and channel past the last.
        schedule.push(job, dispatch, move |on| unsafe {
            launch!(staged_gather, on;
                positions.unwrap_or(written.load_width(shape.run)),
                shape.run,
                blueprint.store.width(device, &written, shape.run),
                tiles.arg(),
                GatherOperandsLaunch::of(on, &written, rows, matrix.bind(on, &packed), split_length),
                EpilogueLaunch::of(on, &written, rows),
                blueprint,
                walk,
                [dtype, shape.dtype, written.accumulator_type(), written.output.dtype],
            );
        });
        split.add_up(schedule, problem.finish)
    }
}

/// The halo whose spatial tile loads and multiplies the least, if any fits in shared memory.
fn best_halo(device: &Device, problem: &Problem, shape: TileShape) -> Option<Halo> {
    let (shared, run_bytes) =
        (device.hardware.max_shared_memory_size, shape.run * shape.dtype.size());
    // A cooperative matrix's rows are evenly spaced, and any position may be its first.
    let (least_width, alignment) = if shape.multiply.is_cmma() {
        (shape.multiply.fragment.rows, 32 / run_bytes)
    } else {
        (8, 1)
    };
    let pitch = odd_pitch(shape.tile_k / shape.run, alignment);
    let rows = shape.multiply.tile().rows;
    let sides = || (0..=rows.ilog2()).map(|power| 1 << power);
    let widest = device.widest_vector(problem.source.dtype).min(MOST_LOAD_POSITIONS);
    let bytes = |halo| Blueprint::new(device, problem, shape, Left::Halo(halo)).shared_bytes();
    let plain = sides()
        .flat_map(|depth| sides().map(move |height| [depth, height, rows / depth / height]))
        .filter(|spatial_tile| spatial_tile[2] >= least_width)
        .map(|spatial_tile| Halo::new(problem, spatial_tile, pitch, widest))
        .filter(|halo| halo.positions() <= shared / run_bytes)
        .filter(|&halo| bytes(halo) <= shared)
        .min_by_key(|halo| halo.cost(problem))?;

    let tap_bytes = shape.tile_k * shape.multiply.tile().columns * shape.dtype.size();
    let most_taps = (MOST_STEP_BYTES / tap_bytes).min(MOST_STEP_TAPS);
    let pipelines = plain.pipelines(problem, problem.channels().div_ceil(shape.tile_k), most_taps);
    // A second cube hides more latency than either, where shared memory is what limits cubes.
    let room = if device.is_gpu() { shared / 2 } else { shared };
    Some(pipelines.into_iter().find(|&halo| bytes(halo) < room).unwrap_or(plain))
}

/// Whether a variant's halo saves a quarter of what loading every tap of every row would cost.
pub fn halo_pays(device: &Device, policy: &Policy, problem: &Problem, variant: Variant) -> bool {
    let shape =
        TileShape::new(device, policy, problem.source.dtype, problem.columns(), variant).ok();
    let halo = shape
        .and_then(|shape| best_halo(device, problem, shape.for_halo(device, problem.channels())));
    let plain = saturating_product(problem.row_extents()).saturating_mul(problem.phase_taps());
    // Rows that are spread along the width meet in the same banks.
    halo.is_some_and(|halo| halo.row_steps[2] == 1 && halo.cost(problem) / 3 <= plain / 2)
}
