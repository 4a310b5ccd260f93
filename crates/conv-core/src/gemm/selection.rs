//! Choosing a kernel: a pure function from problem, device properties and policy to a plan.

use cubecl::{
    features::MmaConfig,
    ir::FloatKind,
    prelude::{DeviceProperties, ElemType},
};

use super::{
    problem::Problem,
    scalar::output_cells,
    tile::{Blueprint, Extent, Multiply, tile_count},
    weights::Packing,
};
use crate::{
    Error, Plan, Policy, Precision, Result, Variant,
    internal::{
        CHANNEL, Dispatch, Layout, choose, describe, dividing_width, expect_loops_finish,
        expect_within, is_software, not_offered, unavailable, widest_vector,
    },
    tensor::Element,
};

/// The kernels that both convolutions have.
pub const VARIANTS: &[Variant] = &[
    Variant::Scalar,
    Variant::Registers,
    Variant::FmaSmall,
    Variant::FmaNarrow,
    Variant::FmaLarge,
    Variant::CmmaSmall,
    Variant::CmmaNarrow,
    Variant::CmmaLarge,
];

/// The type that sums are kept in.
pub const SUM: ElemType = f32::TYPE;

/// What a call may take beyond the size of its operands.
const WORKSPACE_ALLOWANCE: usize = 64 << 20;

/// A kernel that fits a problem and a device.
#[derive(Clone, Debug)]
pub struct GemmPlan {
    pub variant: Variant,
    pub dispatch: Dispatch,
    /// Absent for the scalar baseline.
    pub tiling: Option<Tiling>,
}

#[derive(Clone, Debug)]
pub struct Tiling {
    pub blueprint: Blueprint,
    pub packing: Packing,
    pub load_width: usize,
    pub store_width: usize,
}

impl GemmPlan {
    pub fn new(device: &DeviceProperties, policy: &Policy, problem: &Problem) -> Result<Self> {
        choose(policy, preferred(device, problem), |variant| match variant {
            Variant::Scalar => Self::scalar(device, problem),
            _ => Self::tiled(device, policy, problem, variant),
        })
    }

    pub fn describe(&self) -> Plan {
        let Some(Tiling { blueprint, packing, .. }) =
            self.tiling.as_ref().filter(|_| !self.dispatch.is_empty())
        else {
            return describe(self.variant, 0, [("sum one output a unit".into(), &self.dispatch)]);
        };
        let Extent { rows, columns } = blueprint.tile();
        let pack = format!("pack the weight as {}", packing.dtype);
        let multiply = format!("multiply in tiles of {rows}x{columns}x{}", blueprint.depth);
        describe(
            self.variant,
            packing.bytes,
            [(pack, &packing.dispatch), (multiply, &self.dispatch)],
        )
    }

    fn scalar(device: &DeviceProperties, problem: &Problem) -> Result<Self> {
        expect_reduction_finishes(device, problem, 1)?;
        let dispatch = Dispatch::flat(
            device,
            output_cells(problem).count(),
            problem.tensors(),
            problem.reach(),
        )?;
        Ok(Self { variant: Variant::Scalar, dispatch, tiling: None })
    }

    fn tiled(
        device: &DeviceProperties,
        policy: &Policy,
        problem: &Problem,
        variant: Variant,
    ) -> Result<Self> {
        let (multiply, depth, staged) = shape(device, policy, problem, variant)?;
        let widest = widest_vector(device, staged);
        let (run, widest_load) = match multiply {
            Multiply::Registers { sums, .. } => (widest.min(sums.columns), depth),
            _ => (widest, widest),
        };
        let blueprint = Blueprint {
            multiply,
            depth,
            run,
            ragged_channels: !problem.channels().is_multiple_of(depth),
            load_along_channels: problem.source.lane_axis() == CHANNEL,
            store_along_channels: problem.output.lane_axis() == CHANNEL,
        };
        let shared_bytes = blueprint.shared_bytes(staged.size());
        expect_within(
            "bytes of shared memory",
            shared_bytes,
            device.hardware.max_shared_memory_size as u64,
        )?;
        expect_reduction_finishes(device, problem, depth)?;

        let packing = Packing::new(device, problem, &blueprint, staged)?;
        let allowance = problem.operand_bytes().saturating_add(WORKSPACE_ALLOWANCE);
        let allowed = policy.workspace_limit.map_or(allowance, |limit| limit.min(allowance));
        if packing.bytes > allowed {
            return Err(Error::WorkspaceLimit { variant, needed: packing.bytes, allowed });
        }

        let cubes = tile_count(problem, blueprint.tile());
        let reach = problem.reach().max(packing.elements());
        let dispatch = Dispatch::new(device, cubes, blueprint.units(), problem.tensors(), reach)?;
        let load_width = group_vector_width(&problem.source, problem.channels(), widest_load);
        let store_width = group_vector_width(&problem.output, problem.columns(), run);
        Ok(Self {
            variant,
            dispatch,
            tiling: Some(Tiling { blueprint, packing, load_width, store_width }),
        })
    }
}

