//! A NaN or an infinity in an image reaches exactly the results that read it, by every route.

use conv_core::internal::Device;
use conv_gemm_args::{Policy, VARIANTS, Variant};
use testkit::{
    Dtype, Placement, Window,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    check_all, client, coverage, is_processor,
};

use super::{check, forcing, probe};

const PLANTED: &[f64] = &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

fn spreads_exactly(cases: &[ConvCase], direction: Direction, dtype: Dtype, policy: Policy) {
    let how = ConvCheck { planted: PLANTED, ..ConvCheck::new(direction, dtype) };
    check_all(&format!("{direction:?} {policy:?}"), cases, |case| {
        check(case, how, policy).map(drop)
    });
}

/// Phases of unequal length, and channels, groups and rows that fill no tile or vector.
fn ragged_layers(variant: Variant, direction: Direction) -> Vec<ConvCase> {
    // The halo of a strided forward pass needs more shared memory than WebGPU has.
    let has_wide_halo = variant.loads_halo() && direction == Direction::Forward;
    let stride = if variant == Variant::Winograd || has_wide_halo { 1 } else { 2 };
    let layer = |channels, at| {
        let case = ConvCase::layer(Plain, channels, &[7, 12], Window::new(3, 1, 0), at);
        ConvCase { windows: vec![Window::new(3, 1, 1), Window::new(3, stride, 0)], ..case }
    };
    let groups = if variant == Variant::Wgmma { 1 } else { 3 };
    let channels = match variant {
        Variant::Depthwise | Variant::Processor => (1, 1),
        _ => (21, 10),
    };
    vec![
        layer((3, 16), Placement::CHANNELS_FIRST),
        ConvCase { groups, ..layer(channels, Placement::CHANNELS_LAST) },
    ]
}

fn in_every_variant(direction: Direction) {
    for &variant in VARIANTS {
        if direction == Direction::Weight && variant.loads_halo() {
            continue;
        }
        let dtype = if variant.name().contains("mma") { Dtype::F16 } else { Dtype::F32 };
        let obstacle = dtype.is_on(client()).then(|| probe(direction, variant, dtype).err());
        coverage::unless(obstacle.flatten(), "conv non-finite", variant.name(), dtype, || {
            spreads_exactly(&ragged_layers(variant, direction), direction, dtype, forcing(variant));
        });
    }
}

#[test]
fn in_every_forward_pass() {
    in_every_variant(Direction::Forward);
}

#[test]
fn in_every_input_gradient() {
    in_every_variant(Direction::Input);
}

#[test]
fn in_every_weight_gradient() {
    in_every_variant(Direction::Weight);
}

/// A GPU has routes of its own for few channels, which a software driver can run too.
#[test]
fn in_a_gpu_s_plans_for_few_channels() {
    let layers = [(3, 3, 2), (1, 7, 2), (4, 4, 3)].map(|(channels, kernel, stride)| {
        let window = Window::new(kernel, stride, 1);
        ConvCase::layer(Plain, (channels, 16), &[15, 15], window, Placement::CHANNELS_LAST)
    });
    let obstacle = is_processor(client()).then(|| "it cannot run a GPU's plans".into());
    coverage::unless(obstacle, "conv non-finite", "as a GPU", Dtype::F32, || {
        let how = ConvCheck { planted: PLANTED, ..ConvCheck::new(Direction::Input, Dtype::F32) };
        Device::of(client()).as_gpu(true).stand_in(|| {
            check_all("few channels", &layers, |case| {
                let plan = check(case, how, Policy::new())?;
                assert!(plan.to_string().contains("sum each NaN again"), "{plan}");
                Ok(())
            });
        });
    });
}
