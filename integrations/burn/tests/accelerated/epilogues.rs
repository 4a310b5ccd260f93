//! What is fused into a convolution, and what must not be.

use burn::tensor::{Device, Tensor, activation, module, ops::ConvOptions};

use crate::{Counted, drawn, turn, values};

/// Runs `after` on a convolution's output, with a bias and a residual that already exist.
fn following(after: impl Fn(Tensor<4>, Tensor<1>, Tensor<4>) -> Vec<Tensor<4>>) -> usize {
    let counted = Counted::matching_flex(|device: &Device| {
        let (input, weight) = (drawn([2, 3, 5, 6], device), drawn([4, 3, 3, 3], device));
        let (bias, residual) = (drawn([4], device), drawn([2, 4, 5, 6], device));
        // A lone elementwise step, which no fuser of Burn's wants, must not hide the convolution.
        let output = module::conv2d(
            input * 4.0,
            weight.clone(),
            None,
            ConvOptions::new([1; 2], [1; 2], [1; 2], 1),
        );
        after(output, bias, residual).iter().map(values).collect()
    });
    counted.took(&["conv2d"]).fused()
}

#[test]
fn each_activation_is_fused_after_a_residual() {
    let _turn = turn();
    let activations: [fn(Tensor<4>) -> Tensor<4>; 10] = [
        activation::relu,
        |x| activation::leaky_relu(x, 0.2),
        |x| x.clamp(-0.5, 0.25),
        activation::tanh,
        activation::sigmoid,
        activation::silu,
        activation::gelu,
        activation::hard_swish,
        |x| activation::elu(x, 0.7),
        |x| x.clone() * (x + 3.0).clamp(0.0, 6.0) / 6.0,
    ];
    for (index, activate) in activations.into_iter().enumerate() {
        assert_eq!(
            following(|sums, _, residual| vec![activate(residual + sums)]),
            2,
            "activation {index}"
        );
    }
}

#[test]
fn a_bias_that_is_added_apart_is_fused_too() {
    let _turn = turn();
    let fused = following(|sums, bias, residual| {
        vec![activation::relu(sums + bias.reshape([1, 4, 1, 1]) + residual)]
    });
    assert_eq!(fused, 3);
}

#[test]
fn a_hard_sigmoid_is_a_scale_and_a_clamp() {
    let _turn = turn();
    assert_eq!(following(|sums, _, _| vec![activation::hard_sigmoid(sums, 0.2, 0.5)]), 2);
}

#[test]
fn a_residual_from_a_later_convolution_is_fused_into_that_one() {
    let _turn = turn();
    let fused = following(|sums, _, other| {
        let (weight, one) = (drawn([4, 4, 1, 1], &other.device()), [1; 2]);
        let shortcut = module::conv2d(other, weight, None, ConvOptions::new(one, [0; 2], one, 1));
        vec![activation::relu(sums + shortcut)]
    });
    assert_eq!(fused, 2);
}

#[test]
fn a_value_that_is_needed_elsewhere_is_written() {
    let _turn = turn();
    assert_eq!(following(|sums, _, _| vec![activation::relu(sums.clone()), sums]), 0);
    let with_the_sum = |sums: Tensor<4>, _, residual| {
        let sum: Tensor<4> = sums + residual;
        vec![activation::gelu(sum.clone()), sum]
    };
    assert_eq!(following(with_the_sum), 1);
    assert_eq!(following(|sums, _, _| vec![sums.clone() + sums]), 0);
}

#[test]
fn steps_that_only_look_like_an_activation_keep_their_own_constants() {
    let _turn = turn();
    let threshold = |sums: Tensor<4>, _, _| {
        let mask = sums.clone().lower_equal_elem(0.5);
        vec![sums.mask_fill(mask, -1.0)]
    };
    assert_eq!(following(threshold), 0);
}
