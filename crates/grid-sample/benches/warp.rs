//! Bilinear sampling of a feature map at scattered points, under each padding mode.
#![allow(missing_docs, reason = "criterion's macros write public functions")]

use criterion::{Criterion, criterion_group, criterion_main};
use grid_sample::{GridSample2d, PaddingMode};
use testkit::{Dtype, Placement, Poisoned, bench, client, uniform};

fn warp(criterion: &mut Criterion) {
    let grid = Poisoned::input(
        client(),
        &uniform(&[2, 128, 128, 2], 0),
        Dtype::F32,
        Placement::CHANNELS_FIRST,
    )
    .tensor;
    for (layout, placement) in bench::LAYOUTS {
        let [input, output] = [(); 2].map(|()| bench::operand(&[2, 32, 128, 128], placement));
        for mode in [PaddingMode::Zeros, PaddingMode::Border, PaddingMode::Reflection] {
            let call = || {
                GridSample2d::new().padding_mode(mode).forward_into(
                    client(),
                    &input,
                    &grid,
                    &output,
                )
            };
            bench::measure(criterion, &format!("grid_sample2d/{layout}/{mode:?}"), &output, call);
        }
    }
}

criterion_group!(name = benches; config = bench::criterion(); targets = warp);
criterion_main!(benches);
