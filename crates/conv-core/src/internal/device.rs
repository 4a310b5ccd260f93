//! Fitting a launch to a device: vector widths, address size, cube counts and limits.

use cubecl::{
    features::TypeUsage,
    prelude::{AddressType, CubeCount, CubeDim, DeviceProperties, ElemType},
};
use half::bf16;

use super::{Layout, expect_within, unavailable};
use crate::{Result, Variant, tensor::Element};

/// Whether the device is a processor or a driver that runs on one.
pub fn is_software(device: &DeviceProperties) -> bool {
    device.identity.physical.is_none()
}

/// Whether the device is Mesa 22's software driver through SPIR-V, or one as plain.
///
/// No property gives its version. It has bytes, unlike WGSL, and no matrix instructions, unlike Mesa 26.
pub fn is_old_software_driver(device: &DeviceProperties) -> bool {
    is_software_driver(device)
        && device.supports_type(u8::TYPE)
        && device.features.matmul.cmma.is_empty()
}

/// CubeCL 0.11 writes invalid SPIR-V for shared memory where a driver lacks explicit workgroup
/// layouts, which crashes Mesa 22.
pub fn has_shared_memory(device: &DeviceProperties) -> bool {
    !is_old_software_driver(device)
}

/// Refuses a variant that needs shared memory where [`has_shared_memory`] is false.
pub fn expect_shared_memory_works(device: &DeviceProperties, variant: Variant) -> Result<()> {
    if has_shared_memory(device) {
        Ok(())
    } else {
        unavailable(variant, "shared memory would crash this old software driver")
    }
}

/// A graphics driver that runs on the processor, rather than CubeCL's own runtime for it.
fn is_software_driver(device: &DeviceProperties) -> bool {
    is_software(device) && !is_cpu_runtime(device)
}

pub fn is_cpu_runtime(device: &DeviceProperties) -> bool {
    device.hardware.num_cpu_cores.is_some()
}

/// Whether kernels can load, convert and store the type.
///
/// The `cpu` runtime claims bf16, but rounds to it with `__truncsfbf2`, which libgcc lacks before
/// GCC 13. There the kernel fails to link, and its launch returns as if it had run.
pub fn has_type(device: &DeviceProperties, dtype: ElemType) -> bool {
    device.type_usage(dtype).is_superset(TypeUsage::Buffer | TypeUsage::Conversion)
        && !(dtype == bf16::TYPE && is_cpu_runtime(device))
}

/// How many cubes can run apart from each other, or a guess where the device does not say.
pub fn multiprocessors(device: &DeviceProperties) -> usize {
    device.hardware.num_streaming_multiprocessors.unwrap_or(64) as usize
}

/// The most elements that one access should move: 16 bytes, where the device has such vectors.
pub fn widest_vector(device: &DeviceProperties, dtype: ElemType) -> usize {
    let widest = device.io_optimized_vector_sizes(dtype.size()).next().unwrap_or(1);
    widest.min(16 / dtype.size())
}

/// Refuses a unit's loops where Mesa's software driver would end them early without a word.
pub fn expect_loops_finish(device: &DeviceProperties, iterations: usize) -> Result<()> {
    if is_software_driver(device) {
        return expect_within("loop iterations in a unit", iterations, 65_535);
    }
    Ok(())
}

/// Launches a kernel in the shape of a [`Dispatch`], with no bounds checks.
#[doc(hidden)]
#[macro_export]
macro_rules! launch {
    ($kernel:ident, $client:expr, $dispatch:expr; $($argument:expr),+ $(,)?) => {
        $kernel::launch_unchecked($client, $dispatch.count(), $dispatch.dim(), $dispatch.address, $($argument),+)
    };
}

/// The shape of one launch, known to fit its device.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub cubes: usize,
    pub units: usize,
    pub address: AddressType,
    grid: [u32; 3],
}

impl Dispatch {
    /// A launch of `cubes` cubes over `tensors`, whose other coordinates stay within `reach`.
    ///
    /// The grid may round the count up, so every kernel guards its tail.
    pub fn new<'a>(
        device: &DeviceProperties,
        cubes: usize,
        units: usize,
        tensors: impl IntoIterator<Item = &'a Layout>,
        reach: usize,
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
        let spans = tensors.into_iter().map(Layout::reach);
        let largest = spans.fold(reach.max((x * y).saturating_mul(units)), usize::max);
        let wide = device.supports_address(AddressType::U64);
        expect_within("addresses", largest, if wide { i64::MAX as u64 } else { i32::MAX as u64 })?;
        let address = AddressType::from_len_signed(largest);

        Ok(Self { cubes, units, address, grid: [x as u32, y as u32, 1] })
    }

    /// A launch with a unit for each of `work` independent items.
    pub fn flat<'a>(
        device: &DeviceProperties,
        work: usize,
        tensors: impl IntoIterator<Item = &'a Layout>,
        reach: usize,
    ) -> Result<Self> {
        let units = device.hardware.max_units_per_cube.min(256) as usize;
        Self::new(device, work.div_ceil(units), units, tensors, reach)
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
