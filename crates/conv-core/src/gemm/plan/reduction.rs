//! Fitting one variant to a weight gradient.

use cubecl::prelude::{DeviceProperties, ElemType};

use super::{
    routes::blueprint,
    shapes::{Staging, depthwise_tile, expect_shared_memory, register_tile},
};
use crate::{
    Plan, Policy, Result, Variant,
    gemm::{
        coordinates::RowGrid,
        kernels::{
            blueprint::{Blueprint, Extent, Multiply, Walk},
            depthwise::Strip,
            slices::{Slices, Wish},
            tile::TileGrid,
        },
        problem::Problem,
    },
    internal::{
        BATCH, CHANNEL, CellGrid, Dispatch, Layout, describe, dividing_width, unavailable,
        widest_vector, workspace_allowance,
    },
};

/// From the fastest axis: a GEMM's columns are channels, and a depthwise unit's vectors are filters.
const CHANNELS_FASTEST: [usize; 5] = [1, 4, 3, 2, 0];
const FILTERS_FASTEST: [usize; 5] = [0, 1, 4, 3, 2];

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
    pub kernel: ReductionKernel,
    pub rows: RowGrid,
    pub slices: Slices,
    pub dispatch: Dispatch,
}

impl ReductionPlan {
    /// `problem` is a plain convolution, whose weight is the target.
    pub fn new(
        device: &DeviceProperties,
        policy: &Policy,
        problem: &Problem,
        variant: Variant,
    ) -> Result<Self> {
        let allowance = workspace_allowance(policy, problem.operand_bytes());
        let slices = |wish| Slices::new(device, &wish, whole_weight(problem), allowance);
        let staging = match variant {
            Variant::Depthwise => return Self::depthwise(device, problem, slices),
            Variant::FmaHalo | Variant::CmmaHalo => {
                return unavailable(variant, "a weight gradient has no halo kernel");
            }
            Variant::Scalar | Variant::Registers => in_registers(device, problem, variant),
            _ => Staging::new(device, policy, problem, variant)?,
        };
        // A gather's tile is narrow in output channels, which are the rows here.
        let staging = Staging { multiply: staging.multiply.transposed(), ..staging };
        let walk = Walk::Rows {
            span: dividing_width(problem.channels(), staging.run),
            output_along_channels: problem.output.lane_axis() == CHANNEL,
        };
        let blueprint =
            Blueprint { store_along_channels: true, ..blueprint(problem, &staging, walk) };
        expect_shared_memory(device, &blueprint, staging.dtype)?;

        let rows = RowGrid::new(problem.batch(), problem.row_extents(), [1; 3]);
        let tiles = TileGrid::new(
            problem,
            Extent::new(problem.outputs(), problem.depth()),
            blueprint.tile(),
        );
        let slices = slices(Wish {
            variant,
            units: tiles.count().saturating_mul(blueprint.units()),
            iterations: rows.count().div_ceil(blueprint.depth),
            least_iterations: 256 / blueprint.depth,
            order: CHANNELS_FASTEST,
        })?;
        let tiles = tiles.with_slices(slices.count);
        // Each slice is rounded up to whole steps.
        let reach = problem.reach().max(rows.count().saturating_mul(2)).max(slices.first().reach());
        let dispatch =
            Dispatch::new(device, tiles.count(), blueprint.units(), problem.tensors(), reach)?;
        let kernel = ReductionKernel::Tiled(tiles, blueprint, staging.dtype);
        Ok(Self { variant, kernel, rows, slices, dispatch })
    }

    fn depthwise(
        device: &DeviceProperties,
        problem: &Problem,
        slices: impl Fn(Wish) -> Result<Slices>,
    ) -> Result<Self> {
        let (variant, (strip, run)) = (Variant::Depthwise, depthwise_tile(device, problem));
        let rows = RowGrid::new(problem.batch(), problem.row_extents(), strip.brick());
        let cells = |slices| {
            let [outputs, channels, depth, height, width] = problem.weight.shape;
            let shape = [slices, channels * outputs * (problem.groups / run), depth, height, width];
            let lane_axis = if problem.source.lane_axis() == CHANNEL { CHANNEL } else { BATCH };
            CellGrid::new(shape, lane_axis).with_runs(strip.axis + 2, strip.taps)
        };
        let (units, iterations) = (cells(1).count(), rows.bricks());
        let slices = slices(Wish {
            variant,
            units,
            iterations,
            least_iterations: 8,
            order: FILTERS_FASTEST,
        })?;
        let reach = problem.reach_with(strip.brick()).max(rows.count()).max(slices.first().reach());
        let cells = cells(slices.count);
        let dispatch = Dispatch::flat(device, cells.count(), problem.tensors(), reach)?;
        Ok(Self {
            variant,
            kernel: ReductionKernel::Depthwise(cells, strip, run),
            rows,
            slices,
            dispatch,
        })
    }

    pub fn describe(&self) -> Plan {
        let job = match self.kernel {
            ReductionKernel::Depthwise(_, strip, run) => {
                format!("sum {} taps of {run} groups a unit", strip.taps)
            }
            ReductionKernel::Tiled(_, blueprint, _) => {
                let Extent { rows, columns } = blueprint.tile();
                format!("sum over positions in tiles of {rows}x{columns}x{}", blueprint.depth)
            }
        };
        let jobs = [(job, &self.dispatch)].into_iter().chain(self.slices.jobs());
        describe(self.variant, self.slices.workspace(), jobs)
    }
}

/// The scalar baseline is this kernel with one sum a unit.
fn in_registers(device: &DeviceProperties, problem: &Problem, variant: Variant) -> Staging {
    let (units, mut sums) = register_tile(device, problem.outputs());
    let dtype = problem.sum_type();
    sums.rows = sums.rows.min(widest_vector(device, dtype));
    if variant == Variant::Scalar {
        sums = Extent::new(1, 1);
    } else if problem.depth() <= units.rows * sums.rows / 2 {
        sums.rows = 1;
    }
    Staging { multiply: Multiply::Registers { units, sums }, depth: 1, dtype, run: sums.rows }
}

/// The weights of all groups, where the problem has those of one.
fn whole_weight(problem: &Problem) -> Layout {
    let mut weight = problem.weight;
    weight.shape[BATCH] *= problem.groups;
    weight
}
