//! The sampling references against PyTorch, and where it has no such operator, against identities.

use std::fmt::Debug;

use testkit::{
    Dtype, Values, check_all, compare,
    reference::{self, Between, Outside, Sampler},
    uniform,
};

use crate::{answers, dot};

fn named<T: Copy + Debug>(all: [T; 3], name: String) -> T {
    all.into_iter().find(|one| format!("{one:?}").eq_ignore_ascii_case(&name)).unwrap()
}

#[test]
fn all_agree_with_pytorch() {
    for case in answers::cases(include_str!("../answers/sample.json"), 34) {
        let (align_corners, grad_output) =
            (case.option("align_corners"), case.tensor("grad_output"));
        if case.op == "affine_grid" {
            let (theta, size) = (case.tensor("theta"), case.option::<Vec<usize>>("output_size"));
            case.expect("output", &reference::affine_grid(&theta, &size, align_corners));
            case.expect(
                "grad_theta",
                &reference::affine_grid_backward(&grad_output, align_corners),
            );
            continue;
        }
        let between = named(Between::ALL, case.option("mode"));
        let outside = named(Outside::ALL, case.option("padding_mode"));
        let sampler = Sampler { align_corners, ..Sampler::new(between, outside) };
        let (input, grid) = (case.tensor("input"), case.tensor("grid"));
        case.expect("output", &sampler.forward(&input, &grid));
        let [grad_input, grad_grid] = sampler.backward(&grad_output, &input, &grid);
        case.expect("grad_input", &grad_input);
        case.expect("grad_grid", &grad_grid);
    }
}

#[test]
fn gradients_are_the_adjoint_and_the_derivative() {
    let (input, field) = (uniform(&[2, 2, 3, 4, 5], 0), uniform(&[2, 2, 3, 4, 3], 1) * 2.0);
    let (grad_output, step) = (uniform(&[2, 2, 2, 3, 4], 2), uniform(field.shape(), 3) * 1e-6);
    for sampler in Sampler::all(false).chain(Sampler::all(true)) {
        let loss = |field: &Values| dot(&sampler.forward(&input, field), &grad_output);
        let [grad_input, grad_field] = sampler.backward(&grad_output, &input, &field);
        assert!((dot(&grad_input, &input) - loss(&field)).abs() < 1e-12, "{sampler:?}");
        let change = (loss(&(&field + &step)) - loss(&(&field - &step))) / 2.0;
        assert!((dot(&grad_field, &step) - change).abs() < 1e-12, "{sampler:?}");
    }
}

#[test]
fn a_flow_is_a_grid_in_pixels() {
    let (input, flow) = (uniform(&[1, 2, 4, 5], 0), uniform(&[1, 3, 6, 2], 1) * 9.0);
    check_all("flow", Sampler::all(true), |&sampler| {
        let grid = Values::from_shape_fn(flow.shape(), |at| {
            let (pixel, size) = (at[2 - at[3]] as f64 + flow[&at], input.shape()[3 - at[3]] as f64);
            match sampler.align_corners {
                true => 2.0 * pixel / (size - 1.0) - 1.0,
                false => (2.0 * pixel + 1.0) / size - 1.0,
            }
        });
        let by_grid = Sampler { flow: false, ..sampler }.forward(&input, &grid);
        compare(&by_grid, &sampler.forward(&input, &flow), Dtype::I64, 1e-12)
    });
}
