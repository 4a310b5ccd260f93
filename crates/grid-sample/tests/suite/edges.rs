//! Coordinates and values at the edge of what a float holds.

use grid_sample::{
    GridSample2d,
    tensor::{self, TensorHandle},
};
use testkit::{
    Dtype, Values, check_all, client, coverage,
    reference::{Between, Outside, Sampler},
};

use super::case::Case;

const LINEAR: Sampler = Sampler::new(Between::Linear, Outside::Zeros);

/// The output, the input's gradient and the points'.
fn results(case: &Case) -> [Vec<f64>; 3] {
    let outcome = case.run().unwrap();
    [outcome.output, outcome.grad_input, outcome.grad_points]
        .map(|result| result.read().unwrap().into_iter().collect())
}

#[test]
fn non_finite_coordinates_sample_nothing_but_the_border() {
    let xs = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    for sampler in [false, true].into_iter().flat_map(Sampler::all) {
        let mut case = Case::row(sampler, &[10.0, 20.0, 30.0, 40.0], &xs);
        case.grad_output.fill(1.0);
        let edge = f64::from(sampler.outside == Outside::Border);
        let expected =
            [vec![0.0, 40.0 * edge, 10.0 * edge], vec![edge, 0.0, 0.0, edge], vec![0.0; 6]];
        assert_eq!(results(&case), expected, "{sampler:?}");
    }
}

#[test]
fn a_huge_flow_stays_within_the_input() {
    let xs = [1e9, -1e9, 1e30, -1e30, 3e38, -3e38];
    // Which mirror image such a flow meets is beyond f32, but every pixel here is the same.
    check_all("huge flow", Sampler::all(true), |&sampler| {
        let case = Case::row(sampler, &[1.5; 3], &xs);
        case.run()?.output.expect(&case.expected()[0], 1e-6)
    });
}

#[test]
fn a_point_outside_meets_no_nan() {
    let mut case = Case::row(LINEAR, &[f64::NAN; 2], &[-2.0, 2.0, f64::NAN]);
    case.grad_output.fill(f64::NAN);
    assert_eq!(results(&case), [vec![0.0; 3], vec![0.0; 2], vec![0.0; 6]]);
}

#[test]
fn coordinates_and_sums_stay_in_f32_beside_a_16_bit_input() {
    coverage::unless(None, "grid_sample", "wide f32 grid", Dtype::F16, || {
        let (stripes, xs) = ([0.0, 1.0].repeat(512), [0.5 + 1.0 / 2048.0; 8192]);
        let mut case = Case { dtype: Dtype::F16, ..Case::row(LINEAR, &stripes, &xs) };
        case.grad_output.fill(1.0);
        let [output, grad_input, _] = results(&case);
        assert_eq!(output, [0.25; 8192]);
        assert_eq!(grad_input[767..769], [2048.0, 6144.0]);
    });
}

#[test]
fn an_empty_batch_launches_nothing() {
    for points in [vec![0, 1, 4, 2], vec![0, 2, 3]] {
        let case =
            Case::new(LINEAR, Values::zeros(vec![0, 2, 3, 3]), Values::zeros(points), &[1, 4]);
        assert_eq!(case.check().unwrap().launches(), []);
    }
}

#[test]
fn an_axis_beyond_32_bits_is_addressed_in_64() {
    coverage::unless(
        coverage::lacks_wide_addresses(),
        "grid_sample",
        "wide addresses",
        Dtype::F32,
        || {
            // Two rows, each one value repeated.
            let rows = tensor::upload(client(), [2], &[1.0f32, 3.0]).unwrap();
            let input =
                TensorHandle::new(rows.handle, [1, 1, 2, 1usize << 33], [0, 0, 1, 0], rows.dtype);
            let grid = tensor::upload(client(), [1, 1, 2, 2], &[0.75f32, 0.0, 1.5, 0.0]).unwrap();
            let output = GridSample2d::new().forward(client(), &input, &grid).unwrap();
            let grad_grid =
                GridSample2d::new().backward_grid(client(), &output, &input, &grid).unwrap();
            assert_eq!(tensor::download::<f32>(client(), &output).unwrap(), [2.0, 0.0]);
            assert_eq!(
                tensor::download::<f32>(client(), &grad_grid).unwrap(),
                [0.0, 4.0, 0.0, 0.0]
            );
        },
    );
}
