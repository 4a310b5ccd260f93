//! The max unpool against the f64 reference.

use pool3d::{MaxUnpool, MaxUnpool1d, Policy, Strategy, VARIANTS};
use testkit::{
    Dtype, Failure, Placement, Poisoned, Window, blank,
    cases::{ImageCase, Layouts},
    check_all, check_random, client, coverage, eighths, per_axis, reference, uniform, with_rank,
};

/// Unpools the case's image into a volume of `size`, by indices that repeat and stray outside it.
fn check(
    case: &ImageCase,
    size: &[usize],
    policy: Policy,
    [dtype, index_type]: [Dtype; 2],
) -> Result<(), Failure> {
    let positions = size.iter().product::<usize>() as f64;
    // One that would land inside if it were cut to 32 bits.
    let wild = if index_type == Dtype::I64 { 2f64.powi(32) } else { i32::MAX.into() };
    let indices = uniform(&case.shape, !case.seed)
        .mapv(|u| if u > 0.95 { wild } else { ((0.6 * u + 0.5) * positions).floor() });
    let indices = Poisoned::input(client(), &indices, index_type, case.input);
    let volume = [&case.shape[..2], size].concat();
    let [input, grad_output] = [&case.shape, &volume]
        .map(|shape| Poisoned::input(client(), &eighths(shape, case.seed), dtype, case.input));
    let [output, grad_input] =
        [&volume, &case.shape].map(|shape| Poisoned::output(client(), shape, dtype, case.output));
    with_rank!(size.len(), D in [1, 2, 3] => {
        let unpool = MaxUnpool::<D>::new(per_axis::<D, _, _>(size, |&extent| extent)).policy(policy);
        unpool.forward_into(client(), &input.tensor, &indices.tensor, &output.tensor)?;
        unpool.backward_input_into(client(), &grad_output.tensor, &indices.tensor, &grad_input.tensor)?;
    });
    output.expect(&reference::max_unpool(&input.values(), &indices.values(), size), 0.0)?;
    grad_input
        .expect(&reference::max_unpool_backward(&grad_output.values(), &indices.values()), 0.0)
}

#[test]
fn every_variant_matches_both_ways() {
    coverage::each_variant(
        "max_unpool + bwd",
        &VARIANTS[..3],
        |_, _| None,
        |name, variant, dtype| {
            let wide = dtype == Dtype::F32 && Dtype::I64.is_on(client());
            let types = [dtype, if wide { Dtype::I64 } else { Dtype::I32 }];
            let layouts = Layouts::suiting(variant.name());
            check_random(name, 2, ImageCase::strategy(layouts), |case| {
                let size =
                    Vec::from_iter(case.windows.iter().map(|window| window.kernel * window.stride));
                check(case, &size, Policy::new().strategy(Strategy::Force(variant)), types)
            });
        },
    );
}

#[test]
fn a_small_workspace_takes_several_rounds() {
    let policy = Policy::new().workspace_limit(2 * 4 * 7 * size_of::<u32>());
    let (input, indices) = (blank(&[2, 4, 30], Dtype::F32), blank(&[2, 4, 30], Dtype::I32));
    let plan = MaxUnpool1d::new(20).policy(policy).plan(client(), &input, &indices).unwrap();
    assert_eq!((plan.launches().len(), plan.workspace()), (1 + 3 * 3, 224));

    let cases = [Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST]
        .map(|placement| ImageCase::new(&[2, 4, 30], &[Window::new(1, 1, 0)], placement));
    check_all("rounds", cases, |case| check(case, &[20], policy, [Dtype::F32, Dtype::I32]));
}
