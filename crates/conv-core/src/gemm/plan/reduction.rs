//! Fitting one variant to a weight gradient.

use cubecl::prelude::{DeviceProperties, ElemType};

use super::{
    routes::{Routes, blueprint},
    shapes::{TileShape, depthwise_tile, expect_shared_memory, register_tile},
};
use crate::{
    Plan, Policy, Result, Variant,
    gemm::{
        coordinates::RowGrid,
        families::{
            depthwise::strip::Strip,
            hopper::kernel::PANEL,
            tiled::blueprint::{Blueprint, Extent, Multiply, Walk},
        },
        parts::{
            split_k::{CHANNELS_FASTEST, FILTERS_FASTEST, SplitK, SplitRequest, busy_units},
            tile::TileGrid,
        },
        problem::Problem,
        tensor_maps::{Im2colMap, Load, least_rank},
    },
    internal::{
        BATCH, CHANNEL, CellGrid, Dispatch, Layout, describe, dividing_width, multiprocessors,
        unavailable, widest_vector, workspace_allowance,
    },
};

#[derive(Clone, Copy, Debug)]
pub enum ReductionKernel {
    Depthwise(CellGrid, Strip, usize),
    /// With the type that it multiplies.
    Tiled(TileGrid, Blueprint, ElemType),
}

/// A kernel that fits a weight gradient and a device.
#[derive(Clone, Debug)]
pub struct ReductionPlan {
    pub variant: Variant,
    /// The problem as the kernel sees it.
    pub problem: Problem,
    pub kernel: ReductionKernel,
    pub rows: RowGrid,
    pub splits: SplitK,
    pub dispatch: Dispatch,
    /// The source's and the output's, for `wgmma`.
    pub maps: Option<[Im2colMap; 2]>,
}

impl ReductionPlan {
    /// `problem` is a plain convolution, whose weight is the target.
    pub fn new(
        device: &DeviceProperties,
        policy: &Policy,
        problem: &Problem,
        variant: Variant,
    ) -> Result<Self> {
        let problem = &Routes::best(device, problem).restate(problem, variant);
        let allowance = workspace_allowance(policy, problem.operand_bytes());
        let splits = |request| SplitK::new(device, &request, whole_weight(problem), allowance);
        let dtype = problem.source.dtype;
        let shape = match variant {
            Variant::Depthwise => return Self::depthwise(device, problem, splits),
            _ if variant.loads_halo() => {
                return unavailable(variant, "a weight gradient has no halo kernel");
            }
            Variant::Scalar | Variant::Registers => in_registers(device, problem, variant),
            // Taps make the columns long, so they take the tile's long side.
            Variant::Wgmma => TileShape::new(device, policy, dtype, 256, variant)?,
            // Units share the loads of a reduction's tile evenly only if its sides are powers of two.
            _ => TileShape::new(
                device,
                policy,
                dtype,
                problem.outputs().next_multiple_of(16),
                variant,
            )?,
        };
        // A gather's tile is narrow in output channels, which are the rows here.
        let shape = TileShape { multiply: shape.multiply.transposed(), ..shape };
        let walk = Walk::Rows {
            span: dividing_width(problem.channels(), shape.run),
            output_along_channels: problem.output.lane_axis() == CHANNEL,
        };
        let blueprint = blueprint(device, problem, &shape, walk);
        expect_shared_memory(device, &blueprint, shape.dtype)?;

        let rows = RowGrid::new(problem.batch(), problem.row_extents(), [1; 3]);
        let (tap_columns, maps) = match variant {
            Variant::Wgmma => (problem.channels().next_multiple_of(PANEL), Some(maps(problem)?)),
            _ => (problem.channels(), None),
        };
        let matrix =
            Extent::new(problem.outputs(), problem.phase_taps().saturating_mul(tap_columns));
        let tiles = TileGrid::new(problem, matrix, blueprint.tile());
        let cubes = match blueprint.multiply {
            Multiply::Registers { .. } => busy_units(device) / blueprint.units(),
            Multiply::Wgmma { .. } => multiprocessors(device),
            // As many as are resident at once, so that there is one even wave.
            _ => multiprocessors(device) * 512 / blueprint.units(),
        };
        let splits = splits(SplitRequest {
            variant,
            splits: cubes / tiles.count(),
            iterations: rows.count().div_ceil(blueprint.tile_k),
            least_iterations: 256 / blueprint.tile_k,
            order: CHANNELS_FASTEST,
        })?;
        let tiles = tiles.with_splits(splits.count);
        // Each split is rounded up to whole steps.
        let reach = problem.reach().max(rows.count().saturating_mul(2)).max(splits.first().reach());
        let dispatch =
            Dispatch::new(device, tiles.count(), blueprint.units(), problem.tensors(), reach)?;
        let kernel = ReductionKernel::Tiled(tiles, blueprint, shape.dtype);
        Ok(Self { variant, problem: problem.clone(), kernel, rows, splits, dispatch, maps })
    }

