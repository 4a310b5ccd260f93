//! Fitting a launch to a device: address size, cube counts and limits.

use cubecl::prelude::*;

use super::{Device, DeviceKind, Layout, expect_within};
use crate::Result;

/// On a processor, the elements that repay handing work to one more thread.
const THREAD_ELEMENTS: usize = 1 << 13;

/// The shape of one launch, known to fit its device.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub cubes: usize,
    pub units: usize,
    pub address: AddressType,
    least_address: AddressType,
    grid: [u32; 3],
}

impl Dispatch {
    /// A launch of `cubes` cubes over `tensors`, whose other coordinates stay within `index_bound`.
    ///
    /// The grid may round the count up, so every kernel guards its tail.
    pub fn new<'a>(
        device: &Device,
        cubes: usize,
        units: usize,
        tensors: impl IntoIterator<Item = &'a Layout>,
        index_bound: usize,
    ) -> Result<Self> {
        let hardware = &device.hardware;
        let most_units = hardware.max_units_per_cube.min(hardware.max_cube_dim.0);
        expect_within("units in a cube", units, most_units.into())?;

        let (most_x, most_y, _) = hardware.max_cube_count;
        let most_cubes = (u64::from(most_x) * u64::from(most_y)).min(i32::MAX as u64);
        expect_within("cubes", cubes, most_cubes)?;
        let y = cubes.div_ceil(most_x as usize).max(1);
        let x = cubes.div_ceil(y);

        // Signed limits, because a 32-bit `FastDivmod` is wrong above 2^31, and because a
        // coordinate that wraps below zero must land above every valid one.
        let spans = tensors.into_iter().map(Layout::index_bound);
        let largest = spans.fold(index_bound.max((x * y).saturating_mul(units)), usize::max);
        let wide = device.supports_address(AddressType::U64);
        expect_within("addresses", largest, if wide { i64::MAX as u64 } else { i32::MAX as u64 })?;
        // On a processor, offsets that cannot wrap let the compiler join neighbouring accesses.
        let is_processor = device.kind == DeviceKind::Processor;
        let least_address = AddressType::from_len_signed(largest);
        let address = if is_processor { AddressType::U64 } else { least_address };

        Ok(Self { cubes, units, address, least_address, grid: [x as u32, y as u32, 1] })
    }

    /// For a processor's kernel that holds offsets in vectors of `isize`, where 32 bits give twice the lanes.
    pub fn with_short_offsets(self) -> Self {
        Self { address: self.least_address, ..self }
    }

    /// A launch with a unit for each of `work` independent items, which [`flat_index`] numbers.
    pub fn flat<'a>(
        device: &Device,
        work: usize,
        tensors: impl IntoIterator<Item = &'a Layout>,
        index_bound: usize,
    ) -> Result<Self> {
        let index_bound =
            tensors.into_iter().map(Layout::index_bound).fold(index_bound, usize::max);
        let units = Self::units(device, index_bound);
        Self::new(device, work.div_ceil(units), units, [], index_bound)
    }

    /// The units in each cube of a launch whose largest tensor has this many elements.
    pub fn units(device: &Device, elements: usize) -> usize {
        let hardware = &device.hardware;
        match device.kind {
            DeviceKind::Processor => device.units_for(elements / THREAD_ELEMENTS),
            _ => hardware.max_units_per_cube.min(hardware.max_cube_dim.0).min(256) as usize,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.cubes == 0
    }

    pub fn count(&self) -> CubeCount {
        let [x, y, z] = self.grid;
        CubeCount::Static(x, y, z)
    }

    pub fn dim(&self) -> CubeDim {
        CubeDim::new_1d(self.units as u32)
    }
}

/// This unit's item in a flat launch.
///
/// Neighbouring units take neighbouring items, except on a processor. There a unit is a thread that
/// walks every cube in turn, so it takes one stretch of the items and shares no cache line.
#[cube]
pub fn flat_index() -> usize {
    if is_processor() {
        pin_units();
        UNIT_POS as usize * CUBE_COUNT + CUBE_POS
    } else {
        CUBE_POS * CUBE_DIM as usize + UNIT_POS as usize
    }
}

/// Gives each of a processor's units its own pinned thread, through a barrier that is never reached.
///
/// CubeCL would send each to the thread with the shortest queue, and so often two to the same one.
#[cube]
pub fn pin_units() {
    // LLVM can prove this false. A barrier that it kept would stop it from hoisting loads out of loops.
    if CUBE_POS_X >= CUBE_COUNT_X {
        sync_cube();
    }
}

#[cube]
pub fn is_processor() -> comptime_type!(bool) {
    let hardware = comptime::hardware_properties();
    comptime![hardware.num_cpu_cores.is_some()]
}
