//! The columns of a 3×3 convolution.
#![allow(missing_docs, reason = "criterion's macros write public functions")]

use criterion::{Criterion, criterion_group, criterion_main};
use im2col::Im2col2d;
use testkit::{bench, client};

fn columns(criterion: &mut Criterion) {
    let im2col = Im2col2d::new(3).padding(1);
    for (layout, placement) in bench::LAYOUTS {
        let input = bench::operand(&[2, 64, 56, 56], placement);
        let matrix = im2col.forward(client(), &input).expect("a valid window");
        bench::measure(criterion, &format!("im2col2d/{layout}"), &matrix, || {
            im2col.forward_into(client(), &input, &matrix)
        });
    }
}

criterion_group!(name = benches; config = bench::criterion(); targets = columns);
criterion_main!(benches);