/// The variants to try, best first.
fn preferred(device: &DeviceProperties, problem: &Problem) -> &'static [Variant] {
    use Variant::*;
    let columns = problem.columns();
    if is_software(device) {
        // Barriers cost a software adapter dearly. The staged kernel is for reductions too long for its loops.
        return &[Registers, FmaSmall, Scalar];
    }
    if columns.min(problem.channels()) < 8 {
        // A staged tile would be mostly padding.
        return &[Registers, Scalar];
    }
    if columns <= 32 {
        return &[CmmaNarrow, FmaNarrow, Registers, Scalar];
    }
    let multiprocessors = device.hardware.num_streaming_multiprocessors.unwrap_or(64) as usize;
    let fills_device = tile_count(problem, Extent::new(128, 128)) >= multiprocessors;
    let fills_tiles = columns.div_ceil(64).is_multiple_of(2) || columns > 512;
    if fills_device && fills_tiles {
        &[CmmaLarge, CmmaSmall, FmaLarge, FmaSmall, FmaNarrow, Registers, Scalar]
    } else {
        &[CmmaSmall, FmaSmall, FmaNarrow, Registers, Scalar]
    }
}

/// A variant's multiply, the channels in each of its steps, and the type that it multiplies.
fn shape(
    device: &DeviceProperties,
    policy: &Policy,
    problem: &Problem,
    variant: Variant,
) -> Result<(Multiply, usize, ElemType)> {
    let fma = |units, sums, depth| Ok((Multiply::Fma { units, sums }, depth, SUM));
    let cmma = |planes, fragments| {
        let Some(instruction) = matrix_instruction(device, policy, problem.source.dtype) else {
            return unavailable(
                variant,
                "the device has no matrix instruction for this type and precision",
            );
        };
        let fragment = Extent::new(instruction.m as usize, instruction.n as usize);
        let (plane_size, fragment_depth) =
            (device.hardware.plane_size_max as usize, instruction.k as usize);
        let multiply = Multiply::Cmma { planes, plane_size, fragments, fragment, fragment_depth };
        Ok((multiply, 2 * fragment_depth, instruction.a_type))
    };
    match variant {
        Variant::Registers => {
            let depth =
                group_vector_width(&problem.source, problem.channels(), widest_vector(device, SUM));
            Ok((register_tile(device, problem), depth, SUM))
        }
        Variant::FmaSmall => fma(Extent::new(8, 16), Extent::new(8, 4), 16),
        Variant::FmaNarrow => fma(Extent::new(16, 8), Extent::new(8, 4), 8),
        Variant::FmaLarge => fma(Extent::new(16, 16), Extent::new(8, 8), 8),
        Variant::CmmaSmall => cmma(Extent::new(2, 2), Extent::new(2, 2)),
        Variant::CmmaNarrow => cmma(Extent::new(4, 1), Extent::new(2, 2)),
        Variant::CmmaLarge => cmma(Extent::new(2, 4), Extent::new(4, 2)),
        _ => not_offered(variant),
    }
}

/// 64 sums a unit at most.
fn register_tile(device: &DeviceProperties, problem: &Problem) -> Multiply {
    // A software adapter loads a weight once for all its lanes, but a source value lane by lane. On
    // dcgan-discriminator2, nnunet-stage0 and unet3d-deepest-up, 1×64 beats 2×32 and 4×16.
    let (rows, widest) = if is_software(device) { (1, 64) } else { (4, 16) };
    let even_share = problem.columns().div_ceil(problem.columns().div_ceil(widest));
    let columns = if even_share < 8 {
        even_share.next_power_of_two()
    } else {
        even_share.next_multiple_of(8)
    };
    let units = device.hardware.max_units_per_cube.min(64) as usize;
    Multiply::Registers { units, sums: Extent::new(rows, columns) }
}

/// The largest square instruction that multiplies `dtype`, or TF32 if allowed, and sums in f32.
fn matrix_instruction(
    device: &DeviceProperties,
    policy: &Policy,
    dtype: ElemType,
) -> Option<MmaConfig> {
    let rounds = dtype == f32::TYPE && policy.precision == Precision::Tf32;
    let usable =
        |operand| operand == dtype || rounds && operand == ElemType::Float(FloatKind::TF32);
    let instructions = device.features.matmul.cmma.iter().copied();
    instructions
        .filter(|config| {
            usable(config.a_type) && config.b_type == config.a_type && config.cd_type == SUM
        })
        .filter(|config| {
            config.m == config.n && [config.m, config.k].iter().all(|side| [8, 16].contains(side))
        })
        .max_by_key(|config| (config.m, config.k))
}

/// The widest vector along channels that also stays within a group.
fn group_vector_width(layout: &Layout, group_channels: usize, widest: usize) -> usize {
    layout.vector_width(CHANNEL, dividing_width(group_channels, widest))
}

fn expect_reduction_finishes(
    device: &DeviceProperties,
    problem: &Problem,
    depth: usize,
) -> Result<()> {
    // Each loop also spends an iteration on its last test.
    let for_each_tap = problem.channels().div_ceil(depth).saturating_add(2);
    expect_loops_finish(device, problem.phase_taps().saturating_mul(for_each_tap).saturating_add(2))
}
