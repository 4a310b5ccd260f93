//! The references of pools and columns against finite differences, and against PyTorch.

use testkit::{
    Values,
    cases::{ImageCase, Layouts},
    check_random, eighths, reference, uniform,
};

use crate::{answers, dot};

#[test]
fn the_max_pool_gradient_matches_finite_differences() {
    check_random("differences", 200, ImageCase::strategy(Layouts::Any), |case| {
        let (x, direction) = (uniform(&case.shape, case.seed), uniform(&case.shape, !case.seed));
        let pool = |x: &Values| reference::max_pool(x, &case.windows, true);
        let (y, indices) = pool(&x);
        let gradient = eighths(y.shape(), 2);
        let step = 1e-9;
        // A window of padding stays at -∞, and its difference is NaN.
        let slopes = ((pool(&(&x + &direction * step)).0 - y) / step)
            .mapv(|slope| if slope.is_nan() { 0.0 } else { slope });
        let exact =
            dot(&reference::max_pool_backward(&gradient, &indices, &case.shape[2..]), &direction);
        assert!((dot(&slopes, &gradient) - exact).abs() < 1e-4);
        Ok(())
    });
}

#[test]
fn all_agree_with_pytorch() {
    for case in answers::cases(include_str!("../answers/windows.json"), 2) {
        let (input, windows) = (case.tensor("input"), case.windows());
        if case.op == "im2col" {
            case.expect("output", &reference::im2col(&input, &windows));
            continue;
        }
        let (output, indices) = reference::max_pool(&input, &windows, case.option("ceil_mode"));
        case.expect("output", &output);
        case.expect("indices", &indices);
        let (gradient, size) = (case.tensor("grad_output"), &input.shape()[2..]);
        case.expect("grad_input", &reference::max_pool_backward(&gradient, &indices, size));
    }
}
