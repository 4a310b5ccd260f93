//! Opening the device that a test or a benchmark asked for, and no other.

use std::{
    fmt,
    str::FromStr,
    sync::{Arc, OnceLock},
};

use cubecl::{
    Device,
    device::WgpuDeviceKind,
    prelude::{Client, DeviceProperties, ElemType},
};
use cubecl_runtime::runtime::Runtime as _;
use cubecl_wgpu::{WgpuRuntime, WgslCompiler};

use crate::Dtype;

/// The environment variable that names the runtime for [`client`]. Unset means the default.
pub const RUNTIME_VARIABLE: &str = "CUBECONV_RUNTIME";

/// A way to compile and run kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// WGSL through wgpu.
    Wgpu,
    /// SPIR-V on Vulkan.
    Vulkan,
    /// CUDA, compiled by LLVM.
    Cuda,
    /// CUDA, compiled by NVRTC.
    CudaCpp,
    /// The processor, compiled by LLVM.
    Cpu,
    /// Metal's own language, through wgpu.
    Metal,
    /// AMD's ROCm, compiled by LLVM.
    Rocm,
}

impl Runtime {
    const ALL: [Self; 7] =
        [Self::Wgpu, Self::Vulkan, Self::Metal, Self::Cuda, Self::CudaCpp, Self::Rocm, Self::Cpu];

    /// Its name on the command line, which is also its Cargo feature if it needs one.
    pub fn name(self) -> &'static str {
        match self {
            Self::Wgpu => "wgpu",
            Self::Vulkan => "vulkan",
            Self::Cuda => "cuda",
            Self::CudaCpp => "cuda-cpp",
            Self::Cpu => "cpu",
            Self::Metal => "metal",
            Self::Rocm => "rocm",
        }
    }

    /// Whether it is one of the two runtimes of wgpu that every build links.
    pub fn is_wgpu(self) -> bool {
        matches!(self, Self::Wgpu | Self::Vulkan)
    }

    /// Whether this build can open it. A build has one CUDA compiler at most.
    pub fn is_linked(self) -> bool {
        match self {
            Self::Wgpu | Self::Vulkan => true,
            Self::Cuda => cfg!(all(feature = "cuda", not(feature = "cuda-cpp"))),
            Self::CudaCpp => cfg!(feature = "cuda-cpp"),
            Self::Cpu => cfg!(feature = "cpu"),
            Self::Metal => cfg!(feature = "metal"),
            Self::Rocm => cfg!(feature = "rocm"),
        }
    }

    /// Its default device, or why there is none.
    pub fn open(self) -> Result<Client, String> {
        if !self.is_linked() {
            return Err(format!("this build lacks the `{self}` feature"));
        }
        let missing = |error| format!("no {self} device: {error}");
        match self {
            // Named outright, because the default compiler of a build with Vulkan is SPIR-V.
            Self::Wgpu => {
                Device::wgpu(WgpuDeviceKind::DefaultDevice).map_err(missing)?;
                Ok(wgsl_client())
            }
            Self::Vulkan => {
                Ok(Device::vulkan(WgpuDeviceKind::DefaultDevice).map_err(missing)?.client())
            }
            Self::Cuda | Self::CudaCpp => {
                Device::cuda(0).map_err(missing)?;
                #[cfg(feature = "cuda")]
                return Ok(cubecl_cuda::CudaRuntime::client(&Default::default()));
                #[cfg(not(feature = "cuda"))]
                unreachable!("`is_linked` is false without the feature")
            }
            Self::Cpu => Ok(Device::cpu().map_err(missing)?.client()),
            Self::Metal => {
                Ok(Device::metal_msl(WgpuDeviceKind::DefaultDevice).map_err(missing)?.client())
            }
            Self::Rocm => Ok(Device::rocm(0).map_err(missing)?.client()),
        }
    }
}

/// The WGSL client, with the properties that a build without SPIR-V would give it in a browser.
///
/// CubeCL reports a Vulkan adapter's small types and matrix instructions whatever the compiler, and
/// has no call to correct them.
fn wgsl_client() -> Client {
    static CLIENT: OnceLock<Client> = OnceLock::new();
    let open = || {
        let client = WgpuRuntime::<WgslCompiler>::client(&Default::default());
        let shared = client.properties_shared();
        // SAFETY: the client is new and has no work, so nothing else is reading its properties.
        let DeviceProperties { features, hardware, identity, .. } =
            unsafe { &mut *Arc::as_ptr(&shared).cast_mut() };
        features.types.elem.retain(|&dtype, _| {
            let integer = matches!(dtype, ElemType::Int(_) | ElemType::UInt(_));
            !(integer && dtype.size() < 4 || dtype == Dtype::Bf16.elem())
        });
        features.matmul = Default::default();
        // CubeCL still calls this client SPIR-V's, so plans would ask the adapter of its name for SPIR-V's needs.
        identity.name = format!("{} in WGSL", identity.name);
        // WebGPU's default limits, which CubeCL then holds every kernel to.
        hardware.max_shared_memory_size = 16 << 10;
        (hardware.max_units_per_cube, hardware.max_cube_dim) = (256, (256, 256, 64));
        hardware.max_cube_count = (65_535, 65_535, 65_535);
        client
    };
    CLIENT.get_or_init(open).clone()
}

impl Default for Runtime {
    /// Vulkan, except on macOS, which has none.
    fn default() -> Self {
        if cfg!(target_os = "macos") { Self::Wgpu } else { Self::Vulkan }
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Runtime {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|runtime| runtime.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            format!("`{name}` is not one of {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}

/// The client that tests share.
///
/// # Panics
///
/// If the runtime that [`RUNTIME_VARIABLE`] names has no device: a test never passes without one.
pub fn client() -> &'static Client {
    static CLIENT: OnceLock<Result<Client, String>> = OnceLock::new();
    let opened = CLIENT.get_or_init(|| {
        std::env::var(RUNTIME_VARIABLE).map_or(Ok(Runtime::default()), |name| name.parse())?.open()
    });
    opened.as_ref().unwrap_or_else(|reason| panic!("{reason}"))
}

/// Whether the device is a real accelerator, rather than a software or simulated one.
pub fn is_hardware(client: &Client) -> bool {
    let identity = &client.properties().identity;
    identity.physical.is_some() && !identity.name.to_lowercase().contains("simulated")
}

/// Whether the device is the host's own processor.
pub fn is_processor(client: &Client) -> bool {
    client.properties().hardware.num_cpu_cores.is_some()
}

/// Whether it is SPIR-V on a software driver without matrix instructions, as Mesa 22 is.
///
/// A kernel that uses shared memory crashes there.
pub fn is_old_mesa(client: &Client) -> bool {
    // WGSL has no bytes.
    let is_spirv_driver = !is_hardware(client) && !is_processor(client) && Dtype::U8.is_on(client);
    is_spirv_driver && client.properties().features.matmul.cmma.is_empty()
}

/// The device's name, the runtime's own name for itself, and whether it is a GPU.
pub fn describe_device(client: &Client) -> String {
    // A browser tells wgpu neither its adapter's name nor its kind.
    if cfg!(target_family = "wasm") {
        return "the browser's adapter".into();
    }
    let kind = if is_hardware(client) { "hardware" } else { "not a GPU" };
    format!("{} through {} ({kind})", client.properties().identity.name, client.name())
}
