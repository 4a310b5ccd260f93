//! The tile sizes behind each variant.

use cubecl::{
    features::MmaConfig,
    prelude::{DeviceProperties, ElemType},
};

use crate::{
    Policy, Result, Variant,
    gemm::{
        families::{
            depthwise::strip::Strip,
            hopper::kernel::PANEL,
            tiled::blueprint::{Blueprint, Extent, Multiply},
        },
        problem::{Problem, accumulator_type},
        tensor_maps::has_tensor_maps,
    },
    internal::{
        CHANNEL, Layout, dividing_width, expect_shared_memory_works, expect_within, is_software,
        not_offered, unavailable, widest_vector,
    },
    tensor::Element,
};

/// A tiled variant's multiply, and what it multiplies.
#[derive(Clone, Copy, Debug)]
pub struct TileShape {
    pub multiply: Multiply,
    /// The part of the summed axis in each step.
    pub tile_k: usize,
    /// The type that is staged and multiplied.
    pub dtype: ElemType,
    pub run: usize,
}

impl TileShape {
    /// `columns` is the side of the result that a narrow variant is narrow in.
    pub fn new(
        device: &DeviceProperties,
        policy: &Policy,
        dtype: ElemType,
        columns: usize,
        variant: Variant,
    ) -> Result<Self> {
        expect_shared_memory_works(device, variant)?;
        let shape = |multiply, depth, dtype| {
            Ok(Self { multiply, tile_k: depth, dtype, run: widest_vector(device, dtype) })
        };
        let lacking = || {
            unavailable(variant, "the device has no matrix instruction for this type and precision")
        };
        let operands = |config: &&MmaConfig| multiplies(config, policy, dtype);
        let sum = accumulator_type(dtype);
        // Twice the depth halves what a step spends on addresses, where there is room for it.
        let roomy = device.hardware.max_shared_memory_size >= 96 << 10;
        let fma = |units, sums, deep: bool| {
            shape(Multiply::Fma { units, sums }, if deep { 64 } else { 32 } / sum.size(), sum)
        };
        let cmma = |planes, fragments| {
            let square = |config: &&MmaConfig| {
                config.m == config.n
                    && [config.m, config.k].iter().all(|side| [8, 16].contains(side))
            };
            let instructions = device.features.matmul.cmma.iter().filter(operands).filter(square);
            let Some(instruction) = instructions.max_by_key(|config| (config.m, config.k)) else {
                return lacking();
            };
            let (side, depth) = (instruction.m as usize, instruction.k as usize);
            let plane_size = device.hardware.plane_size_max as usize;
            shape(
                Multiply::Cmma { planes, plane_size, fragments, side, depth },
                2 * depth,
                instruction.a_type,
            )
        };
        let mma = |planes, sums| {
            // Only NVIDIA has `ldmatrix`, and with it the fragment layout that the kernel assumes.
            let known = !device.features.matmul.ldmatrix.is_empty();
            let shaped = |config: &&MmaConfig| {
                (config.m, config.n, config.k as usize * config.a_type.size()) == (16, 8, 32)
            };
            match device.features.matmul.mma.iter().filter(operands).find(shaped).filter(|_| known)
            {
                Some(config) => {
                    shape(Multiply::Mma { planes, sums }, 2 * config.k as usize, config.a_type)
                }
                None => lacking(),
            }
        };
        // A warp's 64×32 sums take 0.375 `ldmatrix` an instruction, and leave registers for its loads.
        let warp = Extent::new(64, 32);
        // Of 32 columns, hifigan-discriminator would leave half empty, and hrnet-w18-branch nearly so.
        let narrow = |deep| match columns {
            ..=16 if roomy => fma(Extent::new(32, 4), Extent::new(8, 4), deep),
            17..=24 if roomy => fma(Extent::new(32, 2), Extent::new(4, 12), deep),
            _ => fma(Extent::new(16, 8), Extent::new(8, 4), deep),
        };
        match variant {
            Variant::FmaSmall => fma(Extent::new(8, 8), Extent::new(8, 8), roomy),
            Variant::FmaNarrow => narrow(roomy),
            Variant::FmaHalo => narrow(false),
            Variant::FmaLarge => fma(Extent::new(16, 16), Extent::new(8, 8), roomy),
            Variant::CmmaSmall => cmma(Extent::new(2, 2), Extent::new(2, 2)),
            Variant::CmmaNarrow => cmma(Extent::new(4, 1), Extent::new(2, 2)),
            Variant::CmmaLarge => cmma(Extent::new(2, 4), Extent::new(4, 2)),
            Variant::CmmaHalo => cmma(Extent::new(4, 1), Extent::new(4, 2)),
            Variant::MmaSmall => mma(Extent::new(2, 2), Extent::new(32, 32)),
            Variant::MmaNarrow | Variant::MmaHalo => {
                mma(Extent::new(4, if columns <= 32 { 1 } else { 2 }), warp)
            }
            Variant::MmaLarge => mma(Extent::new(2, 4), warp),
            Variant::Wgmma if has_wgmma(device) && dtype.size() == 2 => {
                shape(Multiply::Wgmma { sums: warpgroup_sums(columns) }, PANEL, dtype)
            }
            Variant::Wgmma => unavailable(
                variant,
                "it needs 16-bit values, a Hopper card and the `cuda-cpp` runtime",
            ),
            _ => not_offered(variant),
        }
    }
}

