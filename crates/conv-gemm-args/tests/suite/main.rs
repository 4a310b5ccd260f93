//! The tests of `conv-gemm-args`, in one binary because each links all of CubeCL.

mod deform;
mod differential;
mod epilogue;
mod gemm_args;
mod non_finite;
mod nvidia;
mod packed;
mod padding;
mod planning;
mod precision;
mod processor;
mod refusals;
mod routes;
mod sharing;
mod tensor_maps;
mod winograd;

use conv_gemm_args::{Activation, Conv, Plan, Policy, Precision, Strategy, Variant};
use testkit::{
    Dtype, Failure, blank,
    cases::{ConvCase, ConvCheck, ConvTensors, Direction, fewest_taps},
    client, run_convolution, with_rank,
};

fn check_fused(
    case: &ConvCase,
    check: ConvCheck,
    policy: Policy,
    activation: Activation,
) -> Result<Plan, Failure> {
    let run = |tensors: ConvTensors| {
        with_rank!(case.size.len(), D in [1, 2, 3] => {
            run_convolution!(Conv::<D>::new().activation(activation).policy(policy), D, case, tensors)
        })
    };
    check.run_variant(case, run, |plan| plan.variant().name())
}

fn check(case: &ConvCase, check: ConvCheck, policy: Policy) -> Result<Plan, Failure> {
    check_fused(case, check, policy, Activation::Identity)
}

/// The cases' values are exact in TF32 too, so allowing it exercises its kernels at no tolerance.
fn forcing(variant: Variant) -> Policy {
    Policy::new().precision(Precision::Tf32).strategy(Strategy::Force(variant))
}

/// The plan for a wide layer with the fewest taps that the variant takes, or why the device cannot run the variant at all.
fn probe(direction: Direction, variant: Variant, dtype: Dtype) -> Result<Plan, String> {
    let taps = fewest_taps(variant.name());
    let image = blank(&[128, 128, taps], dtype);
    let conv = Conv::<1>::new().padding(taps / 2).policy(forcing(variant));
    let plan = match direction {
        Direction::Weight => conv.plan_backward_weight(client(), &image, &image, [taps]),
        _ => conv.plan(client(), &image, &image, None),
    };
    plan.map_err(|error| error.to_string().replace(variant.name(), "forced"))
}
