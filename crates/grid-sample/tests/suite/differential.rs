//! Every kernel against the f64 reference, forward and backward.

use grid_sample::{
    AffineGrid2d, AffineSample2d, GridSample2d, Policy, Strategy, VARIANTS, Variant,
    tensor::{self, MemoryOrder, TensorHandle},
};
use proptest::prelude::{Just, Strategy as _, any, prop, prop_oneof};
use testkit::{
    Dtype, Order, Placement, Poisoned, Values,
    cases::Layouts,
    check_all, check_random, client, coverage, eighths,
    reference::{Between, Outside, Sampler},
    uniform,
};

use super::case::{Case, binary_fractions};

/// Any sampler of any source, with or without determinism.
fn cases(layouts: Layouts) -> impl proptest::strategy::Strategy<Value = Case> {
    let shapes =
        (2..=3usize).prop_flat_map(move |rank| (layouts.shape(rank), Layouts::Any.shape(rank)));
    let field = prop_oneof![
        Just(Placement::CHANNELS_FIRST),
        Placement::aligned(Order::LastSecond),
        Placement::readable()
    ];
    let samplers: Vec<_> = [false, true].into_iter().flat_map(Sampler::all).collect();
    let options = (prop::sample::select(samplers), any::<[bool; 4]>());
    let placements = (layouts.input(), field, layouts.output(), Placement::writable());
    (shapes, options, placements, any::<u64>()).prop_map(
        |((input, output), (sampler, [affine, far, narrow, deterministic]), placements, seed)| {
            let (size, reach) = (&output[2..], if far { 4.0 } else { 1.1 });
            let points = match affine && !sampler.flow {
                true => uniform(&[input[0], size.len(), size.len() + 1], !seed),
                false => {
                    binary_fractions(&[&input[..1], size, &[size.len()]].concat(), reach, !seed)
                }
            };
            Case {
                // A 16-bit matrix would put points on ties, which f32 and f64 round apart.
                narrow_points: narrow && !affine,
                policy: Policy::new().deterministic(deterministic),
                placements: placements.into(),
                ..Case::new(sampler, eighths(&input, seed), points, size)
            }
        },
    )
}

/// Why the device cannot run a variant's backward pass at all.
fn obstacle(variant: Variant, dtype: Dtype) -> Option<String> {
    let image = Poisoned::output(client(), &[1, 16, 2, 2], dtype, Placement::CHANNELS_LAST).tensor;
    let grid = testkit::blank(&[1, 2, 2, 2], Dtype::F32);
    let sample = GridSample2d::new().policy(Policy::new().strategy(Strategy::Force(variant)));
    let error = sample.plan_backward(client(), &image, &image, &grid).err()?;
    Some(error.to_string().replace(variant.name(), "forced"))
}

#[test]
fn every_variant_matches_on_drawn_shapes_and_layouts() {
    coverage::each_variant("grid_sample", &VARIANTS[..2], obstacle, |name, variant, dtype| {
        let layouts = match variant {
            Variant::VectorChannels => Layouts::VectorChannels,
            _ => Layouts::Any,
        };
        // One pixel is in no memory order.
        let ordered = cases(layouts).prop_filter("more than one pixel", |case| {
            [&case.input, &case.grad_output]
                .iter()
                .all(|image| image.shape()[2..].iter().any(|&size| size > 1))
        });
        check_random(name, 8, ordered, |case| {
            let policy = case.policy.strategy(Strategy::Force(variant));
            Case { dtype, policy, ..case.clone() }.check().map(drop)
        });
    });
}

#[test]
fn the_heuristic_matches_on_any_layout() {
    check_random("grid_sample default", 12, cases(Layouts::Any), |case| case.check().map(drop));
}

#[test]
fn every_small_axis_matches_on_pixels_edges_and_mirrors() {
    let mut xs: Vec<f64> = (-96..96).map(|step| f64::from(step) / 16.0).collect();
    xs.extend([1e9, -1e9, 1e30, -1e30, 3e38, -3e38, 16_777_217.0, 33_554_434.0]);
    // Position `p` of a flow lands on pixel `p / 4 - 12`.
    let flows: Vec<f64> = (0..112).map(|position| f64::from(position) * -0.75 - 12.0).collect();
    let pixels = [2.0, -1.0, 0.5, 1.5, -2.0];
    let samplers = [false, true].into_iter().flat_map(Sampler::all);
    let cases = samplers.flat_map(|sampler| (1..=5).map(move |size| (sampler, size)));
    check_all("grid_sample", cases, |&(sampler, size)| {
        Case::row(sampler, &pixels[..size], if sampler.flow { &flows } else { &xs })
            .check()
            .map(drop)
    });
}

