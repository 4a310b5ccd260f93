//! What lies between the convolutions, which on the processor is ours too: products, norms, reductions and views.

use burn::{
    nn::{BatchNormConfig, GroupNormConfig, LayerNormConfig},
    tensor::{DType, Device, Tensor, activation, module, ops::ConvOptions, s},
};
use conv_core::half::bf16;
use testkit::{Dtype, Values, compare, eighths, uniform};

use crate::{Counted, constant, is_on_processor, on_processor, turn, values, with_burn_s_kernels};

fn leaf<const R: usize>(shape: [usize; R], device: &Device) -> Tensor<R> {
    let seed = shape.iter().sum::<usize>() as u64;
    constant(&uniform(&shape, seed), &device.clone().autodiff()).require_grad()
}

/// An output, and the gradients of these operands.
fn both_passes<const R: usize, const S: usize>(
    output: Tensor<R>,
    operands: &[&Tensor<S>],
) -> Vec<Values> {
    let weights = constant(&uniform(&output.dims(), 9), &output.device());
    let gradients = (output.clone() * weights).backward();
    let of_operand = |operand: &&Tensor<S>| values(&operand.grad(&gradients).unwrap());
    operands.iter().map(of_operand).chain([values(&output)]).collect()
}

/// Applies each function to a channels-first image and to a convolution's channels-last output.
fn on_both_layouts(what: &str, shape: [usize; 4], functions: &[fn(Tensor<4>) -> Tensor<4>]) {
    let _turn = turn();
    with_burn_s_kernels(what, || {
        for (index, function) in functions.iter().enumerate() {
            let counted = Counted::compared_to_flex(2e-5, |device| {
                let (input, weight) =
                    (leaf(shape, device), leaf([shape[1], shape[1], 1, 1], device));
                let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
                let plain = both_passes(function(input.clone()), &[&input]);
                let convolved = module::conv2d(input.clone(), weight, None, options);
                [plain, both_passes(function(convolved), &[&input])].concat()
            });
            counted
                .unwrap_or_else(|failure| panic!("function {index}: {failure}"))
                .took(&["conv2d"]);
        }
    });
}

#[test]
fn matmuls_and_their_gradients() {
    let _turn = turn();
    with_burn_s_kernels("matmuls", || {
        for [left, right] in
            [[[2, 5, 7], [1, 7, 19]], [[3, 5, 7], [3, 7, 4]], [[1, 1, 33], [2, 33, 1]]]
        {
            let counted = Counted::matching_flex(|device| {
                let (left, right) = (leaf(left, device), leaf(right, device));
                both_passes(left.clone().matmul(right.clone()), &[&left, &right])
            });
            assert_eq!(counted.taken("matmul"), if is_on_processor() { 3 } else { 0 });
        }
    });
}

#[test]
fn a_linear_layer_has_an_epilogue_on_the_processor() {
    let _turn = turn();
    with_burn_s_kernels("a linear layer", || {
        let counted = Counted::matching_flex(|device| {
            let make = |shape: &[usize]| uniform(shape, 0);
            let (input, weight) =
                (constant::<4>(&make(&[2, 3, 5, 6]), device), constant(&make(&[6, 6]), device));
            let sums = module::linear(input.clone(), weight, Some(constant(&make(&[6]), device)));
            vec![values(&activation::gelu(sums + input))]
        });
        assert_eq!(counted.fused(), if is_on_processor() { 3 } else { 0 });
    });
}

#[test]
fn norms_in_training() {
    on_both_layouts(
        "norms",
        [2, 18, 5, 7],
        &[
            |x| BatchNormConfig::new(18).init(&x.device()).forward(x),
            |x| GroupNormConfig::new(3, 18).init(&x.device()).forward(x),
            |x| LayerNormConfig::new(18).init(&x.device()).forward(x.permute([0, 2, 3, 1])),
        ],
    );
}

#[test]
fn reductions_over_short_and_long_axes() {
    on_both_layouts(
        "reductions",
        [2, 3, 17, 300],
        &[
            |x| x.mean_dim(2).mean_dim(3),
            |x| x.sum_dim(0) + 1.0,
            |x| x.square().mean().reshape([1; 4]),
            |x| activation::softmax(x, 1),
        ],
    );
}

#[test]
fn views_of_views() {
    on_both_layouts(
        "views",
        [2, 12, 4, 6],
        &[
            // A pixel shuffle, a channel shuffle, and a reshape that cuts across the axes.
            |x| {
                x.reshape([2, 3, 2, 2, 4, 6]).permute([0, 1, 4, 2, 5, 3]).reshape([2, 3, 8, 12])
                    * 2.0
            },
            |x| x.reshape([2, 3, 4, 4, 6]).swap_dims(1, 2).reshape([2, 12, 4, 6]).exp(),
            |x| x.swap_dims(1, 3).reshape([4, 9, 16, 1]).swap_dims(0, 2) + 1.0,
            |x| x.slice(s![1.., 1..;3, .., 2..5]).abs(),
            |x| Tensor::cat(vec![x.clone().tanh(), x.narrow(1, 2, 3).flip([3])], 1),
        ],
    );
}

#[test]
fn halves_and_masks_match_flex() {
    let _turn = turn();
    let program = |device: &Device| {
        let x = constant::<3>(&uniform(&[3, 5, 40], 0), device);
        let mask = x.clone().greater_elem(0.0).bool_and(x.clone().lower_elem(0.5).bool_not());
        let rounded = x.clone().cast(DType::F16).cast(DType::F32) - x.clone();
        vec![
            values(&x.mask_fill(mask.clone(), 2.0)),
            values(&mask.float()),
            values(&(rounded * 100.0)),
        ]
    };
    on_processor("casts and masks", || drop(Counted::compared_to_flex(1e-6, program).unwrap()));
}

#[test]
fn a_layer_in_bf16_is_within_its_roundings_of_f32() {
    let _turn = turn();
    let layer = |dtype: DType| {
        let drawn = |shape: &[usize]| {
            constant::<4>(&(eighths(shape, 0) / 4.0), &Device::default()).cast(dtype)
        };
        let (input, options) = (drawn(&[1, 8, 5, 20]), ConvOptions::new([1; 2], [1; 2], [1; 2], 1));
        let sums = module::conv2d(input.clone(), drawn(&[8, 8, 3, 3]), None, options);
        values(&(sums.tanh() * input).mean_dim(2).cast(DType::F32))
    };
    on_processor("bf16", || {
        compare(
            &layer(DType::F32),
            &layer(DType::BF16),
            Dtype::Bf16,
            0.5 * f64::from(bf16::EPSILON),
        )
        .unwrap();
    });
}

#[test]
fn a_loop_that_never_waits_is_taken_over_to_its_end() {
    let _turn = turn();
    let counted = Counted::compared_to_flex(1e-4, |device| {
        let weight = constant::<4>(&(uniform(&[2, 2, 1, 1], 0) / 4.0), device);
        let step = |state: Tensor<4>, _| {
            let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
            (module::conv2d(state.clone(), weight.clone(), None, options) + state * 0.5 + 0.25)
                .sin()
        };
        vec![values(&(0..1500).fold(constant(&uniform(&[1, 2, 3, 3], 0), device), step))]
    });
    assert_eq!(counted.unwrap().took(&[]).taken("conv2d"), 1500);
}
