//! A weight that was packed on one input serves later ones of any size and layout.

use conv_core::{Error, Policy, Precision, Strategy, Variant};
use conv_gemm_args::{Conv, Conv1d, VARIANTS};
use conv_transpose::ConvTranspose;
use proptest::{prelude::Strategy as _, prelude::prop};
use testkit::{
    Dtype, Failure, Placement, Poisoned, Window, blank,
    cases::{
        ConvCase, ConvCheck,
        ConvKind::{self, Plain, Transposed},
        ConvTensors, Direction, fewest_taps,
    },
    check_all, check_random, client, coverage, per_axis, with_rank, with_windows,
};

const FIRST: Placement = Placement::CHANNELS_FIRST;
const LAST: Placement = Placement::CHANNELS_LAST;

/// The input that a weight is packed on, and the case that it then serves.
type Reuse = (Vec<usize>, Placement, ConvCase);

fn check((size, placement, case): &Reuse, dtype: Dtype, policy: Policy) -> Result<(), Failure> {
    let shape = ConvCase { size: size.clone(), ..case.clone() }.input_shape();
    let typical = Poisoned::output(client(), &shape, dtype, *placement).tensor;
    let run = |tensors: ConvTensors| {
        let ConvTensors { input, weight, bias, output, .. } = tensors;
        macro_rules! reuse {
            ($operation:expr) => {{
                let operation = with_windows!($operation, D, case).policy(policy);
                let packed = operation.pack_weight(client(), &typical, weight)?;
                operation
                    .forward_into(client(), input, &packed, bias, output)
                    .map(|()| packed.variant())
            }};
        }
        with_rank!(size.len(), D in [1, 2, 3] => {
            let extra = per_axis::<D, _, _>(&case.output_padding, |&extra| extra);
            match case.kind {
                Plain => reuse!(Conv::<D>::new()),
                Transposed => reuse!(ConvTranspose::<D>::new().output_padding(extra)),
            }
        })
    };
    ConvCheck::new(Direction::Forward, dtype)
        .run_variant(case, run, |variant| variant.name())
        .map(drop)
}

fn forcing(variant: Variant) -> Policy {
    Policy::new().precision(Precision::Tf32).strategy(Strategy::Force(variant))
}

/// The case with each axis `extras` longer than the shortest that has an output.
fn resized(case: &ConvCase, extras: &[usize]) -> ConvCase {
    let size = (0..case.size.len()).map(|axis| {
        let output =
            |size| ConvCase { size: vec![size; case.size.len()], ..case.clone() }.output_shape();
        (1..).find(|&size| output(size)[axis + 2] > 0).unwrap() + extras[axis]
    });
    ConvCase { size: size.collect(), ..case.clone() }
}

/// Half of all axes are as short as can be, since a plan is most tempted to rely on those.
fn reuses(kind: ConvKind, variant: &str) -> impl proptest::prelude::Strategy<Value = Reuse> {
    let extras = || prop::collection::vec(prop::sample::select(vec![0, 0, 1, 5]), 3);
    (ConvCase::strategy_for(kind, variant), extras(), extras(), Placement::writable()).prop_map(
        move |(case, before, after, placement)| {
            (resized(&case, &before).size, placement, resized(&case, &after))
        },
    )
}

fn serves_drawn_inputs(kind: ConvKind) {
    check_random(&format!("{kind:?} default"), 24, reuses(kind, ""), |reuse| {
        check(reuse, Dtype::F32, Policy::new())
    });
    for &variant in VARIANTS.iter().filter(|&&variant| variant != Variant::Scalar) {
        let dtype = if variant.name().contains("mma") { Dtype::F16 } else { Dtype::F32 };
        coverage::unless(obstacle(variant, dtype), "packed reuse", variant.name(), dtype, || {
            // The depthwise plan depends the most on its input.
            let cases = if variant == Variant::Depthwise { 12 } else { 2 };
            check_random(
                &format!("{kind:?} {variant}"),
                cases,
                reuses(kind, variant.name()),
                |reuse| check(reuse, dtype, forcing(variant)),
            );
        });
    }
}

fn obstacle(variant: Variant, dtype: Dtype) -> Option<String> {
    let image =
        dtype.is_on(client()).then(|| blank(&[128, 128, fewest_taps(variant.name())], dtype))?;
    let refusal = Conv1d::new().policy(forcing(variant)).plan(client(), &image, &image, None).err();
    refusal.map(|error| error.to_string().replace(variant.name(), "forced"))
}

#[test]
fn a_convolution_s_weight_serves_drawn_inputs() {
    serves_drawn_inputs(Plain);
}

#[test]
fn a_transposed_convolution_s_weight_serves_drawn_inputs() {
    serves_drawn_inputs(Transposed);
}

#[test]
fn a_plan_relies_on_nothing_that_one_input_alone_has() {
    let depthwise = |size: &[usize], at| ConvCase {
        groups: 32,
        ..ConvCase::layer(Plain, (1, 1), size, Window::new(3, 1, 1), at)
    };
    let frames = ConvCase::layer(Plain, (1, 402), &[400], Window::new(400, 160, 0), FIRST);
    let upsample = ConvCase::layer(Transposed, (1, 1), &[1, 32], Window::new(4, 2, 1), FIRST);
    let spread = |channels, window| ConvCase::layer(Transposed, channels, &[6], window, LAST);
    let reuses = [
        (vec![8, 8], FIRST, depthwise(&[8, 8], LAST)),
        (vec![8, 8], FIRST, depthwise(&[1, 1], FIRST)),
        (vec![16_000], FIRST, frames),
        (vec![32, 32], FIRST, upsample),
        // Over one input, these strides look as if they were the kernel's length.
        (vec![1], LAST, spread((8, 8), Window::new(3, 5, 0))),
        (vec![1], LAST, spread((1, 1), Window::new(2, 3, 0))),
    ];
    check_all("reuse", reuses, |reuse| check(reuse, Dtype::F32, Policy::new()));
}

#[test]
fn a_weight_packed_for_a_halo_serves_an_input_whose_halo_does_not_fit() {
    let reuse = (vec![3], LAST, ConvCase::line(Plain, (8, 8), 300, Window::new(3, 64, 0)));
    for (variant, dtype) in [
        (Variant::FmaHalo, Dtype::F32),
        (Variant::CmmaHalo, Dtype::F16),
        (Variant::MmaHalo, Dtype::F16),
    ] {
        coverage::unless(obstacle(variant, dtype), "packed reuse", variant.name(), dtype, || {
            check(&reuse, dtype, forcing(variant)).unwrap();
        });
    }
}

#[test]
fn a_weight_rounded_to_tf32_is_refused_at_full_precision() {
    let (variant, dtype) = (Variant::MmaSmall, Dtype::F32);
    coverage::unless(obstacle(variant, dtype), "packed as TF32", variant.name(), dtype, || {
        let image = blank(&[128, 128, 1], dtype);
        let packed = Conv1d::new().policy(forcing(variant)).pack_weight(client(), &image, &image);
        let refusal = Conv1d::new().plan(client(), &image, &packed.unwrap(), None);
        assert!(matches!(refusal, Err(Error::VariantUnavailable { .. })), "{refusal:?}");
    });
}