#[test]
fn lines_of_points_and_slabs_of_the_input_join_up() {
    // Enough to share among a processor's threads, with rows that end inside a line of points.
    let sizes: [(&[usize], &[usize]); 2] = [(&[7, 9], &[83, 67]), (&[5, 4, 6], &[11, 23, 22])];
    let cases = [Between::Linear, Between::Cubic].map(|between| sizes.map(|size| (between, size)));
    check_all("grid_sample", cases.concat(), |&(between, (input, output))| {
        let input = eighths(&[&[1, 3], input].concat(), 1);
        let grid = binary_fractions(&[&[1], output, &[output.len()]].concat(), 1.25, 2);
        Case::new(Sampler::new(between, Outside::Zeros), input, grid, output).check().map(drop)
    });
}

#[test]
fn a_matrix_gradient_over_many_points_matches() {
    // Enough points that each unit sums several, and an odd number so that the last share is short.
    let sampler = Sampler::new(Between::Linear, Outside::Border);
    let ramp = Values::from_shape_fn(vec![1, 1, 9, 8], |at| (at[2] * at[3]) as f64 / 64.0);
    let mut case = Case::new(sampler, ramp, uniform(&[1, 2, 3], 1) * 0.25, &[363, 365]);
    case.grad_output += 1.0;
    case.policy = Policy::new().deterministic(true);
    case.check().unwrap();
}

#[test]
fn a_short_last_share_counts_each_point_once() {
    // One point among so many would hide in a tolerance, so every term is a half and the sum exact.
    let (size, points) = ([363, 365], 363.0 * 365.0);
    let line = tensor::upload(client(), [1, 1, 1, 2], &[0.0f32, 1.0]).unwrap();
    let centre = upload(Values::zeros(vec![1, 2, 3]), Placement::CHANNELS_FIRST);
    let ones = upload(Values::ones(vec![1, 1, size[0], size[1]]), Placement::CHANNELS_FIRST);
    let sample = AffineSample2d::new(size).align_corners(true);
    let (grad_input, grad_theta) = sample.backward(client(), &ones, &line, &centre).unwrap();
    assert_eq!(download(&grad_input), [points / 2.0; 2]);
    assert_eq!(download(&grad_theta)[2], points / 2.0);
}

fn upload(values: Values, placement: Placement) -> TensorHandle {
    Poisoned::input(client(), &values, Dtype::F32, placement).tensor
}

fn download(tensor: &TensorHandle) -> Vec<f32> {
    tensor::download(client(), tensor).unwrap()
}

#[test]
fn each_gradient_alone_equals_the_two_together() {
    let operation = GridSample2d::new().policy(Policy::new().deterministic(true));
    let [input, grad_output] = [[2, 4, 5, 6], [2, 4, 3, 7]]
        .map(|shape| upload(eighths(&shape, 0), Placement::CHANNELS_LAST));
    let grid = upload(binary_fractions(&[2, 3, 7, 2], 1.1, 1), Placement::CHANNELS_FIRST);
    let (grad_input, grad_grid) =
        operation.backward(client(), &grad_output, &input, &grid).unwrap();

    let alone = operation.backward_input(client(), &grad_output, &grid, [5, 6]).unwrap();
    assert_eq!(download(&alone), download(&grad_input));
    assert_eq!([&alone, &grad_input].map(MemoryOrder::of), [MemoryOrder::ChannelsLast; 2]);
    let alone = operation.backward_grid(client(), &grad_output, &input, &grid).unwrap();
    assert_eq!(download(&alone), download(&grad_grid));
    assert_eq!(alone.shape(), grid.shape());
}

#[test]
fn sampling_by_a_matrix_equals_the_two_steps() {
    let [input, theta] = [&[2, 3, 9, 8][..], &[2, 2, 3]]
        .map(|shape| upload(uniform(shape, 0), Placement::CHANNELS_FIRST));
    let grid = AffineGrid2d::new([7, 11]).forward(client(), &theta).unwrap();
    let two_steps = GridSample2d::new().forward(client(), &input, &grid).unwrap();
    let fused = AffineSample2d::new([7, 11]).forward(client(), &input, &theta).unwrap();
    assert_eq!(download(&fused), download(&two_steps));
}
