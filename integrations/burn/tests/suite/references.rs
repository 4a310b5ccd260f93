//! Every function's values and gradients against testkit's.

use burn::tensor::{Int, Tensor};
use cubeconv_burn::{ops::*, *};
use testkit::{
    Values, Window, eighths,
    reference::{self, Between, Divisor, Outside, Pooling, Sampler},
    uniform,
};

use crate::{Pulled, leaf, values};

const WINDOWS: [Window; 3] = [Window::new(3, 2, 1); 3];
/// For results whose terms f32 has to round.
const ROUNDED: f64 = 2e-5;

fn positions<const R: usize>(indices: &Tensor<R, Int>) -> Values {
    Values::from_shape_vec(&indices.dims()[..], indices.try_to_vec_as().unwrap()).unwrap()
}

#[test]
fn convolution() {
    let (x, w, b) = (eighths(&[2, 4, 5, 6, 7], 1), eighths(&[6, 2, 3, 3, 3], 2), eighths(&[6], 3));
    let (input, weight, bias) = (leaf::<5>(&x), leaf(&w), leaf(&b));
    let operation = Conv3d::new().stride(2).padding(1).groups(2);
    let output = conv(input.clone(), weight.clone(), Some(bias.clone()), operation);

    let pulled = Pulled::from(output, &reference::conv(&x, &w, Some(&b), &WINDOWS, 2), 0.0);
    let (dx, dw) = reference::conv_backward(&x, &w, &pulled.grad_output, &WINDOWS, 2);
    pulled.expect(&input, &dx);
    pulled.expect(&weight, &dw);
    pulled.expect(&bias, &reference::bias_backward(&pulled.grad_output));
}

#[test]
fn transposed_convolution() {
    let (x, w, b) = (eighths(&[2, 4, 3, 4, 5], 1), eighths(&[4, 3, 3, 3, 3], 2), eighths(&[6], 3));
    let (input, weight, bias) = (leaf::<5>(&x), leaf(&w), leaf(&b));
    let operation = ConvTranspose3d::new().stride(2).padding(1).output_padding([1, 0, 1]).groups(2);
    let output = conv_transpose(input.clone(), weight.clone(), Some(bias.clone()), operation);

    let expected = reference::conv_transpose(&x, &w, Some(&b), &WINDOWS, &[1, 0, 1], 2);
    let pulled = Pulled::from(output, &expected, 0.0);
    let (dx, dw) = reference::conv_transpose_backward(&x, &w, &pulled.grad_output, &WINDOWS, 2);
    pulled.expect(&input, &dx);
    pulled.expect(&weight, &dw);
    pulled.expect(&bias, &reference::bias_backward(&pulled.grad_output));
}

#[test]
fn max_pools() {
    let (size, x) = ([5, 6, 7], eighths(&[2, 3, 5, 6, 7], 1));
    let (sliding, adaptive) =
        (MaxPool3d::new(3).stride(2).padding(1), AdaptiveMaxPool3d::new([2, 4, 3]));
    let input = leaf::<5>(&x);
    for (pooling, plain, (indexed, indices)) in [
        (
            Pooling::sliding(&size, &WINDOWS, false),
            max_pool(input.clone(), sliding),
            max_pool_with_indices(input.clone(), sliding),
        ),
        (
            Pooling::adaptive(&size, &[2, 4, 3]),
            adaptive_max_pool(input.clone(), adaptive),
            adaptive_max_pool_with_indices(input.clone(), adaptive),
        ),
    ] {
        let (maxima, winners) = pooling.max(&x);
        assert_eq!(positions(&indices), winners);
        for output in [plain, indexed] {
            let pulled = Pulled::from(output, &maxima, 0.0);
            pulled.expect(
                &input,
                &reference::max_pool_backward(&pulled.grad_output, &winners, &size),
            );
        }
    }
}

#[test]
fn a_max_pool_with_more_taps_than_a_byte_counts() {
    let x = uniform(&[1, 2, 600], 1).mapv(|value| f64::from(value as f32));
    let input = leaf::<3>(&x);
    let (maxima, winners) = Pooling::sliding(&[600], &[Window::new(300, 300, 0)], false).max(&x);
    let pulled = Pulled::from(max_pool(input.clone(), MaxPool1d::new(300)), &maxima, 0.0);
    pulled.expect(&input, &reference::max_pool_backward(&pulled.grad_output, &winners, &[600]));
}

#[test]
fn average_pools() {
    let (size, x) = ([5, 6, 7], eighths(&[2, 3, 5, 6, 7], 1));
    let (input, sliding) =
        (leaf::<5>(&x), AvgPool3d::new(3).stride(2).padding(1).count_include_pad(false));
    for (pooling, output) in [
        (Pooling::sliding(&size, &WINDOWS, false), avg_pool(input.clone(), sliding)),
        (
            Pooling::adaptive(&size, &[2, 4, 3]),
            adaptive_avg_pool(input.clone(), AdaptiveAvgPool3d::new([2, 4, 3])),
        ),
    ] {
        let pulled = Pulled::from(output, &pooling.average(&x, Divisor::Inside), ROUNDED);
        pulled.expect(&input, &pooling.average_backward(&pulled.grad_output, Divisor::Inside));
    }
}

