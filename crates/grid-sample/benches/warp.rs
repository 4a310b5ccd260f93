//! Sampling a feature map at scattered points in each mode, and its two kinds of backward pass.
#![allow(missing_docs, reason = "criterion's macros write public functions")]

use criterion::{Criterion, criterion_group, criterion_main};
use grid_sample::{AffineSample2d, GridSample2d, Policy, SampleMode};
use testkit::{Dtype, Placement, Poisoned, bench, client, uniform};

fn warp(criterion: &mut Criterion) {
    let [grid, grad_grid, theta] =
        [&[2, 128, 128, 2][..], &[2, 128, 128, 2], &[2, 2, 3]].map(|shape| {
            Poisoned::input(client(), &uniform(shape, 0), Dtype::F32, Placement::CHANNELS_FIRST)
                .tensor
        });
    for (layout, placement) in bench::LAYOUTS {
        let [input, output, grad_input] =
            [(); 3].map(|()| bench::operand(&[2, 32, 128, 128], placement));
        for mode in [SampleMode::Nearest, SampleMode::Linear, SampleMode::Cubic] {
            let operation = GridSample2d::new().mode(mode);
            bench::measure(criterion, &format!("grid_sample2d/{layout}/{mode:?}"), &output, || {
                operation.forward_into(client(), &input, &grid, &output)
            });
        }
        bench::measure(criterion, &format!("affine_sample2d/{layout}"), &output, || {
            AffineSample2d::new(128).forward_into(client(), &input, &theta, &output)
        });
        for (kind, deterministic) in [("fast", false), ("deterministic", true)] {
            let operation = GridSample2d::new().policy(Policy::new().deterministic(deterministic));
            let name = format!("grid_sample2d_backward/{layout}/{kind}");
            bench::measure(criterion, &name, &grad_input, || {
                operation.backward_into(client(), &output, &input, &grid, &grad_input, &grad_grid)
            });
        }
    }
}

criterion_group!(name = benches; config = bench::criterion(); targets = warp);
criterion_main!(benches);
