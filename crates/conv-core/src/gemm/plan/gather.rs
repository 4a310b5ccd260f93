//! Fitting one variant to a gather.

use cubecl::prelude::DeviceProperties;

use super::{
    routes::{Routes, blueprint, halo_blueprint, walk},
    shapes::{TileShape, depthwise_tile, expect_shared_memory, register_tile, strip_axis},
};
use crate::{
    Plan, Policy, Result, Variant,
    gemm::{
        coordinates::RowGrid,
        families::{
            depthwise::strip::Strip,
            tiled::blueprint::{Blueprint, Extent, Multiply, Store, Walk},
        },
        parts::{
            split_k::{CHANNELS_FASTEST, SplitK, SplitRequest, WIDTH_FASTEST},
            tile::TileGrid,
            weights::{Format, Packing},
        },
        problem::Problem,
        tensor_maps::{Im2colMap, Load, least_rank},
    },
    internal::{
        CHANNEL, CellGrid, Dispatch, describe, expect_loops_finish, expect_within, multiprocessors,
        nested_iterations, saturating_product, unavailable, widest_vector, workspace_allowance,
    },
};

#[derive(Clone, Copy, Debug)]
pub enum GatherKernel {
    Scalar(CellGrid),
    Depthwise(CellGrid, Strip, usize),
    Tiled(TileGrid, Blueprint),
}

/// A kernel that fits a problem and a device.
#[derive(Clone, Debug)]
pub struct GatherPlan {
    pub variant: Variant,
    /// The problem as the kernel sees it.
    pub problem: Problem,
    pub kernel: GatherKernel,
    pub rows: RowGrid,
    pub dispatch: Dispatch,
    /// Absent for the scalar baseline.
    pub packing: Option<Packing>,
    /// Present where too few tiles would leave the device idle, and each sums a part of the channels.
    pub splits: Option<SplitK>,
    /// Present for `wgmma`.
    pub source_map: Option<Im2colMap>,
}

impl GatherPlan {
    pub fn new(
        device: &DeviceProperties,
        policy: &Policy,
        problem: &Problem,
        variant: Variant,
        routes: Routes,
    ) -> Result<Self> {
        match variant {
            Variant::Scalar => Self::scalar(device, problem.clone()),
            Variant::Depthwise => Self::depthwise(device, problem.clone()),
            _ => Self::tiled(device, policy, routes.restate(problem, variant), variant),
        }
    }

    /// The bytes of any partial sums, and of the packed weight if the call `packs` it.
    pub fn workspace(&self, packs: bool) -> usize {
        let packing = self.packing.as_ref().filter(|_| packs && !self.dispatch.is_empty());
        packing.map_or(0, |packing| packing.format.bytes())
            + self.splits.as_ref().map_or(0, SplitK::workspace)
    }

    /// A split's part of the axis that is split, in whole steps.
    pub fn split_length(&self) -> usize {
        let GatherKernel::Tiled(_, blueprint) = &self.kernel else {
            return self.problem.channels();
        };
        let splits = self.splits.as_ref().map_or(1, |splits| splits.count);
        split_axis(&self.problem, blueprint).div_ceil(splits).next_multiple_of(blueprint.tile_k)
    }

    pub fn describe(&self, packs: bool) -> Plan {
        let packing = self.packing.as_ref().filter(|_| packs && !self.dispatch.is_empty());
        let pack = packing.map(|packing| {
            (format!("pack the weight as {}", packing.format.dtype), &packing.dispatch)
        });
        let jobs = pack.into_iter().chain([(self.job(), &self.dispatch)]);
        describe(
            self.variant,
            self.workspace(packs),
            jobs.chain(self.splits.iter().flat_map(SplitK::jobs)),
        )
    }

    fn job(&self) -> String {
        let blueprint = match self.kernel {
            GatherKernel::Scalar(_) => return "sum one output a unit".into(),
            GatherKernel::Depthwise(_, strip, run) => {
                return format!("sum {} outputs of {run} groups a unit", strip.rows);
            }
            GatherKernel::Tiled(_, blueprint) => blueprint,
        };
        let Extent { rows, columns } = blueprint.tile();
        let walk = match blueprint.walk {
            _ if self.problem.width_block > 1 => ", width in blocks",
            Walk::Taps { pointwise: true, .. } => ", pointwise",
            Walk::Folded { .. } => ", taps folded",
            Walk::Halo(_) => ", from a halo",
            _ => "",
        };
        let merged = if self.problem.merged() == [1; 3] { "" } else { ", phases merged" };
        format!("multiply in tiles of {rows}x{columns}x{}{walk}{merged}", blueprint.tile_k)
    }

