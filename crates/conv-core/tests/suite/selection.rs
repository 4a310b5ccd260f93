//! The engine's choice of kernel, for devices that need not be here.

use conv_core::{
    ConvArgs, Error, Plan, Policy, Precision, Result, Strategy, Variant,
    cubecl::{
        features::{Features, MmaConfig, Tma, TypeUsage},
        ir::{DeviceIdentity, FloatKind, HardwareProperties, MemoryDeviceProperties},
        prelude::{DeviceProperties, ElemType},
        profile::TimingMethod,
    },
    gemm::{Job, Problem},
    half::f16,
    internal::{Device, Packed},
    tensor::{Element, MemoryOrder},
};

/// A card with 132 multiprocessors, and matrix instructions for f16 and TF32.
fn card() -> DeviceProperties {
    let hardware = HardwareProperties {
        load_width: 128,
        vector_register_count: None,
        plane_size_min: 32,
        plane_size_max: 32,
        max_bindings: 8,
        max_shared_memory_size: 48 << 10,
        max_cube_count: (65_535, 65_535, 65_535),
        max_units_per_cube: 256,
        max_cube_dim: (256, 256, 64),
        num_streaming_multiprocessors: Some(132),
        num_cpu_cores: None,
        last_level_cache_size: None,
        num_tensor_cores: None,
        min_tensor_cores_dim: None,
        max_vector_size: 8,
        cube_mma_reserved_shared_memory: 0,
    };
    let mut features = Features::default();
    for (operand, k) in [(f16::TYPE, 16), (ElemType::Float(FloatKind::TF32), 8)] {
        features.matmul.cmma.insert(MmaConfig {
            a_type: operand,
            b_type: operand,
            cd_type: f32::TYPE,
            m: 16,
            n: 16,
            k,
        });
    }
    let identity = DeviceIdentity { physical: Some(Default::default()), ..Default::default() };
    DeviceProperties::new(
        features,
        MemoryDeviceProperties::new(1 << 32, 256),
        hardware,
        TimingMethod::System,
        identity,
    )
}

/// An NVIDIA card of this compute capability under NVRTC.
fn nvidia(capability: u32) -> DeviceProperties {
    let mut device = card();
    device.identity.fingerprint = format!("ptx_sm{capability}");
    device.hardware.max_units_per_cube = 1024;
    device.hardware.max_cube_dim = (1024, 1024, 64);
    device.hardware.max_shared_memory_size = if capability >= 90 { 227 << 10 } else { 64 << 10 };
    let features = &mut device.features;
    features.matmul.ldmatrix.insert(f16::TYPE);
    if capability >= 80 {
        features.copy_async = true;
        let (a_type, b_type, cd_type) = (f16::TYPE, f16::TYPE, f32::TYPE);
        features.matmul.mma.insert(MmaConfig { a_type, b_type, cd_type, m: 16, n: 8, k: 16 });
    }
    if capability >= 90 {
        features.tma.insert(Tma::Base);
    }
    device
}

fn software() -> DeviceProperties {
    DeviceProperties { identity: DeviceIdentity::default(), ..card() }
}

/// A channels-last 3×3 convolution of 16×16 images.
fn plan(
    device: &DeviceProperties,
    policy: Policy,
    dtype: ElemType,
    [batch, ins, outs]: [usize; 3],
) -> Result<Plan> {
    let (input, weight) = ([batch, ins, 16, 16], [outs, ins, 3, 3]);
    let geometry = ConvArgs::<2>::new().padding(1).geometry(&input, &weight)?;
    let layout = |shape: &[usize]| {
        Packed::new(device, conv_core::Operand::Tensor, shape, dtype, MemoryOrder::ChannelsLast)
            .unwrap()
            .layout()
    };
    let problem =
        Problem::new(&geometry, layout(&input), layout(&weight), layout(&geometry.output_shape));
    let schedule = Job::Gather(problem).schedule(Device::new(device.clone().into()), policy)?;
    Ok(Plan::new(schedule.into(), Vec::new()))
}

fn variant(
    device: &DeviceProperties,
    policy: Policy,
    dtype: ElemType,
    sizes: [usize; 3],
) -> Variant {
    plan(device, policy, dtype, sizes).unwrap().variant()
}

