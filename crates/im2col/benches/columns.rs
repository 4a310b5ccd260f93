//! The columns of a 3×3 convolution in both orders, and their sums.
#![allow(missing_docs, reason = "criterion's macros write public functions")]

use criterion::{Criterion, criterion_group, criterion_main};
use im2col::{ColumnOrder, GemmOrder, ToColumns, UnfoldOrder};
use testkit::{bench, client};

fn both_ways<O: ColumnOrder>(criterion: &mut Criterion, [spread, sum]: [&str; 2]) {
    let operation = ToColumns::<O, 2>::new(3).padding(1);
    for (layout, placement) in bench::LAYOUTS {
        let [input, image] = [(); 2].map(|()| bench::operand(&[2, 64, 56, 56], placement));
        let columns = operation.forward(client(), &input).expect("a valid window");
        bench::measure(criterion, &format!("{spread}/{layout}"), &columns, || {
            operation.forward_into(client(), &input, &columns)
        });
        bench::measure(criterion, &format!("{sum}/{layout}"), &image, || {
            operation.backward_input_into(client(), &columns, &image)
        });
    }
}

fn columns(criterion: &mut Criterion) {
    both_ways::<GemmOrder>(criterion, ["im2col2d", "col2im2d"]);
    both_ways::<UnfoldOrder>(criterion, ["unfold2d", "fold2d"]);
}

criterion_group!(name = benches; config = bench::criterion(); targets = columns);
criterion_main!(benches);
