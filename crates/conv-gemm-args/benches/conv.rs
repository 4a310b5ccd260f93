//! A residual block's 3×3 convolution in each direction, by the heuristic's kernel and by the baseline.
#![allow(missing_docs, reason = "criterion's macros write public functions")]

use conv_gemm_args::{Conv2d, Policy, Strategy, Variant};
use criterion::{Criterion, criterion_group, criterion_main};
use testkit::{bench, client};

fn conv(criterion: &mut Criterion) {
    for (layout, placement) in bench::LAYOUTS {
        let [input, weight, output] = [[2, 64, 28, 28], [64, 64, 3, 3], [2, 64, 28, 28]]
            .map(|shape| bench::operand(&shape, placement));
        for (kernel, strategy) in
            [("default", Strategy::Heuristic), ("scalar", Strategy::Force(Variant::Scalar))]
        {
            let conv = Conv2d::new().padding(1).policy(Policy::new().strategy(strategy));
            let call = || conv.forward_into(client(), &input, &weight, None, &output);
            bench::measure(criterion, &format!("conv2d/{layout}/{kernel}"), &output, call);
            let call = || conv.backward_input_into(client(), &output, &weight, &input);
            bench::measure(
                criterion,
                &format!("conv2d_grad_input/{layout}/{kernel}"),
                &input,
                call,
            );
            let call = || conv.backward_weight_into(client(), &input, &output, &weight);
            bench::measure(
                criterion,
                &format!("conv2d_grad_weight/{layout}/{kernel}"),
                &weight,
                call,
            );
        }
    }
}

criterion_group!(name = benches; config = bench::criterion(); targets = conv);
criterion_main!(benches);
