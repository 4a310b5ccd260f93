//! Doubling a feature map and shrinking it with antialiasing, forward and backward.
#![allow(missing_docs, reason = "criterion's macros write public functions")]

use criterion::{Criterion, criterion_group, criterion_main};
use grid_sample::{Resize2d, ResizeMode};
use testkit::{bench, client};

fn resize(criterion: &mut Criterion) {
    for (layout, placement) in bench::LAYOUTS {
        let input = bench::operand(&[2, 32, 128, 128], placement);
        for (name, side, mode) in [
            ("nearest", 256, ResizeMode::Nearest),
            ("linear", 256, ResizeMode::Linear),
            ("lanczos", 256, ResizeMode::Lanczos),
            ("antialiased", 40, ResizeMode::Cubic),
        ] {
            let operation = Resize2d::to_size(side).mode(mode).antialias(side < 128);
            let output = bench::operand(&[2, 32, side, side], placement);
            bench::measure(criterion, &format!("resize2d/{layout}/{name}"), &output, || {
                operation.forward_into(client(), &input, &output)
            });
            bench::measure(
                criterion,
                &format!("resize2d_backward/{layout}/{name}"),
                &input,
                || operation.backward_input_into(client(), &output, &input),
            );
        }
    }
}

criterion_group!(name = benches; config = bench::criterion(); targets = resize);
criterion_main!(benches);
