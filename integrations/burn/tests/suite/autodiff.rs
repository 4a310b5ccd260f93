//! Which gradients are made, and from what kinds of tensor.

use burn::tensor::{DType, Device, Tensor, activation::relu};
use cubeconv_burn::{conv, grid_sample, max_pool, ops::*};
use testkit::{
    Values, Window, eighths,
    ndarray::s,
    reference::{self, Between, Outside, Sampler},
    uniform,
};

use crate::{Pulled, constant, device, expect, leaf, values};

const WINDOWS: [Window; 2] = [Window::new(3, 1, 1); 2];

fn operands() -> (Values, Values, Values) {
    (eighths(&[2, 4, 6, 8], 1), eighths(&[3, 4, 3, 3], 2), eighths(&[3], 3))
}

fn padded() -> Conv2d {
    Conv2d::new().padding(1)
}

#[test]
fn a_convolution_gives_each_subset_of_its_gradients() {
    let (x, w, b) = operands();
    for subset in 1..8 {
        let tracked = [0, 1, 2].map(|operand| subset >> operand & 1 == 1);
        let input = constant::<4>(&x, &device()).set_require_grad(tracked[0]);
        let weight = constant(&w, &device()).set_require_grad(tracked[1]);
        let bias = constant(&b, &device()).set_require_grad(tracked[2]);
        let output = conv(input.clone(), weight.clone(), Some(bias.clone()), padded());

        let pulled = Pulled::from(output, &reference::conv(&x, &w, Some(&b), &WINDOWS, 1), 0.0);
        let (dx, dw) = reference::conv_backward(&x, &w, &pulled.grad_output, &WINDOWS, 1);
        let found = [
            input.grad(&pulled.gradients).as_ref().map(values),
            weight.grad(&pulled.gradients).as_ref().map(values),
            bias.grad(&pulled.gradients).as_ref().map(values),
        ];
        let expected = [dx, dw, reference::bias_backward(&pulled.grad_output)];
        for operand in 0..3 {
            assert_eq!(found[operand].as_ref(), tracked[operand].then_some(&expected[operand]));
        }
    }
}

#[test]
fn a_sampler_gives_either_gradient_alone() {
    let (x, g) = (eighths(&[2, 3, 5, 6], 1), uniform(&[2, 4, 3, 2], 2));
    let sampler = Sampler::new(Between::Linear, Outside::Zeros);
    for tracked in [0, 1] {
        // The other operand is not even on the autodiff device.
        let operand = |index, values| {
            if index == tracked { leaf::<4>(values) } else { constant(values, &Device::default()) }
        };
        let operands = [operand(0, &x), operand(1, &g)];
        let output = grid_sample(operands[0].clone(), operands[1].clone(), GridSample2d::new());
        let pulled = Pulled::from(output, &sampler.forward(&x, &g), 2e-5);
        pulled.expect(&operands[tracked], &sampler.backward(&pulled.grad_output, &x, &g)[tracked]);
    }
}

#[test]
fn operands_that_checkpointing_dropped_are_computed_again() {
    let (x, w, _) = operands();
    let device = device().gradient_checkpointing();
    let [input, weight] = [&x, &w].map(|values| constant::<4>(values, &device).require_grad());
    let hidden = conv(relu(input.clone()), weight.clone() * 2.0, None, padded());
    let output = max_pool(hidden * 0.5, MaxPool2d::new(2));

    let positive = x.mapv(|value| value.max(0.0));
    let hidden = reference::conv(&positive, &w, None, &WINDOWS, 1);
    let (maxima, winners) = reference::max_pool(&hidden, &[Window::new(2, 2, 0); 2], false);
    let pulled = Pulled::from(output, &maxima, 0.0);
    let dhidden = reference::max_pool_backward(&pulled.grad_output, &winners, &[6, 8]);
    let (dx, dw) = reference::conv_backward(&positive, &w, &dhidden, &WINDOWS, 1);
    pulled.expect(&input, &(dx * x.mapv(|value| f64::from(value > 0.0))));
    pulled.expect(&weight, &dw);
}

#[test]
fn one_tensor_as_two_operands_gets_both_gradients() {
    let x = eighths(&[2, 2, 3, 3], 1);
    let both = leaf::<4>(&x);
    let output = conv(both.clone(), both.clone(), None, padded());
    let pulled = Pulled::from(output, &reference::conv(&x, &x, None, &WINDOWS, 1), 0.0);
    let (dx, dw) = reference::conv_backward(&x, &x, &pulled.grad_output, &WINDOWS, 1);
    pulled.expect(&both, &(dx + dw));
}

#[test]
fn permuted_sliced_and_expanded_tensors_are_read_through_their_strides() {
    let (stored, w) = (eighths(&[3, 8, 8, 4], 1), eighths(&[1, 4, 3, 3], 2));
    let input = constant::<4>(&stored, &device()).narrow(0, 1, 2).permute([0, 3, 1, 2]);
    let weight = constant::<4>(&w, &device()).expand([3, 4, 3, 3]);

    let x = stored.slice(s![1.., .., .., ..]).permuted_axes([0, 3, 1, 2]).to_owned().into_dyn();
    let w = w.broadcast(&[3, 4, 3, 3][..]).unwrap().to_owned();
    let expected = reference::conv(&x, &w, None, &WINDOWS, 1);
    // The output is channels-last too, and Burn's own kernels must read that.
    expect(&(conv(input, weight, None, padded()) + 1.0), &(expected + 1.0), 0.0);
}

#[test]
fn half_precision_stays_half_precision() {
    let (x, w, _) = operands();
    let [input, weight] =
        [&x, &w].map(|values| constant::<4>(values, &device()).cast(DType::F16).require_grad());
    let output = conv(input, weight.clone(), None, padded());
    let gradient = weight.grad(&output.clone().backward()).unwrap();
    assert_eq!([output.dtype(), gradient.dtype()], [DType::F16; 2]);

    let y = reference::conv(&x, &w, None, &WINDOWS, 1);
    let (_, dw) = reference::conv_backward(&x, &w, &Values::ones(y.shape()), &WINDOWS, 1);
    for (found, expected) in [(output, y), (gradient, dw)] {
        testkit::compare(&expected, &values(&found), testkit::Dtype::F16, 0.0).unwrap();
    }
}

#[test]
fn other_threads_see_what_this_one_has_queued() {
    let (x, w, _) = operands();
    let [input, weight]: [Tensor<4>; 2] =
        [&x, &w].map(|values| constant(values, &Device::default()) * 2.0);
    let expected = reference::conv(&x, &w, None, &WINDOWS, 1) * 4.0;
    let workers = [(); 3].map(|()| {
        let (input, weight) = (input.clone(), weight.clone());
        std::thread::spawn(move || conv(input, weight, None, padded()))
    });
    for worker in workers {
        expect(&worker.join().unwrap(), &expected, 0.0);
    }
}
