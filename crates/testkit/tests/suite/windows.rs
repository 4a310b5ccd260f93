//! The references of pools and columns against adjoint identities, finite differences and PyTorch.

use testkit::{
    Values,
    cases::{ImageCase, Layouts},
    check_random, eighths,
    reference::{self, Divisor, Pooling},
    uniform,
};

use crate::{answers, dot};

/// Checks `backward(x, gradient)` against the slope of `forward` in a random direction.
fn check_gradient(
    case: &ImageCase,
    forward: impl Fn(&Values) -> Values,
    backward: impl Fn(&Values, &Values) -> Values,
) {
    let (x, direction) = (uniform(&case.shape, case.seed), uniform(&case.shape, !case.seed));
    let (y, step) = (forward(&x), 1e-9);
    let gradient = eighths(y.shape(), 2);
    // A window of padding stays at -∞, and its difference is NaN.
    let slopes = ((forward(&(&x + &direction * step)) - y) / step)
        .mapv(|slope| if slope.is_nan() { 0.0 } else { slope });
    assert!((dot(&slopes, &gradient) - dot(&backward(&x, &gradient), &direction)).abs() < 1e-4);
}

#[test]
fn the_pools_gradients_match_finite_differences() {
    check_random("differences", 60, ImageCase::strategy(Layouts::Any), |case| {
        let size = &case.shape[2..];
        let counts: Vec<_> = case.windows.iter().map(|window| window.kernel).collect();
        for pool in [Pooling::sliding(size, &case.windows, true), Pooling::adaptive(size, &counts)]
        {
            check_gradient(
                case,
                |x| pool.max(x).0,
                |x, gradient| reference::max_pool_backward(gradient, &pool.max(x).1, size),
            );
            check_gradient(
                case,
                |x| pool.average(x, Divisor::WithPadding),
                |_, gradient| pool.average_backward(gradient, Divisor::WithPadding),
            );
            check_gradient(case, |x| pool.norm(x, 2.5), |x, dy| pool.norm_backward(dy, x, 2.5));
        }
        Ok(())
    });
}

#[test]
fn summing_columns_is_the_adjoint_of_making_them() {
    check_random("adjoint columns", 100, ImageCase::strategy(Layouts::Any), |case| {
        let (x, windows) = (eighths(&case.shape, case.seed), &case.windows);
        let (matrix, columns) = (reference::im2col(&x, windows), reference::unfold(&x, windows));
        let [rows, taps] = [&matrix, &columns].map(|like| eighths(like.shape(), 2));
        assert_eq!(dot(&matrix, &rows), dot(&x, &reference::col2im(&rows, windows, &case.shape)));
        assert_eq!(dot(&columns, &taps), dot(&x, &reference::fold(&taps, windows, &case.shape)));
        Ok(())
    });
}

#[test]
fn all_agree_with_pytorch() {
    for case in answers::cases(include_str!("../answers/windows.json"), 10) {
        let (x, gradient) = (case.tensor("input"), case.tensor("grad_output"));
        let size = &x.shape()[2..];
        let pool = || match case.op.starts_with("adaptive") {
            true => Pooling::adaptive(size, &case.option::<Vec<usize>>("output_size")),
            false => Pooling::sliding(size, &case.windows(), case.option("ceil_mode")),
        };
        let (output, grad_input) = match &case.op[..] {
            "max_pool" | "adaptive_max_pool" => {
                let (output, indices) = pool().max(&x);
                case.expect("indices", &indices);
                (output, reference::max_pool_backward(&gradient, &indices, size))
            }
            "avg_pool" | "adaptive_avg_pool" => {
                let divisor =
                    match (case.option("divisor_override"), case.option("count_include_pad")) {
                        (Some(divisor), _) => Divisor::Fixed(divisor),
                        (None, true) => Divisor::WithPadding,
                        (None, false) => Divisor::Inside,
                    };
                (pool().average(&x, divisor), pool().average_backward(&gradient, divisor))
            }
            "lp_pool" => {
                let p = case.option("p");
                (pool().norm(&x, p), pool().norm_backward(&gradient, &x, p))
            }
            "max_unpool" => {
                let indices = case.tensor("indices");
                let output = reference::max_unpool(&x, &indices, &gradient.shape()[2..]);
                (output, reference::max_unpool_backward(&gradient, &indices))
            }
            "unfold" => {
                let windows = case.windows();
                (reference::unfold(&x, &windows), reference::fold(&gradient, &windows, x.shape()))
            }
            _ => {
                let windows = case.windows();
                (reference::im2col(&x, &windows), reference::col2im(&gradient, &windows, x.shape()))
            }
        };
        case.expect("output", &output);
        case.expect("grad_input", &grad_input);
    }
}
