//! The tile sizes behind each variant.

use cubecl::{features::MmaConfig, prelude::ElemType};

use crate::{
    Policy, Result, Variant,
    gemm::{
        parts::{fragments::WARP, staging, tile::Extent},
        precision::accumulator_type,
    },
    internal::{CHANNEL, Device, Layout, Schedule, not_offered, unavailable},
    tensor::Element,
};

/// Vulkan requires a cooperative matrix's rows to start at multiples of this many bytes.
pub const MATRIX_ALIGNMENT: usize = 16;
/// The sums that a unit keeps in registers, and the cooperative matrices that a plane does.
const MOST_SUMS: usize = 64;
const MOST_FRAGMENTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    Fma,
    /// Cooperative matrices.
    Cmma,
    /// NVIDIA's `mma.sync`.
    Mma,
}

/// How a cube multiplies its operands: as a grid of teams, each with a share of the tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Multiply {
    pub instruction: Instruction,
    pub teams: Extent,
    /// One unit for fused multiply-adds, and otherwise a plane.
    team_units: usize,
    pub share: Extent,
    /// The sums of one instruction, and the part of K that it adds to them.
    pub fragment: Extent,
    pub k: usize,
}

impl Multiply {
    pub fn tile(&self) -> Extent {
        self.teams.times(self.share)
    }

    pub fn units(&self) -> usize {
        self.teams.area() * self.team_units
    }

    pub fn is_mma(&self) -> bool {
        self.instruction == Instruction::Mma
    }

    pub fn is_cmma(&self) -> bool {
        self.instruction == Instruction::Cmma
    }

    /// One cooperative matrix from each plane, on its way to the epilogue.
    pub fn cmma_staging(&self) -> Extent {
        self.teams.times(self.fragment)
    }

    pub fn transposed(self) -> Self {
        Self { teams: self.teams.transposed(), share: self.share.transposed(), ..self }
    }
}

/// A variant's multiply, and what it multiplies.
#[derive(Clone, Copy, Debug)]
pub struct TileShape {
    pub multiply: Multiply,
    /// The part of K in each step of the main loop.
    pub tile_k: usize,
    /// The type that is staged and multiplied.
    pub dtype: ElemType,
    pub run: usize,
}

