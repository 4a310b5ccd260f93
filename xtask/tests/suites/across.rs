//! What holds between op crates, which cannot see each other.

use conv_gemm_args::{Conv, tensor};
use conv_transpose::ConvTranspose;
use testkit::{
    Dtype, Poisoned,
    cases::{ConvCase, ConvKind},
    check_random, client, eighths, per_axis, with_rank, with_windows,
};

#[test]
fn a_transposed_convolution_is_the_input_gradient_of_a_convolution() {
    check_random("transposed", 12, ConvCase::strategy(ConvKind::Plain), |case| {
        let operand = |shape: Vec<usize>, placement| {
            Poisoned::input(client(), &eighths(&shape, case.seed), Dtype::F32, placement).tensor
        };
        let (gradient, weight) =
            (operand(case.output_shape(), case.output), operand(case.weight_shape(), case.weight));
        let [backward, forward] = with_rank!(case.size.len(), D in [1, 2, 3] => {
            let size = per_axis(&case.size, |&size| size);
            let transposed = with_windows!(ConvTranspose::<D>::new(), D, case).output_size(size);
            [
                with_windows!(Conv::<D>::new(), D, case).backward_input(client(), &gradient, &weight, size)?,
                transposed.forward(client(), &gradient, &weight, None)?,
            ]
        });
        assert_eq!(
            tensor::download::<f32>(client(), &backward)?,
            tensor::download::<f32>(client(), &forward)?
        );
        Ok(())
    });
}
