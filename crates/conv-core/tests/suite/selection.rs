//! The engine's choice of kernel, for devices that need not be here.

use conv_core::{
    ConvArgs, Error, Plan, Policy, Precision, Result, Strategy, Variant,
    cubecl::{
        features::TypeUsage,
        prelude::{DeviceProperties, ElemType},
    },
    gemm::{Job, Problem},
    half::f16,
    internal::{Device, Packed},
    tensor::{Element, MemoryOrder},
};
use testkit::devices::*;

fn software() -> DeviceProperties {
    DeviceProperties { identity: Default::default(), ..radeon_on_windows() }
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
    let cards = [
        t4,
        nvidia_on_vulkan,
        radeon_on_linux,
        radeon_on_windows,
        radeon_on_rocm,
        arc_a,
        arc_b,
        apple_m,
    ];
    for card in cards.map(|card| card()) {
        let plan = |sizes| plan(&card, Policy::new(), f16::TYPE, sizes).unwrap();
        for (sizes, expected) in [
            ([128, 256, 256], Variant::CmmaLarge),
            ([128, 32, 32], Variant::CmmaHalo),
            ([128, 3, 32], Variant::CmmaNarrow),
            ([128, 6, 3], Variant::Registers),
            ([128, 1, 1], Variant::Depthwise),
        ] {
            assert_eq!(plan(sizes).variant(), expected, "{}", card.identity.name);
        }
        for (sizes, side) in [([128, 256, 256], 128), ([1, 256, 256], 64)] {
            assert_eq!(plan(sizes).tile().unwrap()[..2], [side; 2], "{}", card.identity.name);
        }
    }
}

#[test]
fn a_card_without_room_for_the_large_tile_keeps_its_matrix_instructions() {
    let mut card = radeon_on_windows();
    card.hardware.max_shared_memory_size = 24 << 10;
    assert_eq!(variant(&card, Policy::new(), f16::TYPE, [128, 256, 256]), Variant::CmmaSmall);
}

#[test]
fn each_nvidia_generation_gets_the_best_that_it_has() {
    let choice = |card: fn() -> _, sizes| variant(&card(), Policy::new(), f16::TYPE, sizes);
    let wide = [t4, a100, h100, rtx_5090].map(|card| choice(card, [128, 256, 256]));
    assert_eq!(wide, [Variant::CmmaLarge, Variant::MmaLarge, Variant::Wgmma, Variant::MmaLarge]);
    assert_eq!(choice(h100, [1, 64, 128]), Variant::MmaSmall);
    assert_eq!(choice(h100, [128, 32, 32]), Variant::MmaHalo);
}

#[test]
fn a_card_with_99_kib_of_shared_memory_gets_three_stages() {
    let plan = plan(&rtx_4090(), Policy::new(), f16::TYPE, [128, 256, 256]).unwrap();
    assert!(plan.to_string().contains("3 stages deep"), "{plan}");
}

#[test]
fn f32_is_rounded_to_tf32_only_on_request() {
    let variant = |policy| variant(&a100(), policy, f32::TYPE, [128, 256, 256]);
    assert_eq!(variant(Policy::new()), Variant::FmaLarge);
    assert_eq!(variant(Policy::new().precision(Precision::Tf32)), Variant::MmaLarge);
}

#[test]
fn the_least_shared_memory_that_webgpu_allows_still_gets_a_staged_kernel() {
    assert_eq!(variant(&webgpu(), Policy::new(), f32::TYPE, [128, 256, 256]), Variant::FmaSmall);
    let forced = Policy::new().strategy(Strategy::Force(Variant::FmaLarge));
    let error = plan(&webgpu(), forced, f32::TYPE, [128, 256, 256]).unwrap_err();
    assert!(
        matches!(error, Error::DeviceLimit { resource: "bytes of shared memory", .. }),
        "{error}"
    );
}

#[test]
fn the_plan_counts_the_packed_weight_and_keeps_to_the_limit() {
    let packed = 9 * 64 * 64 * size_of::<f32>();
    let within = |limit| {
        plan(&t4(), Policy::new().workspace_limit(limit), f32::TYPE, [128, 64, 64]).unwrap()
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
    let mut device = DeviceProperties { identity: Default::default(), ..webgpu() };
    let forced = Policy::new().strategy(Strategy::Force(Variant::FmaSmall));
    assert!(plan(&device, forced, f32::TYPE, [1, 64, 64]).is_ok(), "WGSL has no bytes");
    device.register_type_usage(u8::TYPE, TypeUsage::all());
    let refusal = plan(&device, forced, f32::TYPE, [1, 64, 64]);
    assert!(matches!(refusal, Err(Error::VariantUnavailable { .. })));
}