impl TileShape {
    /// `columns` is the side of the result that a narrow variant is narrow in.
    pub fn new(
        device: &Device,
        policy: &Policy,
        dtype: ElemType,
        columns: usize,
        variant: Variant,
    ) -> Result<Self> {
        device.expect_shared_memory_works(variant)?;
        let shape = |multiply, tile_k, dtype| {
            Ok(Self { multiply, tile_k, dtype, run: device.widest_vector(dtype) })
        };
        let lacking = || {
            unavailable(variant, "the device has no matrix instruction for this type and precision")
        };
        let (matmul, operands) =
            (&device.features.matmul, |config: &&MmaConfig| multiplies(config, policy, dtype));
        // Twice the K halves what a step spends on addresses, where there is room for it.
        let roomy = is_roomy(device);
        let fma = |teams, share, deep: bool| {
            let (instruction, dtype) = (Instruction::Fma, accumulator_type(dtype));
            let fragment = Extent::new(1, 1);
            let multiply = Multiply { instruction, teams, team_units: 1, share, fragment, k: 1 };
            shape(multiply, if deep { 64 } else { 32 } / dtype.size(), dtype)
        };
        let cmma = |rows, columns| {
            let sized = |config: &&MmaConfig| {
                [config.m, config.n, config.k].iter().all(|side| [8, 16].contains(side))
            };
            let configs = matmul.cmma.iter().filter(operands).filter(sized);
            let Some(config) = configs.max_by_key(|config| (config.m, config.n, config.k)) else {
                return lacking();
            };
            let multiply = cooperative(device, Extent::new(rows, columns), config);
            shape(multiply, cooperative_depth(device, multiply, config.a_type), config.a_type)
        };
        let mma = |teams, share| {
            let shaped = |config: &&MmaConfig| {
                (config.m, config.n, config.k as usize * config.a_type.size()) == (16, 8, 32)
            };
            // Only NVIDIA has `ldmatrix`, and with it the fragment layout that the kernel assumes.
            let config = matmul.mma.iter().filter(operands).find(shaped);
            let Some(config) = config.filter(|_| !matmul.ldmatrix.is_empty()) else {
                return lacking();
            };
            let (instruction, fragment, k) =
                (Instruction::Mma, Extent::new(16, 8), config.k as usize);
            let multiply = Multiply { instruction, teams, team_units: WARP, share, fragment, k };
            shape(multiply, 2 * k, config.a_type)
        };
        // A warp's 64×32 accumulators take 0.375 `ldmatrix` an instruction, and leave registers for its loads.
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
            Variant::CmmaSmall => cmma(64, 64),
            Variant::CmmaNarrow => cmma(128, 32),
            Variant::CmmaLarge => cmma(128, 128),
            Variant::CmmaHalo => cmma(256, 32),
            Variant::MmaSmall => mma(Extent::new(2, 2), Extent::new(32, 32)),
            Variant::MmaNarrow | Variant::MmaHalo => match columns {
                ..=32 => mma(Extent::new(4, 1), warp),
                // A warp stores TF32 sums 16 columns at a time, and 16-bit ones 32.
                33..=48 if dtype == f32::TYPE => mma(Extent::new(4, 1), Extent::new(64, 48)),
                _ => mma(Extent::new(4, 2), warp),
            },
            Variant::MmaLarge => mma(Extent::new(2, 4), warp),
            _ => not_offered(variant),
        }
    }

    /// An image as it lies, or a channels-last copy where that pays, since `cp.async` can then load it.
    /// Each element takes part in `uses` products.
    pub fn staged(
        &self,
        schedule: &mut Schedule,
        name: &str,
        image: Layout,
        uses: usize,
    ) -> Result<Layout> {
        let could_copy = self.multiply.is_mma()
            && schedule.device.features.copy_async
            && image.dtype.size() == 2
            && image.shape[CHANNEL].is_multiple_of(self.run);
        let pays = image.lane_axis() != CHANNEL && staging::pays(uses);
        // Split-K needs some of the workspace too.
        if could_copy && pays && (1..schedule.room() / 2).contains(&image.bytes()) {
            return staging::channels_last(schedule, name, image);
        }
        Ok(image)
    }

    /// A halo takes one instruction's K at a time where the channels or the room allow no more, or that saves a sixth.
    /// `mma.sync` wants two blocks, so that it can load one ahead.
    pub fn for_halo(self, device: &Device, channels: usize) -> Self {
        let padded = |step: usize| channels.next_multiple_of(step);
        let pads_much = 6 * padded(self.multiply.k) <= 5 * padded(self.tile_k);
        let shallow = match self.multiply.instruction {
            Instruction::Fma => false,
            Instruction::Cmma => channels <= self.multiply.k || !is_roomy(device),
            Instruction::Mma => channels <= self.tile_k || pads_much,
        };
        Self { tile_k: if shallow { self.multiply.k } else { self.tile_k }, ..self }
    }
}

/// Shares a tile among at least four planes, each with as many sums as its registers hold.
fn cooperative(device: &Device, tile: Extent, config: &MmaConfig) -> Multiply {
    let fragment = Extent::new(config.m as usize, config.n as usize);
    let (narrowest, widest) =
        (device.hardware.plane_size_min as usize, device.hardware.plane_size_max as usize);
    // Intel gives a plane the same registers whatever its width, so there the narrowest counts.
    let holders = if narrowest < WARP { narrowest } else { widest };
    let sums = (MOST_SUMS * holders).min(MOST_FRAGMENTS * fragment.area()).min(tile.area() / 4);
    let columns = 1 << (sums.ilog2() / 2);
    let share = Extent::new(sums / columns, columns);
    let teams = Extent::new(tile.rows / share.rows, tile.columns / share.columns);
    let (instruction, k) = (Instruction::Cmma, config.k as usize);
    Multiply { instruction, teams, team_units: widest, share, fragment, k }
}

/// Two instructions' K in each step, or one where two stages of that would not fit.
fn cooperative_depth(device: &Device, multiply: Multiply, dtype: ElemType) -> usize {
    let (tile, staging) = (multiply.tile(), multiply.cmma_staging());
    let line = 2 * multiply.k * dtype.size() + MATRIX_ALIGNMENT;
    let staged_line = (staging.columns + device.widest_vector(dtype)) * size_of::<f32>();
    let bytes = 2 * (tile.rows + tile.columns) * line + staging.rows * staged_line;
    if bytes <= device.hardware.max_shared_memory_size { 2 * multiply.k } else { multiply.k }
}

fn is_roomy(device: &Device) -> bool {
    device.hardware.max_shared_memory_size >= 96 << 10
}

/// Whether an instruction multiplies `dtype`, or TF32 if that is allowed, and sums in f32.
fn multiplies(config: &MmaConfig, policy: &Policy, dtype: ElemType) -> bool {
    let usable = config.a_type == dtype || config.a_type == policy.multiplied_type(dtype);
    usable && config.b_type == config.a_type && config.cd_type == f32::TYPE
}
