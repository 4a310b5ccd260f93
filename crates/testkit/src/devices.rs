//! The properties that CubeCL reports for real GPUs, so that plans can be tested without them.
//!
//! Limits are from each vendor's documentation or driver, and features from CubeCL's source. Only
//! what planning reads is filled in.

use cubecl::{
    features::{AtomicUsage, Features, MmaConfig, Tma, TypeUsage},
    ir::{DeviceIdentity, FloatKind, HardwareProperties, MemoryDeviceProperties, Type, UIntKind},
    prelude::{AddressType, DeviceProperties, ElemType},
    profile::TimingMethod,
};

use crate::Dtype::{self, *};

const TF32: ElemType = ElemType::Float(FloatKind::TF32);

/// Every device below.
pub fn all() -> Vec<DeviceProperties> {
    let devices = [
        t4,
        a100,
        rtx_4090,
        h100,
        rtx_5090,
        nvidia_on_vulkan,
        radeon_on_linux,
        radeon_on_windows,
        radeon_on_rocm,
        arc_a,
        arc_b,
        apple_m,
        webgpu,
    ];
    devices.map(|device| device()).into()
}

/// Turing, through NVRTC as are the next four.
pub fn t4() -> DeviceProperties {
    cuda("T4", 75, 40, 64)
}

/// Ampere.
pub fn a100() -> DeviceProperties {
    cuda("A100", 80, 108, 163)
}

/// Ada.
pub fn rtx_4090() -> DeviceProperties {
    cuda("RTX 4090", 89, 128, 99)
}

/// Hopper.
pub fn h100() -> DeviceProperties {
    cuda("H100", 90, 132, 227)
}

/// Blackwell.
pub fn rtx_5090() -> DeviceProperties {
    cuda("RTX 5090", 120, 170, 99)
}

/// Any RTX card.
pub fn nvidia_on_vulkan() -> DeviceProperties {
    native("NVIDIA on Vulkan", [32, 32], 48, &[[16, 16, 16], [16, 8, 16], [16, 8, 8]])
}

/// RDNA 3 under Mesa's RADV.
pub fn radeon_on_linux() -> DeviceProperties {
    native("Radeon on Linux", [32, 64], 64, &[[16, 16, 16]])
}

/// RDNA 3 under AMD's own Vulkan driver.
pub fn radeon_on_windows() -> DeviceProperties {
    native("Radeon on Windows", [32, 64], 32, &[[16, 16, 16]])
}

/// An RX 7900 XTX, whose 96 compute units are reported in pairs.
pub fn radeon_on_rocm() -> DeviceProperties {
    let mut device = native("Radeon on ROCm", [32, 32], 64, &[[16, 16, 16]]);
    add_bf16(&mut device, [16, 16, 16]);
    device.hardware.num_streaming_multiprocessors = Some(48);
    device.hardware.max_vector_size = usize::MAX;
    device
}

/// Alchemist under Mesa's ANV.
pub fn arc_a() -> DeviceProperties {
    native("Arc A", [8, 32], 64, &[[8, 8, 16]])
}

/// Battlemage, which is Xe2, under Mesa's ANV.
pub fn arc_b() -> DeviceProperties {
    native("Arc B", [16, 32], 64, &[[8, 16, 16]])
}

/// Through Metal, whose matrix instructions also take f32.
pub fn apple_m() -> DeviceProperties {
    let mut device = native("Apple M", [32, 32], 32, &[[8, 8, 8]]);
    device.features.matmul.cmma.insert(matrix(F32.elem(), [8, 8, 8]));
    device
}

/// The least that the standard lets a browser offer.
pub fn webgpu() -> DeviceProperties {
    let hardware = HardwareProperties {
        load_width: 128,
        vector_register_count: None,
        plane_size_min: 4,
        plane_size_max: 128,
        max_bindings: 7,
        max_shared_memory_size: 16 << 10,
        max_cube_count: (65_535, 65_535, 65_535),
        max_units_per_cube: 256,
        max_cube_dim: (256, 256, 64),
        num_streaming_multiprocessors: None,
        num_cpu_cores: None,
        last_level_cache_size: None,
        num_tensor_cores: None,
        min_tensor_cores_dim: None,
        max_vector_size: 4,
        cube_mma_reserved_shared_memory: 0,
    };
    let (name, physical) = ("WebGPU's defaults".into(), Some(Default::default()));
    let identity = DeviceIdentity { name, physical, ..Default::default() };
    let memory = MemoryDeviceProperties::new(128 << 20, 256);
    let mut device = DeviceProperties::new(
        Features::default(),
        memory,
        hardware,
        TimingMethod::System,
        identity,
    );
    device.register_address_type(AddressType::U32);
    let word = ElemType::UInt(UIntKind::U32);
    device.register_type_usage(word, TypeUsage::all());
    device.register_atomic_type_usage(Type::atomic(word), AtomicUsage::all());
    add_types(&mut device, &[F32, I32]);
    device
}

/// A card outside a browser, with its narrowest and widest planes and its f16 matrix sizes.
fn native(name: &str, planes: [u32; 2], shared_kib: usize, sizes: &[[u32; 3]]) -> DeviceProperties {
    let mut device = webgpu();
    device.identity.name = name.into();
    device.memory.max_page_size = (2 << 30) - 1;
    let hardware = &mut device.hardware;
    [hardware.plane_size_min, hardware.plane_size_max] = planes;
    (hardware.max_units_per_cube, hardware.max_cube_dim) = (1024, (1024, 1024, 64));
    (hardware.max_shared_memory_size, hardware.max_bindings) = (shared_kib << 10, 30);
    add_types(&mut device, &[F16, I64, U8]);
    device.features.matmul.cmma.extend(sizes.iter().map(|&size| matrix(F16.elem(), size)));
    device
}

fn cuda(name: &str, capability: u32, multiprocessors: u32, shared_kib: usize) -> DeviceProperties {
    let mut device = native(name, [32, 32], shared_kib, &[[16, 16, 16], [32, 8, 16], [8, 32, 16]]);
    device.identity.fingerprint = format!("ptx_sm{capability}");
    device.hardware.num_streaming_multiprocessors = Some(multiprocessors);
    device.hardware.max_vector_size = usize::MAX;
    device.register_address_type(AddressType::U64);
    device.register_atomic_type_usage(Type::atomic(F32.elem()), AtomicUsage::all());
    device.features.matmul.ldmatrix.insert(F16.elem());
    if capability >= 80 {
        add_bf16(&mut device, [16, 16, 16]);
        device.features.copy_async = true;
        let matmul = &mut device.features.matmul;
        matmul.cmma.insert(matrix(TF32, [16, 16, 8]));
        matmul.mma.extend([F16, Bf16].map(|dtype| matrix(dtype.elem(), [16, 8, 16])));
        matmul.mma.insert(matrix(TF32, [16, 8, 8]));
    }
    if capability >= 90 {
        device.features.tma.insert(Tma::Base);
    }
    device
}

fn add_types(device: &mut DeviceProperties, dtypes: &[Dtype]) {
    dtypes.iter().for_each(|dtype| device.register_type_usage(dtype.elem(), TypeUsage::all()));
}

fn add_bf16(device: &mut DeviceProperties, size: [u32; 3]) {
    add_types(device, &[Bf16]);
    device.features.matmul.cmma.insert(matrix(Bf16.elem(), size));
}

fn matrix(operand: ElemType, [m, n, k]: [u32; 3]) -> MmaConfig {
    MmaConfig { a_type: operand, b_type: operand, cd_type: F32.elem(), m, n, k }
}