#[test]
fn norm_pool() {
    let x = eighths(&[2, 3, 6, 7], 1);
    let (input, pooling) = (leaf::<4>(&x), Pooling::sliding(&[6, 7], &WINDOWS[1..], false));
    let output = lp_pool(input.clone(), LpPool2d::new(2.0, 3).stride(2).padding(1));
    let pulled = Pulled::from(output, &pooling.norm(&x, 2.0), ROUNDED);
    pulled.expect(&input, &pooling.norm_backward(&pulled.grad_output, &x, 2.0));
}

#[test]
fn unpool() {
    let (maxima, indices) =
        max_pool_with_indices(leaf::<4>(&eighths(&[2, 3, 6, 7], 1)), MaxPool2d::new(2));
    let (x, winners) = (values(&maxima), positions(&indices));
    let input = leaf::<4>(&x);
    let output = max_unpool(input.clone(), indices, MaxUnpool2d::new([6, 7]));
    let pulled = Pulled::from(output, &reference::max_unpool(&x, &winners, &[6, 7]), 0.0);
    pulled.expect(&input, &reference::max_unpool_backward(&pulled.grad_output, &winners));
}

#[test]
fn unfold_and_fold() {
    let x = eighths(&[2, 3, 5, 6, 7], 1);
    let (image, c) = (leaf::<5>(&x), reference::unfold(&x, &WINDOWS));
    let pulled =
        Pulled::from(unfold(image.clone(), Unfold3d::new(3).stride(2).padding(1)), &c, 0.0);
    pulled.expect(&image, &reference::fold(&pulled.grad_output, &WINDOWS, x.shape()));

    let columns = leaf(&c);
    let output: Tensor<5> = fold(columns.clone(), Fold3d::new([5, 6, 7], 3).stride(2).padding(1));
    let pulled = Pulled::from(output, &reference::fold(&c, &WINDOWS, x.shape()), 0.0);
    pulled.expect(&columns, &reference::unfold(&pulled.grad_output, &WINDOWS));
}

#[test]
fn im2col_and_col2im() {
    let (x, windows) = (eighths(&[2, 3, 6, 7], 1), &WINDOWS[1..]);
    let (image, m) = (leaf::<4>(&x), reference::im2col(&x, windows));
    let pulled =
        Pulled::from(im2col(image.clone(), Im2col2d::new(3).stride(2).padding(1)), &m, 0.0);
    pulled.expect(&image, &reference::col2im(&pulled.grad_output, windows, x.shape()));

    let matrix = leaf(&m);
    let output: Tensor<4> = col2im(matrix.clone(), Col2im2d::new([6, 7], 3).stride(2).padding(1));
    let pulled = Pulled::from(output, &reference::col2im(&m, windows, x.shape()), 0.0);
    pulled.expect(&matrix, &reference::im2col(&pulled.grad_output, windows));
}

#[test]
fn sampling_by_a_grid_and_by_a_flow() {
    let (x, p) = (eighths(&[2, 3, 4, 5, 6], 1), uniform(&[2, 3, 4, 5, 3], 2) * 1.2);
    let (input, points) = (leaf::<5>(&x), leaf(&p));
    let by_grid = Sampler::new(Between::Linear, Outside::Zeros);
    for (sampler, output) in [
        (by_grid, grid_sample(input.clone(), points.clone(), GridSample3d::new())),
        (
            Sampler { flow: true, ..by_grid },
            flow_sample(input.clone(), points.clone(), FlowSample3d::new()),
        ),
    ] {
        let pulled = Pulled::from(output, &sampler.forward(&x, &values(&points)), ROUNDED);
        let [dx, dp] = sampler.backward(&pulled.grad_output, &x, &values(&points));
        pulled.expect(&input, &dx);
        pulled.expect(&points, &dp);
    }
}

#[test]
fn affine_grids_and_sampling() {
    let (x, theta) = (eighths(&[2, 3, 5, 6], 1), leaf::<3>(&uniform(&[2, 2, 3], 2)));
    let grid = reference::affine_grid(&values(&theta), &[4, 3], false);
    let output: Tensor<4> = affine_grid(theta.clone(), AffineGrid2d::new([4, 3]));
    let pulled = Pulled::from(output, &grid, ROUNDED);
    pulled.expect(&theta, &reference::affine_grid_backward(&pulled.grad_output, false));

    let (input, sampler) = (leaf::<4>(&x), Sampler::new(Between::Linear, Outside::Zeros));
    let output = affine_sample(input.clone(), theta.clone(), AffineSample2d::new([4, 3]));
    let pulled = Pulled::from(output, &sampler.forward(&x, &grid), ROUNDED);
    let [dx, dgrid] = sampler.backward(&pulled.grad_output, &x, &grid);
    pulled.expect(&input, &dx);
    pulled.expect(&theta, &reference::affine_grid_backward(&dgrid, false));
}
