//! Under a deterministic policy, the processor's results have the same bits on any number of cores.

use std::sync::Arc;

use conv_core::{
    Policy, Result, Strategy, Variant,
    internal::Device,
    tensor::{self, TensorHandle},
};
use conv_gemm_args::Conv2d;
use grid_sample::{AffineGrid2d, AffineSample2d};
use pool3d::{AdaptiveAvgPool2d, LpPool2d};
use testkit::{Dtype, Placement, Poisoned, client, coverage, is_processor, uniform};

const FIRST: Placement = Placement::CHANNELS_FIRST;
const LAST: Placement = Placement::CHANNELS_LAST;

fn deterministic() -> Policy {
    Policy::new().deterministic(true)
}

/// Values whose sums round.
fn drawn(shape: &[usize], seed: u64, placement: Placement) -> TensorHandle {
    Poisoned::input(client(), &uniform(shape, seed), Dtype::F32, placement).tensor
}

fn with_cores(cores: u32) -> &'static Device {
    let mut properties = client().properties().clone();
    let hardware = &mut properties.hardware;
    (hardware.num_cpu_cores, hardware.max_units_per_cube) = (Some(cores), cores);
    hardware.max_cube_dim = (cores, cores, cores);
    Device::new(Arc::new(properties))
}

fn on_the_processor(name: &str, test: impl FnOnce()) {
    let obstacle = (!is_processor(client())).then(|| "the device has no cores".into());
    coverage::unless(obstacle, "any cores", name, Dtype::F32, test);
}

#[track_caller]
fn same_bits(name: &str, call: impl Fn() -> Result<TensorHandle>) {
    on_the_processor(name, || {
        let bits = |cores| {
            let values =
                tensor::download::<f32>(client(), &with_cores(cores).stand_in(&call).unwrap());
            Vec::from_iter(values.unwrap().into_iter().map(f32::to_bits))
        };
        assert!(bits(1) == bits(7), "{name} has other bits on 7 cores than on 1");
    });
}

#[test]
fn convolutions_and_their_gradients() {
    let conv = |strategy| Conv2d::new().padding(1).policy(deterministic().strategy(strategy));
    let [x, dy] = [1, 2].map(|seed| drawn(&[2, 32, 40, 40], seed, LAST));
    let weight = drawn(&[32, 32, 3, 3], 3, LAST);
    for variant in [Variant::Processor, Variant::Winograd, Variant::Registers] {
        let conv = conv(Strategy::Force(variant));
        same_bits(variant.name(), || conv.forward(client(), &x, &weight, None));
        same_bits(variant.name(), || conv.backward_weight(client(), &x, &dy, [3, 3]));
    }
    let conv = conv(Strategy::Heuristic);
    for placement in [FIRST, LAST] {
        let [x, dy] = [1, 2].map(|seed| drawn(&[24, 16, 40, 40], seed, placement));
        same_bits("depthwise", || conv.groups(16).backward_weight(client(), &x, &dy, [3, 3]));
        same_bits("bias", || conv.backward_bias(client(), &dy));
    }
}

#[test]
fn the_heuristic_s_algorithm_and_splits() {
    let conv = Conv2d::new().padding(1).policy(deterministic());
    let placeholder = |shape: [usize; 4]| {
        tensor::placeholder(client(), shape, Dtype::F32.elem(), Default::default()).unwrap()
    };
    on_the_processor("plans", || {
        for (batch, channels, side) in
            [(1, 64, 14), (1, 512, 7), (8, 64, 56), (32, 512, 14), (4, 16, 9)]
        {
            let x = placeholder([batch, channels, side, side]);
            let weight = placeholder([channels, channels, 3, 3]);
            // A Winograd launch names its transforms before its blocks.
            let rounding = |cores| {
                let plans = with_cores(cores).stand_in(|| {
                    [
                        conv.plan(client(), &x, &weight, None),
                        conv.plan_backward_weight(client(), &x, &x, [3, 3]),
                    ]
                });
                let jobs = plans.iter().flat_map(|plan| plan.as_ref().unwrap().launches());
                let sums = jobs.filter(|launch| {
                    launch.job().contains("F(") || launch.job().starts_with("add")
                });
                Vec::from_iter(
                    sums.map(|launch| launch.job().split(" blocks").next().unwrap().to_owned()),
                )
            };
            for cores in [6, 24, 192] {
                assert_eq!(rounding(cores), rounding(1), "{:?} on {cores} cores", x.shape());
            }
        }
    });
}

#[test]
fn global_pools() {
    for (shape, placement) in [([1, 1, 150, 150], FIRST), ([1, 16, 60, 60], LAST)] {
        let x = drawn(&shape, 1, placement);
        same_bits("average", || {
            AdaptiveAvgPool2d::new(1).policy(deterministic()).forward(client(), &x)
        });
        same_bits("norm", || {
            LpPool2d::new(2.0, shape[2]).policy(deterministic()).forward(client(), &x)
        });
    }
}

#[test]
fn the_gradients_of_affine_matrices() {
    let [x, dy] = [1, 2].map(|seed| drawn(&[1, 2, 90, 100], seed, FIRST));
    let (theta, grad_grid) = (drawn(&[1, 2, 3], 3, FIRST), drawn(&[1, 90, 100, 2], 4, FIRST));
    let grid = AffineGrid2d::new([90, 100]).policy(deterministic());
    same_bits("affine grid", || grid.backward_theta(client(), &grad_grid));
    let sample = AffineSample2d::new([90, 100]).policy(deterministic());
    same_bits("affine sample", || sample.backward_theta(client(), &dy, &x, &theta));
}
