//! The tile sizes behind each variant.

use cubecl::{features::MmaConfig, prelude::ElemType};

use crate::{
    Policy, Result, Variant,
    gemm::{
        parts::{fragments::WARP, staging, tile::Extent},
        problem::accumulator_type,
    },
    internal::{CHANNEL, Device, Layout, Schedule, not_offered, unavailable},
    tensor::Element,
};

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
    /// The rows of one instruction, and the part of K that it sums.
    pub side: usize,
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
        let matrix = |instruction, teams, team_units, share: &dyn Fn(usize) -> Extent, config| {
            let Some(&MmaConfig { m, k, a_type, .. }) = config else {
                let reason = "the device has no matrix instruction for this type and precision";
                return unavailable(variant, reason);
            };
            let (side, k) = (m as usize, k as usize);
            shape(
                Multiply { instruction, teams, team_units, share: share(side), side, k },
                2 * k,
                a_type,
            )
        };
        let (matmul, operands) =
            (&device.features.matmul, |config: &&MmaConfig| multiplies(config, policy, dtype));
        // Twice the K halves what a step spends on addresses, where there is room for it.
        let roomy = is_roomy(device);
        let fma = |teams, share, deep: bool| {
            let (instruction, dtype) = (Instruction::Fma, accumulator_type(dtype));
            let multiply = Multiply { instruction, teams, team_units: 1, share, side: 1, k: 1 };
            shape(multiply, if deep { 64 } else { 32 } / dtype.size(), dtype)
        };
        let cmma = |planes, fragments: Extent| {
            let square = |config: &&MmaConfig| {
                config.m == config.n
                    && [config.m, config.k].iter().all(|side| [8, 16].contains(side))
            };
            let configs = matmul.cmma.iter().filter(operands).filter(square);
            let config = configs.max_by_key(|config| (config.m, config.k));
            let share = |side| fragments.times(Extent::new(side, side));
            matrix(
                Instruction::Cmma,
                planes,
                device.hardware.plane_size_max as usize,
                &share,
                config,
            )
        };
        let mma = |planes, share| {
            let shaped = |config: &&MmaConfig| {
                (config.m, config.n, config.k as usize * config.a_type.size()) == (16, 8, 32)
            };
            // Only NVIDIA has `ldmatrix`, and with it the fragment layout that the kernel assumes.
            let config = matmul.mma.iter().filter(operands).find(shaped);
            matrix(
                Instruction::Mma,
                planes,
                WARP,
                &|_| share,
                config.filter(|_| !matmul.ldmatrix.is_empty()),
            )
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
            Variant::CmmaSmall => cmma(Extent::new(2, 2), Extent::new(2, 2)),
            Variant::CmmaNarrow => cmma(Extent::new(4, 1), Extent::new(2, 2)),
            Variant::CmmaLarge => cmma(Extent::new(2, 4), Extent::new(4, 2)),
            Variant::CmmaHalo => cmma(Extent::new(4, 1), Extent::new(4, 2)),
            Variant::MmaSmall => mma(Extent::new(2, 2), Extent::new(32, 32)),
            Variant::MmaNarrow | Variant::MmaHalo => {
                mma(Extent::new(4, if columns <= 32 { 1 } else { 2 }), warp)
            }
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

    /// A halo takes one instruction's K at a time where the channels or the room allow no more.
    /// `mma.sync` wants two blocks, so that it can load one ahead.
    pub fn for_halo(self, device: &Device, channels: usize) -> Self {
        let shallow = match self.multiply.instruction {
            Instruction::Fma => false,
            Instruction::Cmma => channels <= self.multiply.k || !is_roomy(device),
            Instruction::Mma => channels <= self.tile_k,
        };
        Self { tile_k: if shallow { self.multiply.k } else { self.tile_k }, ..self }
    }
}

fn is_roomy(device: &Device) -> bool {
    device.hardware.max_shared_memory_size >= 96 << 10
}

/// Whether an instruction multiplies `dtype`, or TF32 if that is allowed, and sums in f32.
fn multiplies(config: &MmaConfig, policy: &Policy, dtype: ElemType) -> bool {
    let usable = config.a_type == dtype || config.a_type == policy.multiplied_type(dtype);
    usable && config.b_type == config.a_type && config.cd_type == f32::TYPE
}