    fn scalar(device: &DeviceProperties, problem: Problem) -> Result<Self> {
        expect_loops_finish(device, sum_iterations(&problem, 1))?;
        let rows = RowGrid::new(problem.batch(), problem.row_extents(), [1; 3]);
        let cells = phased_cells(&problem, problem.output.shape[CHANNEL], [1; 3]);
        let dispatch = Dispatch::flat(device, cells.count(), problem.tensors(), problem.reach())?;
        let kernel = GatherKernel::Scalar(cells);
        Ok(Self {
            variant: Variant::Scalar,
            problem,
            kernel,
            rows,
            dispatch,
            packing: None,
            splits: None,
            source_map: None,
        })
    }

    fn depthwise(device: &DeviceProperties, problem: Problem) -> Result<Self> {
        // Two phases double what a segment serves, if all their taps fit one.
        let (index, axis) = (strip_axis(&problem), problem.axes[strip_axis(&problem)]);
        let merges = axis.phases == 2 && axis.taps() <= 8;
        let problem =
            problem.with_merged_phases(std::array::from_fn(|other| merges && other == index));
        let (strip, run) = depthwise_tile(device, &problem);
        let mut loops = problem.axes.map(|axis| axis.taps());
        loops[strip.axis] = loops[strip.axis].div_ceil(strip.taps);
        expect_loops_finish(
            device,
            nested_iterations(loops).saturating_mul(problem.channels() + 1),
        )?;

        let by_groups = problem.with_groups_as_columns();
        let format = Format::new(&by_groups, [1; 3], run, problem.accumulator_type());
        let packing = Some(Packing::new(device, by_groups, format)?);
        let rows = RowGrid::new(problem.batch(), problem.row_extents(), [1; 3]);
        let cells =
            phased_cells(&problem, problem.output.shape[CHANNEL] / run, strip.spatial_tile());
        let reach = problem.reach_with(strip.spatial_tile()).max(format.elements());
        let dispatch = Dispatch::flat(device, cells.count(), problem.tensors(), reach)?;
        let kernel = GatherKernel::Depthwise(cells, strip, run);
        Ok(Self {
            variant: Variant::Depthwise,
            problem,
            kernel,
            rows,
            dispatch,
            packing,
            splits: None,
            source_map: None,
        })
    }

    fn tiled(
        device: &DeviceProperties,
        policy: &Policy,
        problem: Problem,
        variant: Variant,
    ) -> Result<Self> {
        let shape = match variant {
            Variant::Registers => in_registers(device, &problem),
            _ => TileShape::new(device, policy, problem.source.dtype, problem.columns(), variant)?,
        };
        let blueprint = match variant {
            _ if variant.loads_halo() => match halo_blueprint(device, &problem, shape) {
                Some(blueprint) => blueprint,
                None => {
                    return unavailable(variant, "no halo of these windows fits in shared memory");
                }
            },
            _ => blueprint(device, &problem, &shape, walk(&problem, &shape)),
        };
        expect_shared_memory(device, &blueprint, shape.dtype)?;
        expect_loops_finish(device, tile_iterations(&problem, &blueprint))?;

        let (tile, depth) = (blueprint.tile(), blueprint.tile_k);
        let padding = match blueprint.walk {
            Walk::Folded { .. } => [1, depth, tile.columns],
            _ => [depth, 1, tile.columns],
        };
        let mut format = Format::new(&problem, padding, blueprint.run, shape.dtype);
        format.shuffled = blueprint.shuffles_columns();
        let packing = Some(Packing::new(device, problem.clone(), format)?);
        let rows = RowGrid::new(problem.batch(), problem.row_extents(), blueprint.spatial_tile());
        let tiles = TileGrid::new(&problem, Extent::new(rows.count(), problem.columns()), tile);
        let room =
            workspace_allowance(policy, problem.operand_bytes()).saturating_sub(format.bytes());
        let splits = splits(device, &problem, (variant, &blueprint), tiles.count(), room);
        let source_map = blueprint
            .multiply
            .is_wgmma()
            .then(|| source_map(&problem, &blueprint, format))
            .transpose()?;

        let tiles = tiles.with_splits(splits.as_ref().map_or(1, |splits| splits.count));
        let partials = splits.as_ref().map_or(0, |splits| splits.first().reach());
        let reaches = [format.elements(), rows.count().saturating_add(tile.rows), partials];
        let reach =
            reaches.into_iter().fold(problem.reach_with(blueprint.spatial_tile()), usize::max);
        let dispatch =
            Dispatch::new(device, tiles.count(), blueprint.units(), problem.tensors(), reach)?;
        let kernel = GatherKernel::Tiled(tiles, blueprint);
        Ok(Self { variant, problem, kernel, rows, dispatch, packing, splits, source_map })
    }
}