/// A warpgroup's share of the tile that pads `columns` least. The L2 cache serves the source once
/// for each tile across, so the wider of two such tiles wins.
pub fn warpgroup_sums(columns: usize) -> Extent {
    let panels = columns.div_ceil(PANEL);
    if panels.is_multiple_of(3) && !panels.is_multiple_of(4) {
        Extent::new(128, 192)
    } else if panels.div_ceil(2).is_multiple_of(2) || columns > 1024 {
        Extent::new(64, 256)
    } else {
        Extent::new(128, 128)
    }
}

/// No property says so, and cards after Hopper have TMA without it.
fn has_wgmma(device: &DeviceProperties) -> bool {
    has_tensor_maps(device) && device.identity.fingerprint == "ptx_sm90"
}

/// Whether an instruction multiplies `dtype`, or TF32 if that is allowed, and sums in f32.
fn multiplies(config: &MmaConfig, policy: &Policy, dtype: ElemType) -> bool {
    let usable = config.a_type == dtype || config.a_type == policy.multiplied_type(dtype);
    usable && config.b_type == config.a_type && config.cd_type == f32::TYPE
}

pub fn expect_shared_memory(
    device: &DeviceProperties,
    blueprint: &Blueprint,
    staged: ElemType,
) -> Result<()> {
    let allowed = device.hardware.max_shared_memory_size as u64;
    expect_within("bytes of shared memory", blueprint.shared_bytes(staged.size()), allowed)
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

/// Units lie along the width of a channels-first image, so their strips must run down it.
pub fn strip_axis(problem: &Problem) -> usize {
    if problem.source.lane_axis() == CHANNEL || problem.axes[1].output < 4 { 2 } else { 1 }
}

/// A depthwise kernel's strip, and the groups in each of its vectors.
pub fn depthwise_tile(device: &DeviceProperties, problem: &Problem) -> (Strip, usize) {
    let along_channels = problem.source.lane_axis() == CHANNEL;
    let index = strip_axis(problem);
    let axis = problem.axes[index];
    let taps = axis.taps().div_ceil(axis.taps().div_ceil(8));
    // With 16 rows, 6 in 10 of mednext-depthwise's instructions are multiply-adds; with 8, half.
    let long =
        axis.rows() >= 48 && taps > 3 && problem.source.dtype.size() < 8 && !is_software(device);
    let strip = Strip {
        axis: index,
        rows: match axis.rows() {
            _ if !long => 8,
            // As for the 56 rows of convnext-depthwise.
            rows if rows.div_ceil(14) == rows.div_ceil(16) => 14,
            _ => 16,
        },
        single: axis.taps() == taps && problem.channels() == 1,
        taps,
        ragged: axis.phases > 1 || !axis.taps().is_multiple_of(taps),
        merged: axis.merged,
        merged_taps: if axis.merged > 1 { problem.weight.spatial()[index] } else { taps },
        row_step: axis.row_step,
        tap_step: axis.tap_step,
    };
    let widest = if along_channels { widest_vector(device, problem.accumulator_type()) } else { 1 };
    (strip, dividing_width(problem.groups, widest))
}

/// The widest access to a run of groups that have `channels` each.
pub fn width_across_groups(layout: &Layout, channels: usize, run: usize) -> usize {
    if channels == 1 { layout.vector_width(CHANNEL, run) } else { 1 }
}