    fn depthwise(
        device: &DeviceProperties,
        problem: &Problem,
        splits: impl Fn(SplitRequest) -> Result<SplitK>,
    ) -> Result<Self> {
        let (variant, (strip, run)) = (Variant::Depthwise, depthwise_tile(device, problem));
        let rows = RowGrid::new(problem.batch(), problem.row_extents(), strip.spatial_tile());
        let cells = |splits| {
            let [outputs, channels, depth, height, width] = problem.weight.shape;
            let shape = [splits, channels * outputs * (problem.groups / run), depth, height, width];
            let lane_axis = if problem.source.lane_axis() == CHANNEL { CHANNEL } else { BATCH };
            CellGrid::new(shape, lane_axis).with_runs(strip.axis + 2, strip.taps)
        };
        let (filling, iterations) = (busy_units(device) / cells(1).count(), rows.spatial_tiles());
        let splits = splits(SplitRequest {
            variant,
            splits: filling,
            iterations,
            least_iterations: 8,
            order: FILTERS_FASTEST,
        })?;
        let reach =
            problem.reach_with(strip.spatial_tile()).max(rows.count()).max(splits.first().reach());
        let cells = cells(splits.count);
        let dispatch = Dispatch::flat(device, cells.count(), problem.tensors(), reach)?;
        Ok(Self {
            variant,
            problem: problem.clone(),
            kernel: ReductionKernel::Depthwise(cells, strip, run),
            rows,
            splits,
            dispatch,
            maps: None,
        })
    }

    /// The rows of one split, in whole steps of `step`.
    pub fn split_rows(&self, step: usize) -> usize {
        self.rows.count().div_ceil(self.splits.count).next_multiple_of(step)
    }

    pub fn describe(&self) -> Plan {
        let job = match self.kernel {
            ReductionKernel::Depthwise(_, strip, run) => {
                format!("sum {} taps of {run} groups a unit", strip.taps)
            }
            ReductionKernel::Tiled(_, blueprint, _) => {
                let Extent { rows, columns } = blueprint.tile();
                let blocks = if self.problem.width_block > 1 { ", width in blocks" } else { "" };
                format!(
                    "sum over positions in tiles of {rows}x{columns}x{}{blocks}",
                    blueprint.tile_k
                )
            }
        };
        let jobs = [(job, &self.dispatch)].into_iter().chain(self.splits.jobs());
        describe(self.variant, self.splits.workspace(), jobs)
    }
}

fn maps(problem: &Problem) -> Result<[Im2colMap; 2]> {
    if problem.groups > 1 && !(problem.channels() | problem.outputs()).is_multiple_of(8) {
        return unavailable(Variant::Wgmma, "a group's channels start at no multiple of 16 bytes");
    }
    let load = Load { rows: PANEL, channels: PANEL, swizzled: true, dtype: problem.source.dtype };
    let rank = least_rank(problem);
    Ok([Im2colMap::source(problem, rank, load)?, Im2colMap::whole(&problem.output, rank, load)?])
}

/// The scalar baseline is this kernel with one sum a unit.
fn in_registers(device: &DeviceProperties, problem: &Problem, variant: Variant) -> TileShape {
    let (units, mut sums) = register_tile(device, problem.outputs());
    let dtype = problem.accumulator_type();
    sums.rows = sums.rows.min(widest_vector(device, dtype));
    if variant == Variant::Scalar {
        sums = Extent::new(1, 1);
    } else if problem.k() <= units.rows * sums.rows / 2 {
        sums.rows = 1;
    }
    TileShape { multiply: Multiply::Registers { units, sums }, tile_k: 1, dtype, run: sums.rows }
}

/// The weights of all groups, where the problem has those of one.
fn whole_weight(problem: &Problem) -> Layout {
    let mut weight = problem.weight;
    weight.shape[BATCH] *= problem.groups;
    weight
}
