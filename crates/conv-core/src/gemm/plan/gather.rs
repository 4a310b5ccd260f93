//! Fitting one variant to a gather.

use cubecl::prelude::DeviceProperties;

use super::{
    routes::{blueprint, halo_blueprint, walk},
    shapes::{Staging, depthwise_tile, expect_shared_memory, register_tile},
};
use crate::{
    Plan, Policy, Result, Variant,
    gemm::{
        coordinates::RowGrid,
        kernels::{
            blueprint::{Blueprint, Extent, Multiply, Walk},
            depthwise::Strip,
            tile::TileGrid,
            weights::{Format, Packing},
        },
        problem::Problem,
    },
    internal::{
        CHANNEL, CellGrid, Dispatch, describe, expect_loops_finish, nested_iterations,
        saturating_product, unavailable, widest_vector,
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
}

impl GatherPlan {
    /// A tiled variant merges the phases of the axes in `merge`.
    pub fn new(
        device: &DeviceProperties,
        policy: &Policy,
        problem: &Problem,
        variant: Variant,
        merge: [bool; 3],
    ) -> Result<Self> {
        match variant {
            Variant::Scalar => Self::scalar(device, problem.clone()),
            Variant::Depthwise => Self::depthwise(device, problem.clone()),
            _ => Self::tiled(device, policy, problem.with_merged_phases(merge), variant),
        }
    }

    /// The bytes of the packed weight.
    pub fn workspace(&self) -> usize {
        let packing = self.packing.as_ref().filter(|_| !self.dispatch.is_empty());
        packing.map_or(0, |packing| packing.format.bytes())
    }

    pub fn describe(&self, packs: bool) -> Plan {
        let packing = self.packing.as_ref().filter(|_| packs && !self.dispatch.is_empty());
        let pack = packing.map(|packing| {
            (format!("pack the weight as {}", packing.format.dtype), &packing.dispatch)
        });
        let workspace = if packs { self.workspace() } else { 0 };
        describe(self.variant, workspace, pack.into_iter().chain([(self.job(), &self.dispatch)]))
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
            Walk::Taps { pointwise: true, .. } => ", pointwise",
            Walk::Folded { .. } => ", taps folded",
            Walk::Halo(_) => ", from a halo",
            _ => "",
        };
        let merged = if self.problem.merged() == [1; 3] { "" } else { ", phases merged" };
        format!("multiply in tiles of {rows}x{columns}x{}{walk}{merged}", blueprint.depth)
    }

    fn scalar(device: &DeviceProperties, problem: Problem) -> Result<Self> {
        expect_loops_finish(device, sum_iterations(&problem, 1))?;
        let rows = RowGrid::new(problem.batch(), problem.row_extents(), [1; 3]);
        let cells = phased_cells(&problem, problem.output.shape[CHANNEL], [1; 3]);
        let dispatch = Dispatch::flat(device, cells.count(), problem.tensors(), problem.reach())?;
        let kernel = GatherKernel::Scalar(cells);
        Ok(Self { variant: Variant::Scalar, problem, kernel, rows, dispatch, packing: None })
    }

    fn depthwise(device: &DeviceProperties, problem: Problem) -> Result<Self> {
        let (strip, run) = depthwise_tile(device, &problem);
        let mut loops = problem.axes.map(|axis| axis.taps());
        loops[strip.axis] = loops[strip.axis].div_ceil(strip.taps);
        expect_loops_finish(
            device,
            nested_iterations(loops).saturating_mul(problem.channels() + 1),
        )?;

        let by_groups = problem.with_groups_as_columns();
        let format = Format::new(&by_groups, [1; 3], run, problem.sum_type());
        let packing = Some(Packing::new(device, by_groups, format)?);
        let rows = RowGrid::new(problem.batch(), problem.row_extents(), [1; 3]);
        let cells = phased_cells(&problem, problem.output.shape[CHANNEL] / run, strip.brick());
        let reach = problem.reach_with(strip.brick()).max(format.elements());
        let dispatch = Dispatch::flat(device, cells.count(), problem.tensors(), reach)?;
        let kernel = GatherKernel::Depthwise(cells, strip, run);
        Ok(Self { variant: Variant::Depthwise, problem, kernel, rows, dispatch, packing })
    }

    fn tiled(
        device: &DeviceProperties,
        policy: &Policy,
        problem: Problem,
        variant: Variant,
    ) -> Result<Self> {
        let staging = match variant {
            Variant::Registers => in_registers(device, &problem),
            _ => Staging::new(device, policy, &problem, variant)?,
        };
        let blueprint = match variant {
            Variant::FmaHalo | Variant::CmmaHalo => match halo_blueprint(device, &problem, staging)
            {
                Some(blueprint) => blueprint,
                None => {
                    return unavailable(variant, "no halo of these windows fits in shared memory");
                }
            },
            _ => blueprint(&problem, &staging, walk(&problem, &staging)),
        };
        expect_shared_memory(device, &blueprint, staging.dtype)?;
        let fill = match blueprint.walk {
            Walk::Halo(_) => blueprint.left().turns(blueprint.units()) + 1,
            _ => 0,
        };
        let blocks = problem.channels().div_ceil(blueprint.depth);
        expect_loops_finish(
            device,
            sum_iterations(&problem, blueprint.depth).saturating_add(blocks.saturating_mul(fill)),
        )?;

        let (tile, depth) = (blueprint.tile(), blueprint.depth);
        let padding = match blueprint.walk {
            Walk::Folded { .. } => [1, depth, tile.columns],
            _ => [depth, 1, tile.columns],
        };
        let format = Format::new(&problem, padding, blueprint.run, staging.dtype);
        let packing = Some(Packing::new(device, problem.clone(), format)?);
        let rows = RowGrid::new(problem.batch(), problem.row_extents(), blueprint.brick());
        let tiles = TileGrid::new(&problem, Extent::new(rows.count(), problem.columns()), tile);
        let reach = problem
            .reach_with(blueprint.brick())
            .max(format.elements())
            .max(rows.count().saturating_add(tile.rows));
        let dispatch =
            Dispatch::new(device, tiles.count(), blueprint.units(), problem.tensors(), reach)?;
        Ok(Self {
            variant,
            problem,
            kernel: GatherKernel::Tiled(tiles, blueprint),
            rows,
            dispatch,
            packing,
        })
    }
}

/// Each step is one load of the source, so the channels are never padded.
fn in_registers(device: &DeviceProperties, problem: &Problem) -> Staging {
    let (units, sums) = register_tile(device, problem.columns());
    let (dtype, widest) = (problem.sum_type(), widest_vector(device, problem.sum_type()));
    let multiply = Multiply::Registers { units, sums };
    Staging { multiply, depth: problem.load_width(widest), dtype, run: widest.min(sums.columns) }
}

/// A cell for each brick of each phase, with a brick's phases side by side.
fn phased_cells(problem: &Problem, channels: usize, brick: [usize; 3]) -> CellGrid {
    let mut shape = [problem.batch(), channels, 0, 0, 0];
    for (index, axis) in problem.axes.iter().enumerate() {
        shape[index + 2] = saturating_product([axis.rows().div_ceil(brick[index]), axis.phases]);
    }
    CellGrid::new(shape, problem.output.lane_axis())
}

/// Each loop also spends an iteration on its last test.
fn sum_iterations(problem: &Problem, depth: usize) -> usize {
    let for_each_tap = problem.channels().div_ceil(depth).saturating_add(2);
    problem.phase_taps().saturating_mul(for_each_tap).saturating_add(2)
}
