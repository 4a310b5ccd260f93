//! What a policy promises: its workspace, its tuning and the same bits on every run.

use conv_gemm_args::{
    Conv2d, Plan, Policy, Result, Strategy, Variant, cubecl::MemoryScope, tensor,
};
use testkit::{
    Dtype, Placement, Poisoned, Window, blank,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    client, in_own_process, uniform,
};

use super::check;

/// Requires `call` to allocate what its plan says, give or take each buffer's alignment.
#[track_caller]
fn allocates(plan: Result<Plan>, call: impl Fn() -> Result<()> + Sync) -> usize {
    // The persistent pool fits each allocation exactly, and keeps it reserved once it is dropped.
    let reserved = || -> u64 {
        let report = client().memory_report(MemoryScope::CurrentStream);
        report.streams.iter().map(|stream| stream.pools.persistent.usage.bytes_reserved).sum()
    };
    // A first call leaves whatever a runtime caches for itself in the other pools.
    call().unwrap();
    cubecl::future::block_on(client().sync()).unwrap();
    client().memory_cleanup().unwrap();
    let (plan, before) = (plan.unwrap(), reserved());
    client().memory_persistent_allocation((), |()| call()).unwrap();
    let slack = client().properties().memory.alignment as usize * plan.launches().len();
    let allocated = (reserved() - before) as usize;
    assert!(
        (plan.workspace()..plan.workspace() + slack).contains(&allocated),
        "{allocated} bytes for {plan}"
    );
    plan.workspace()
}

#[test]
fn a_call_allocates_the_workspace_of_its_plan_and_keeps_to_the_limit() {
    // Any other test's thread would empty the pools as it ended.
    in_own_process(|_| (), allocations_match_plans);
}

fn allocations_match_plans() {
    let [x, w, y] =
        [[2, 24, 40, 40], [40, 24, 3, 3], [2, 40, 20, 20]].map(|shape| blank(&shape, Dtype::F32));
    let b = blank(&[40], Dtype::F32);
    let conv = Conv2d::new().stride(2).padding(1);
    let weight_gradient = |conv: Conv2d| {
        allocates(conv.plan_backward_weight(client(), &x, &y, [3, 3]), || {
            conv.backward_weight_into(client(), &x, &y, &w)
        })
    };
    let unlimited = [
        allocates(conv.plan(client(), &x, &w, None), || {
            conv.forward_into(client(), &x, &w, None, &y)
        }),
        allocates(conv.plan_backward_input(client(), &y, &w, [40, 40]), || {
            conv.backward_input_into(client(), &y, &w, &x)
        }),
        weight_gradient(conv),
        allocates(conv.plan_backward_bias(client(), &y), || {
            conv.backward_bias_into(client(), &y, &b)
        }),
    ];
    assert!(unlimited.iter().all(|&bytes| bytes > 0), "{unlimited:?}");
    for limit in [unlimited[2] - 1, 0] {
        assert!(weight_gradient(conv.policy(Policy::new().workspace_limit(limit))) <= limit);
    }
}

#[test]
fn the_tuner_picks_a_kernel_that_matches_and_keeps_it() {
    let case =
        ConvCase::layer(Plain, (2, 2), &[6, 6], Window::new(3, 1, 1), Placement::CHANNELS_LAST);
    // The limit leaves the tuner the few kernels that pad their weights least.
    let policy = Policy::new().strategy(Strategy::Autotune).workspace_limit(4096);
    for direction in [Direction::Forward, Direction::Weight] {
        let tuned = || check(&case, ConvCheck::new(direction, Dtype::F32), policy).unwrap();
        let first = tuned();
        assert!(first.variant() != Variant::Scalar && first.workspace() <= 4096, "{first}");
        assert_eq!(tuned(), first);
    }
}

#[test]
fn a_split_weight_gradient_gives_the_same_bits_on_every_run() -> Result<()> {
    let image = |seed| {
        Poisoned::input(
            client(),
            &uniform(&[4, 8, 40, 40], seed),
            Dtype::F32,
            Placement::CHANNELS_LAST,
        )
    };
    let (x, dy, conv) = (image(1).tensor, image(2).tensor, Conv2d::new().padding(1));
    assert!(conv.plan_backward_weight(client(), &x, &dy, [3, 3])?.launches().len() > 1);
    let gradient =
        || tensor::download::<f32>(client(), &conv.backward_weight(client(), &x, &dy, [3, 3])?);
    let first = gradient()?;
    for _ in 0..3 {
        assert_eq!(gradient()?, first);
    }
    Ok(())
}
