//! The tests of `conv-gemm-args`, in one binary because each links all of CubeCL.

mod differential;
mod epilogue;
mod gemm_args;
mod nvidia;
mod packed;
mod padding;
mod planning;
mod processor;
mod refusals;
mod routes;
mod sharing;
mod tensor_maps;

use conv_gemm_args::{Activation, Conv, Plan, Policy, Precision, Strategy, Variant};
use testkit::{
    Dtype, Failure, blank,
    cases::{ConvCase, ConvCheck, Direction},
    client, run_convolution, with_rank,
};

fn check_fused(
    case: &ConvCase,
    check: ConvCheck,
    policy: Policy,
    activation: Activation,
) -> Result<Plan, Failure> {
    check.run(case, |tensors| {
        with_rank!(case.size.len(), D in [1, 2, 3] => {
            run_convolution!(Conv::<D>::new().activation(activation).policy(policy), D, case, tensors)
        })
    })
}

fn check(case: &ConvCase, check: ConvCheck, policy: Policy) -> Result<Plan, Failure> {
    check_fused(case, check, policy, Activation::Identity)
}

/// The cases' values are exact in TF32 too, so allowing it exercises its kernels at no tolerance.
fn forcing(variant: Variant) -> Policy {
    Policy::new().precision(Precision::Tf32).strategy(Strategy::Force(variant))
}

/// The plan for a wide 1×1 layer, or why the device cannot run the variant at all.
fn probe(direction: Direction, variant: Variant, dtype: Dtype) -> Result<Plan, String> {
    let (image, conv) = (blank(&[128, 128, 1], dtype), Conv::<1>::new().policy(forcing(variant)));
    let plan = match direction {
        Direction::Weight => conv.plan_backward_weight(client(), &image, &image, [1]),
        _ => conv.plan(client(), &image, &image, None),
    };
    plan.map_err(|error| error.to_string().replace(variant.name(), "forced"))
}
