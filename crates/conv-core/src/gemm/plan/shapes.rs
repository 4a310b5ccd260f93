//! The tile sizes behind each variant.

use cubecl::{
    features::MmaConfig,
    ir::FloatKind,
    prelude::{DeviceProperties, ElemType},
};

use crate::{
    Policy, Precision, Result, Variant,
    gemm::{
        kernels::{
            blueprint::{Blueprint, Extent, Multiply},
            depthwise::Strip,
        },
        problem::Problem,
    },
    internal::{
        CHANNEL, Layout, dividing_width, expect_within, is_software, not_offered, unavailable,
        widest_vector,
    },
    tensor::Element,
};

/// A variant that multiplies through shared memory.
#[derive(Clone, Copy, Debug)]
pub struct Staging {
    pub multiply: Multiply,
    /// The part of the summed axis in each step.
    pub depth: usize,
    /// The type that is staged and multiplied.
    pub dtype: ElemType,
    pub run: usize,
}

impl Staging {
    pub fn new(
        device: &DeviceProperties,
        policy: &Policy,
        problem: &Problem,
        variant: Variant,
    ) -> Result<Self> {
        let staging = |multiply, depth, dtype| {
            Ok(Self { multiply, depth, dtype, run: widest_vector(device, dtype) })
        };
        let sum = problem.sum_type();
        let fma = |units, sums, bytes: usize| {
            staging(Multiply::Fma { units, sums }, bytes / sum.size(), sum)
        };
        let cmma = |planes, fragments| {
            let Some(instruction) = matrix_instruction(device, policy, problem.source.dtype) else {
                return unavailable(
                    variant,
                    "the device has no matrix instruction for this type and precision",
                );
            };
            let (side, depth) = (instruction.m as usize, instruction.k as usize);
            let plane_size = device.hardware.plane_size_max as usize;
            let multiply = Multiply::Cmma { planes, plane_size, fragments, side, depth };
            staging(multiply, 2 * depth, instruction.a_type)
        };
        match variant {
            Variant::FmaSmall => fma(Extent::new(8, 16), Extent::new(8, 4), 64),
            Variant::FmaNarrow | Variant::FmaHalo => fma(Extent::new(16, 8), Extent::new(8, 4), 32),
            Variant::FmaLarge => fma(Extent::new(16, 16), Extent::new(8, 8), 32),
            Variant::CmmaSmall => cmma(Extent::new(2, 2), Extent::new(2, 2)),
            Variant::CmmaNarrow => cmma(Extent::new(4, 1), Extent::new(2, 2)),
            Variant::CmmaLarge => cmma(Extent::new(2, 4), Extent::new(4, 2)),
            Variant::CmmaHalo => cmma(Extent::new(4, 1), Extent::new(4, 2)),
            _ => not_offered(variant),
        }
    }
}

pub fn expect_shared_memory(
    device: &DeviceProperties,
    blueprint: &Blueprint,
    staged: ElemType,
) -> Result<()> {
    let allowed = device.hardware.max_shared_memory_size as u64;
    expect_within("bytes of shared memory", blueprint.shared_bytes(staged.size()), allowed)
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
            usable(config.a_type) && config.b_type == config.a_type && config.cd_type == f32::TYPE
        })
        .filter(|config| {
            config.m == config.n && [config.m, config.k].iter().all(|side| [8, 16].contains(side))
        })
        .max_by_key(|config| (config.m, config.k))
}

/// A column of units, each with 64 sums at most: `gathered` rows by a share of `columns`.
pub fn register_tile(device: &DeviceProperties, columns: usize) -> (Extent, Extent) {
    // A software adapter loads a shared value once for all its lanes, but gathers lane by lane. On
    // dcgan-discriminator2, nnunet-stage0 and unet3d-deepest-up, 1×64 beats 2×32 and 4×16.
    let (gathered, widest) = if is_software(device) { (1, 64) } else { (4, 16) };
    let even_share = columns.div_ceil(columns.div_ceil(widest));
    let share = if even_share < 8 {
        even_share.next_power_of_two()
    } else {
        even_share.next_multiple_of(8)
    };
    let units = device.hardware.max_units_per_cube.min(64) as usize;
    (Extent::new(units, 1), Extent::new(gathered, share))
}

/// A depthwise kernel's strip, and the groups in each of its vectors.
pub fn depthwise_tile(device: &DeviceProperties, problem: &Problem) -> (Strip, usize) {
    let along_channels = problem.source.lane_axis() == CHANNEL;
    // Units lie along the width of a channels-first image, so their strips must run down it.
    let index = if along_channels || problem.axes[1].rows() < 4 { 2 } else { 1 };
    let axis = problem.axes[index];
    // Eight rows by a kernel's seven taps keep mednext-depthwise to its multiply-adds.
    let taps = axis.taps().div_ceil(axis.taps().div_ceil(8));
    let strip = Strip {
        axis: index,
        rows: 8,
        taps,
        ragged: axis.phases > 1 || !axis.taps().is_multiple_of(taps),
        row_step: axis.row_step,
        tap_step: axis.tap_step,
    };
    let widest = if along_channels { widest_vector(device, problem.sum_type()) } else { 1 };
    (strip, dividing_width(problem.groups, widest))
}

/// The widest access to a run of groups that have `channels` each.
pub fn width_across_groups(layout: &Layout, channels: usize, run: usize) -> usize {
    if channels == 1 { layout.vector_width(CHANNEL, run) } else { 1 }
}
