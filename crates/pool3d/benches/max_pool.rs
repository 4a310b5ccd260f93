//! A 2×2×2 max pool: forward, forward with indices, and backward.
#![allow(missing_docs, reason = "criterion's macros write public functions")]

use criterion::{Criterion, criterion_group, criterion_main};
use pool3d::{IndexType, MaxPool3d};
use testkit::{bench, client};

fn max_pool(criterion: &mut Criterion) {
    let pool = MaxPool3d::new(2);
    for (layout, placement) in bench::LAYOUTS {
        let [input, grad_input] = [(); 2].map(|()| bench::operand(&[1, 32, 16, 64, 64], placement));
        let (output, indices) =
            pool.forward_with_indices(client(), &input, IndexType::I32).expect("a valid pool");
        let name = |pass| format!("max_pool3d/{layout}/{pass}");
        bench::measure(criterion, &name("forward"), &output, || {
            pool.forward_into(client(), &input, &output)
        });
        bench::measure(criterion, &name("indices"), &output, || {
            pool.forward_with_indices_into(client(), &input, &output, &indices)
        });
        bench::measure(criterion, &name("backward"), &grad_input, || {
            pool.backward_input_into(client(), &output, &indices, &grad_input)
        });
    }
}

criterion_group!(name = benches; config = bench::criterion(); targets = max_pool);
criterion_main!(benches);
