//! A Vulkan driver that cannot have shared memory is found out, and gets plans without it.

use conv_core::{
    Error, Policy, Strategy, Variant,
    internal::{Device, has_explicit_layouts},
};
use conv_gemm_args::Conv2d;
use testkit::{Dtype, Placement, blank, check_all, client, coverage, is_processor};

use crate::catalogue::{self, Args, Kind, Scene};

#[test]
fn a_spirv_client_s_driver_is_asked_and_no_other() {
    let answer = has_explicit_layouts(client());
    let is_spirv = client().name() == "wgpu<spirv>" && Dtype::U8.is_on(client());
    assert_eq!(answer.is_some(), is_spirv);
    assert_eq!(Device::of(client()).quirks.shared_memory_crashes, answer == Some(false));
}

/// On Mesa 22, a kernel with shared memory would crash this test.
#[test]
fn a_gpu_without_shared_memory_runs_every_operator() {
    let obstacle = is_processor(client()).then(|| "it cannot run a GPU's plans".into());
    coverage::unless(obstacle, "every operator", "no shared memory", Dtype::F32, || {
        Device::of(client()).as_gpu(false).stand_in(|| {
            let (x, weight) =
                (blank(&[8, 64, 16, 16], Dtype::F32), blank(&[64, 64, 3, 3], Dtype::F32));
            let plan = |policy| Conv2d::new().policy(policy).plan(client(), &x, &weight, None);
            assert_eq!(plan(Policy::new()).unwrap().variant(), Variant::Registers);
            let forced = plan(Policy::new().strategy(Strategy::Force(Variant::FmaSmall)));
            assert!(matches!(forced, Err(Error::VariantUnavailable { .. })), "{forced:?}");

            let args = Args::default();
            let entries = catalogue::all().iter().filter(|entry| entry.kind == Kind::Into);
            check_all("no shared memory", entries, |entry| {
                let scene = Scene::new(entry, &args, Placement::CHANNELS_LAST);
                (entry.call)(&args, &scene.operands())?;
                scene.expect_right(&[])
            });
        });
    });
}
