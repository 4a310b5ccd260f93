//! Each kind of pool, forward and backward, in both layouts.
#![allow(missing_docs, reason = "criterion's macros write public functions")]

use criterion::{Criterion, criterion_group, criterion_main};
use pool3d::{AdaptiveAvgPool3d, AvgPool3d, IndexType, LpPool3d, MaxPool3d, MaxUnpool3d};
use testkit::{bench, client};

const SHAPE: [usize; 5] = [1, 32, 16, 64, 64];

fn max_pools(criterion: &mut Criterion) {
    let pools = [("2x2x2", MaxPool3d::new(2)), ("3x3x3", MaxPool3d::new(3).stride(1).padding(1))];
    for ((layout, placement), (window, pool)) in
        bench::LAYOUTS.into_iter().flat_map(|layout| pools.map(|pool| (layout, pool)))
    {
        let [input, grad_input] = [(); 2].map(|()| bench::operand(&SHAPE, placement));
        let (output, offsets) =
            pool.forward_with_indices(client(), &input, IndexType::Offset).expect("a valid pool");
        let name = |pass| format!("max_pool3d/{window}/{layout}/{pass}");
        bench::measure(criterion, &name("forward"), &output, || {
            pool.forward_into(client(), &input, &output)
        });
        bench::measure(criterion, &name("indices"), &output, || {
            pool.forward_with_indices_into(client(), &input, &output, &offsets)
        });
        bench::measure(criterion, &name("backward"), &grad_input, || {
            pool.backward_input_into(client(), &output, &offsets, &grad_input)
        });
    }
}

fn other_pools(criterion: &mut Criterion) {
    let (average, global) = (AvgPool3d::new(2), AdaptiveAvgPool3d::new(1));
    let (norm, unpool) = (LpPool3d::new(2.0, 2), MaxUnpool3d::new([16, 64, 64]));
    for (layout, placement) in bench::LAYOUTS {
        let [input, volume] = [(); 2].map(|()| bench::operand(&SHAPE, placement));
        let (pooled, indices) = MaxPool3d::new(2)
            .forward_with_indices(client(), &input, IndexType::I32)
            .expect("a valid pool");
        let means = global.forward(client(), &input).expect("a valid pool");
        let calls: [(_, _, &dyn Fn() -> _); 8] = [
            ("avg_pool3d/forward", &pooled, &|| average.forward_into(client(), &input, &pooled)),
            ("avg_pool3d/backward", &volume, &|| {
                average.backward_input_into(client(), &pooled, &volume)
            }),
            ("global_avg/forward", &means, &|| global.forward_into(client(), &input, &means)),
            ("global_avg/backward", &volume, &|| {
                global.backward_input_into(client(), &means, &volume)
            }),
            ("lp_pool3d/forward", &pooled, &|| norm.forward_into(client(), &input, &pooled)),
            ("lp_pool3d/backward", &volume, &|| {
                norm.backward_input_into(client(), &pooled, &input, &volume)
            }),
            ("max_unpool3d/forward", &volume, &|| {
                unpool.forward_into(client(), &pooled, &indices, &volume)
            }),
            ("max_unpool3d/backward", &pooled, &|| {
                unpool.backward_input_into(client(), &volume, &indices, &pooled)
            }),
        ];
        for (name, result, call) in calls {
            bench::measure(criterion, &format!("{name}/{layout}"), result, call);
        }
    }
}

criterion_group!(name = benches; config = bench::criterion(); targets = max_pools, other_pools);
criterion_main!(benches);
