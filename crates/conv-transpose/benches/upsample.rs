//! A 3D U-Net's upsampling and a GAN's, whose windows overlap.
#![allow(missing_docs, reason = "criterion's macros write public functions")]

use conv_transpose::{ConvTranspose2d, ConvTranspose3d};
use criterion::{Criterion, criterion_group, criterion_main};
use testkit::{bench, client};

fn upsample(criterion: &mut Criterion) {
    for (layout, placement) in bench::LAYOUTS {
        let operand = |shape: &[usize]| bench::operand(shape, placement);
        let (input, weight, output) = (
            operand(&[1, 64, 8, 16, 16]),
            operand(&[64, 32, 2, 2, 2]),
            operand(&[1, 32, 16, 32, 32]),
        );
        let call = || {
            ConvTranspose3d::new().stride(2).forward_into(client(), &input, &weight, None, &output)
        };
        bench::measure(criterion, &format!("conv_transpose3d/{layout}"), &output, call);

        let (input, weight, output) =
            (operand(&[4, 128, 8, 8]), operand(&[128, 64, 4, 4]), operand(&[4, 64, 16, 16]));
        let upsample = ConvTranspose2d::new().stride(2).padding(1);
        let call = || upsample.forward_into(client(), &input, &weight, None, &output);
        bench::measure(criterion, &format!("conv_transpose2d/{layout}"), &output, call);
        let call = || upsample.backward_input_into(client(), &output, &weight, &input);
        bench::measure(criterion, &format!("conv_transpose2d_grad_input/{layout}"), &input, call);
        let call = || upsample.backward_weight_into(client(), &input, &output, &weight);
        bench::measure(criterion, &format!("conv_transpose2d_grad_weight/{layout}"), &weight, call);
    }
}

criterion_group!(name = benches; config = bench::criterion(); targets = upsample);
criterion_main!(benches);
