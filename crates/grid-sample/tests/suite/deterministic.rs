//! The input gradient in fixed point, and each way of fitting its sums into workspace.

use grid_sample::{Error, GridSample2d, Plan, Policy};
use testkit::{
    Dtype, Placement, Values, blank, client, compare, eighths,
    ndarray::{Axis, s},
    reference::{Between, Outside, Sampler},
    uniform,
};

use super::case::{Case, binary_fractions, largest};

/// Two images of three channels of this size, with 32 × 32 points each within `reach` of the middle.
fn case(size: usize, reach: f64) -> Case {
    let (input, grid) =
        (eighths(&[2, 3, size, size], 0), binary_fractions(&[2, 32, 32, 2], reach, 1));
    Case {
        grad_output: uniform(&[2, 3, 32, 32], 2),
        policy: Policy::new().deterministic(true),
        ..Case::new(Sampler::new(Between::Linear, Outside::Zeros), input, grid, &[32, 32])
    }
}

fn grad_input(case: &Case) -> Values {
    case.run().unwrap().grad_input.read().unwrap()
}

fn count(plan: &Plan, job: &str) -> usize {
    plan.launches().iter().filter(|launch| launch.job().contains(job)).count()
}

#[test]
fn the_order_of_the_points_changes_no_bit() {
    let mut case = case(8, 0.1);
    case.check().unwrap();
    let forwards = grad_input(&case);
    case.points.invert_axis(Axis(1));
    case.points = case.points.as_standard_layout().into_owned();
    case.grad_output.invert_axis(Axis(2));
    assert_eq!(grad_input(&case), forwards);
}

#[test]
fn each_channel_is_as_accurate_at_any_magnitude() {
    let mut case = case(8, 1.1);
    let magnitudes = [[1e-30, 1.0, 1e30], [1e36, 1e-33, 0.0]];
    case.grad_output.indexed_iter_mut().for_each(|(at, value)| *value *= magnitudes[at[0]][at[1]]);
    let (found, [_, expected, _]) = (grad_input(&case), case.expected());
    for (image, channel) in testkit::ndarray::indices((2, 3)) {
        let [expected, found] = [&expected, &found]
            .map(|all| all.slice(s![image, channel, .., ..]).into_owned().into_dyn());
        compare(&expected, &found, Dtype::F32, 2e-7 * largest(&expected)).unwrap();
    }
}

#[test]
fn nan_and_infinity_reach_their_own_pixels_and_no_others() {
    let (infinity, nearest) = (f64::INFINITY, Sampler::new(Between::Nearest, Outside::Zeros));
    let pairs =
        [[infinity, -1.0], [-3.0, -infinity], [infinity, -infinity], [1.0, f64::NAN], [0.5, -2.0]];
    let xs: Vec<f64> = [-0.8, -0.4, 0.0, 0.4, 0.8].into_iter().flat_map(|x| [x; 2]).collect();
    let expected = Values::from_shape_fn(vec![1, 1, 1, 5], |at| pairs[at[3]].iter().sum());
    for deterministic in [false, true] {
        let case = Case {
            grad_output: Values::from_shape_vec(vec![1, 1, 1, 10], pairs.concat()).unwrap(),
            policy: Policy::new().deterministic(deterministic),
            ..Case::row(nearest, &[0.0; 5], &xs)
        };
        compare(&expected, &grad_input(&case), Dtype::F32, 0.0).unwrap();
    }
}

#[test]
fn a_negative_weight_turns_an_infinity_around() {
    let sampler = Sampler::new(Between::Cubic, Outside::Zeros);
    let mut case = Case { sampler, ..case(8, 1.1) };
    case.points.slice_mut(s![0, 0, 0, ..]).fill(0.0);
    case.grad_output[[0, 1, 0, 0]] = f64::INFINITY;
    let [_, expected, _] = case.expected();
    assert_eq!(expected.iter().filter(|&&sum| sum == f64::NEG_INFINITY).count(), 8);
    compare(&expected, &grad_input(&case), Dtype::F32, 1e-5).unwrap();
}

#[test]
fn sparse_points_visit_only_the_sums_that_they_touch() {
    for placement in [Placement::STRIDED, Placement::CHANNELS_LAST] {
        let plan = Case { placements: [placement; 4], ..case(128, 1.1) }.check().unwrap();
        assert_eq!(count(&plan, "touched"), 2);
    }
}

#[test]
fn a_small_workspace_gives_the_same_bits_in_slabs() {
    const CHANNEL_BYTES: usize = 8 * 8 * 8 + 4;
    let whole = case(8, 1.1);
    let limited = |bytes| Case { policy: whole.policy.workspace_limit(bytes), ..whole.clone() };
    for (channels, scatters) in [(6, 1), (5, 2), (2, 4), (1, 6)] {
        let case = limited(channels * CHANNEL_BYTES);
        let plan = case.check().unwrap();
        assert_eq!(count(&plan, "scatter"), scatters);
        assert!(plan.workspace() <= channels * CHANNEL_BYTES);
        assert_eq!(grad_input(&case), grad_input(&whole));
    }
    let failure = limited(CHANNEL_BYTES - 1).run().err().unwrap();
    let error = failure.downcast_ref::<Error>();
    assert!(
        matches!(error, Some(Error::WorkspaceLimit { needed: CHANNEL_BYTES, .. })),
        "{failure}"
    );
}

#[test]
fn a_workspace_that_would_take_too_many_slabs_is_refused() {
    const CHANNEL_BYTES: usize = 8 + 4;
    let plan = |images| {
        let [grad_output, grid] =
            [[images, 1, 1, 1], [images, 1, 1, 2]].map(|shape| blank(&shape, Dtype::F32));
        GridSample2d::new()
            .policy(Policy::new().deterministic(true).workspace_limit(CHANNEL_BYTES))
            .plan_backward_input(client(), &grad_output, &grid, [1, 1])
    };
    assert_eq!(count(&plan(4096).unwrap(), "scatter"), 4096);
    let error = plan(4097).unwrap_err();
    assert!(matches!(error, Error::WorkspaceLimit { .. }), "{error}");
}