/// The length of the channels, with the taps if they are folded in.
fn split_axis(problem: &Problem, blueprint: &Blueprint) -> usize {
    if let Walk::Folded { .. } = blueprint.walk { problem.k() } else { problem.channels() }
}

/// Splits the sums of a layer that has too few tiles, such as nnunet-bottleneck.
fn splits(
    device: &DeviceProperties,
    problem: &Problem,
    (variant, blueprint): (Variant, &Blueprint),
    tiles: usize,
    room: usize,
) -> Option<SplitK> {
    let staged = !matches!(blueprint.multiply, Multiply::Registers { .. } | Multiply::Wgmma { .. });
    if !staged
        || matches!(blueprint.walk, Walk::Halo(_))
        || !(1..multiprocessors(device)).contains(&tiles)
    {
        return None;
    }
    let length = split_axis(problem, blueprint);
    let request = SplitRequest {
        variant,
        splits: 4 * multiprocessors(device) / tiles,
        iterations: length.div_ceil(blueprint.tile_k),
        least_iterations: 16usize.div_ceil(problem.k() / length),
        order: if blueprint.store == Store::Columns { CHANNELS_FASTEST } else { WIDTH_FASTEST },
    };
    SplitK::new(device, &request, problem.output, room).ok().filter(|splits| splits.count > 1)
}

fn source_map(problem: &Problem, blueprint: &Blueprint, weights: Format) -> Result<Im2colMap> {
    if problem.groups > 1 && !problem.channels().is_multiple_of(blueprint.tile_k) {
        // The next group's channels would meet zero weights, and could bring a NaN.
        return unavailable(Variant::Wgmma, "a group's channels are no multiple of 64");
    }
    weights
        .shape()
        .into_iter()
        .try_for_each(|side| expect_within("packed rows or columns", side, i32::MAX as u64))?;
    let load = Load {
        rows: blueprint.tile().rows,
        channels: blueprint.tile_k,
        swizzled: true,
        dtype: weights.dtype,
    };
    Im2colMap::source(problem, least_rank(problem), load)
}

/// Each step is one load of the source, so the channels are never padded.
fn in_registers(device: &DeviceProperties, problem: &Problem) -> TileShape {
    let (units, sums) = register_tile(device, problem.columns());
    let (dtype, widest) =
        (problem.accumulator_type(), widest_vector(device, problem.accumulator_type()));
    let multiply = Multiply::Registers { units, sums };
    TileShape { multiply, tile_k: problem.load_width(widest), dtype, run: widest.min(sums.columns) }
}

/// A cell for each spatial tile of each phase, with a spatial tile's phases side by side.
fn phased_cells(problem: &Problem, channels: usize, spatial_tile: [usize; 3]) -> CellGrid {
    let mut shape = [problem.batch(), channels, 0, 0, 0];
    for (index, axis) in problem.axes.iter().enumerate() {
        shape[index + 2] =
            saturating_product([axis.rows().div_ceil(spatial_tile[index]), axis.phases]);
    }
    CellGrid::new(shape, problem.output.lane_axis())
}

fn tile_iterations(problem: &Problem, blueprint: &Blueprint) -> usize {
    let sums = sum_iterations(problem, blueprint.tile_k);
    match (blueprint.multiply, blueprint.walk) {
        (Multiply::Registers { .. }, _) => sums,
        (_, Walk::Folded { .. }) => problem.k().div_ceil(blueprint.tile_k) + blueprint.stages,
        (_, Walk::Halo(_)) => {
            let fill = blueprint.left().turns(blueprint.units()) + 1;
            sums.saturating_add(problem.channels().div_ceil(blueprint.tile_k).saturating_mul(fill))
        }
        _ => sums,
    }
}

/// Each loop also spends an iteration on its last test.
fn sum_iterations(problem: &Problem, depth: usize) -> usize {
    let for_each_tap = problem.channels().div_ceil(depth).saturating_add(2);
    problem.phase_taps().saturating_mul(for_each_tap).saturating_add(2)
}