#[test]
fn a_card_gets_matrix_instructions_in_a_tile_that_suits_the_layer() {
    let variant = |sizes| variant(&card(), Policy::new(), f16::TYPE, sizes);
    assert_eq!(variant([128, 256, 256]), Variant::CmmaLarge);
    assert_eq!(variant([1, 256, 256]), Variant::CmmaSmall);
    assert_eq!(variant([128, 32, 32]), Variant::CmmaHalo);
    assert_eq!(variant([128, 3, 32]), Variant::CmmaNarrow);
    assert_eq!(variant([128, 6, 3]), Variant::Registers);
    assert_eq!(variant([128, 1, 1]), Variant::Depthwise);
}

#[test]
fn each_nvidia_generation_gets_the_best_that_it_has() {
    let choice = |capability, sizes| variant(&nvidia(capability), Policy::new(), f16::TYPE, sizes);
    let wide = [75, 80, 90, 100].map(|capability| choice(capability, [128, 256, 256]));
    assert_eq!(wide, [Variant::CmmaLarge, Variant::MmaLarge, Variant::Wgmma, Variant::MmaLarge]);
    assert_eq!(choice(90, [1, 64, 128]), Variant::MmaSmall);
    assert_eq!(choice(90, [128, 32, 32]), Variant::MmaHalo);
}

#[test]
fn a_card_with_99_kib_of_shared_memory_gets_three_stages() {
    let mut device = nvidia(89);
    device.hardware.max_shared_memory_size = 99 << 10;
    let plan = plan(&device, Policy::new(), f16::TYPE, [128, 256, 256]).unwrap();
    assert!(plan.to_string().contains("3 stages deep"), "{plan}");
}

#[test]
fn f32_is_rounded_to_tf32_only_on_request() {
    let variant = |policy| variant(&card(), policy, f32::TYPE, [128, 256, 256]);
    assert_eq!(variant(Policy::new()), Variant::FmaLarge);
    assert_eq!(variant(Policy::new().precision(Precision::Tf32)), Variant::CmmaLarge);
}

#[test]
fn the_least_shared_memory_that_webgpu_allows_still_gets_a_staged_kernel() {
    let mut device = card();
    device.hardware.max_shared_memory_size = 16 << 10;
    assert_eq!(variant(&device, Policy::new(), f32::TYPE, [128, 256, 256]), Variant::FmaSmall);
    let forced = Policy::new().strategy(Strategy::Force(Variant::FmaLarge));
    let error = plan(&device, forced, f32::TYPE, [128, 256, 256]).unwrap_err();
    assert!(
        matches!(error, Error::DeviceLimit { resource: "bytes of shared memory", .. }),
        "{error}"
    );
}

#[test]
fn the_plan_counts_the_packed_weight_and_keeps_to_the_limit() {
    let packed = 9 * 64 * 64 * size_of::<f32>();
    let within = |limit| {
        plan(&card(), Policy::new().workspace_limit(limit), f32::TYPE, [128, 64, 64]).unwrap()
    };
    assert_eq!((within(packed).workspace(), within(packed).launches().len()), (packed, 2));
    assert_eq!(
        (within(packed - 1).workspace(), within(packed - 1).variant()),
        (0, Variant::Scalar)
    );
}

#[test]
fn a_software_adapter_tiles_in_registers_and_is_never_given_a_loop_that_it_would_cut_short() {
    let choice = |channels| {
        plan(&software(), Policy::new(), f32::TYPE, [1, channels, 16]).map(|plan| plan.variant())
    };
    assert_eq!(choice(256), Ok(Variant::Registers));
    assert_eq!(choice(32_768), Ok(Variant::FmaSmall));
    assert!(matches!(choice(131_072), Err(Error::DeviceLimit { allowed: 65_535, .. })));
}

#[test]
fn an_old_software_driver_is_never_given_shared_memory() {
    let mut device = software();
    device.features.matmul = Default::default();
    let forced = Policy::new().strategy(Strategy::Force(Variant::FmaSmall));
    assert!(plan(&device, forced, f32::TYPE, [1, 64, 64]).is_ok(), "WGSL has no bytes");
    device.register_type_usage(u8::TYPE, TypeUsage::all());
    let refusal = plan(&device, forced, f32::TYPE, [1, 64, 64]);
    assert!(matches!(refusal, Err(Error::VariantUnavailable { .. })));
}
