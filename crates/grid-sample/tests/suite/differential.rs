//! Every kernel against the f64 reference.

use grid_sample::{GridSample, PaddingMode, Policy, Strategy, VARIANTS, Variant};
use proptest::prelude::{Just, Strategy as _, any, prop, prop_oneof};
use testkit::{
    Dtype, Failure, Order, Placement, Poisoned, Values,
    cases::Layouts,
    check_all, check_random, client, coverage, eighths,
    reference::{self, Outside},
    uniform, with_rank,
};

#[derive(Clone, Debug)]
struct Case {
    input: Values,
    grid: Values,
    outside: Outside,
    align_corners: bool,
    narrow_grid: bool,
    /// Of the input, the grid and the output.
    placements: [Placement; 3],
}

impl Case {
    /// Points along the one row of an image.
    fn row(pixels: &[f64], xs: &[f64], outside: Outside, align_corners: bool) -> Self {
        let input = Values::from_shape_vec(vec![1, 1, 1, pixels.len()], pixels.into()).unwrap();
        let grid = Values::from_shape_vec(
            vec![1, 1, xs.len(), 2],
            xs.iter().flat_map(|&x| [x, 0.0]).collect(),
        )
        .unwrap();
        Self {
            input,
            grid,
            outside,
            align_corners,
            narrow_grid: false,
            placements: [Placement::CHANNELS_FIRST; 3],
        }
    }

    fn strategy(layouts: Layouts) -> impl proptest::strategy::Strategy<Value = Self> {
        let shapes =
            (2..=3usize).prop_flat_map(move |rank| (layouts.shape(rank), layouts.shape(rank)));
        let grid = prop_oneof![
            Just(Placement::CHANNELS_FIRST),
            Placement::aligned(Order::LastSecond),
            Placement::readable()
        ];
        let options = (
            prop::sample::select(&Outside::ALL[..]),
            any::<bool>(),
            any::<bool>(),
            prop::sample::select(&[1.1, 4.0][..]),
        );
        (shapes, options, (layouts.input(), grid, layouts.output()), any::<u64>()).prop_map(
            |((input, output), (outside, align_corners, narrow_grid, reach), placements, seed)| {
                let grid =
                    uniform(&[&input[..1], &output[2..], &[input.len() - 2]].concat(), !seed)
                        * reach;
                Self {
                    input: eighths(&input, seed),
                    grid,
                    outside,
                    align_corners,
                    narrow_grid,
                    placements: placements.into(),
                }
            },
        )
    }

    /// What the kernel gives, and what the reference does.
    fn run(&self, strategy: Strategy, dtype: Dtype) -> Result<(Poisoned, Values), Failure> {
        let input = Poisoned::input(client(), &self.input, dtype, self.placements[0]);
        let grid = Poisoned::input(
            client(),
            &self.grid,
            if self.narrow_grid { dtype } else { Dtype::F32 },
            self.placements[1],
        );
        let expected = reference::grid_sample(
            &input.values(),
            &grid.values(),
            self.outside,
            self.align_corners,
        );
        let output = Poisoned::output(client(), expected.shape(), dtype, self.placements[2]);
        let padding_mode = match self.outside {
            Outside::Zeros => PaddingMode::Zeros,
            Outside::Border => PaddingMode::Border,
            Outside::Reflection => PaddingMode::Reflection,
        };
        with_rank!(self.input.ndim() - 2, D in [2, 3] => GridSample::<D>::new()
            .padding_mode(padding_mode)
            .align_corners(self.align_corners)
            .policy(Policy::new().strategy(strategy))
            .forward_into(client(), &input.tensor, &grid.tensor, &output.tensor)?);
        Ok((output, expected))
    }

    fn check(&self, strategy: Strategy, dtype: Dtype) -> Result<(), Failure> {
        let (output, expected) = self.run(strategy, dtype)?;
        // An f32 coordinate is off by up to 5e-6 of a pixel here, on slopes of up to 4 a pixel.
        output.expect(&expected, 2e-5)
    }

    fn samples(&self, dtype: Dtype) -> Vec<f64> {
        self.run(Strategy::Heuristic, dtype).unwrap().0.read().unwrap().into_iter().collect()
    }
}

#[test]
fn every_variant_matches_on_drawn_shapes_and_layouts() {
    coverage::each_variant(
        "grid_sample",
        VARIANTS,
        |_, _| None,
        |name, variant, dtype| {
            let layouts = match variant {
                Variant::VectorChannels => Layouts::VectorChannels,
                Variant::VectorWidth => Layouts::VectorWidth,
                _ => Layouts::Any,
            };
            check_random(name, 12, Case::strategy(layouts), |case| {
                case.check(Strategy::Force(variant), dtype)
            });
        },
    );
}

#[test]
fn the_heuristic_matches_on_any_layout() {
    check_random("grid_sample default", 24, Case::strategy(Layouts::Any), |case| {
        case.check(Strategy::Heuristic, Dtype::F32)
    });
}

#[test]
fn every_small_axis_matches_on_pixels_edges_and_mirrors() {
    let mut xs: Vec<f64> = (-96..96).map(|step| f64::from(step) / 16.0).collect();
    xs.extend([1e9, -1e9, 1e30, -1e30, 3e38, -3e38, 16_777_217.0, 33_554_434.0]);
    let pixels = [2.0, -1.0, 0.5, 1.5, -2.0];
    let choices = Outside::ALL.into_iter().flat_map(|outside| [(outside, false), (outside, true)]);
    let cases =
        choices.flat_map(|(outside, align)| (1..=5).map(move |size| (outside, align, size)));
    check_all("grid_sample", cases, |&(outside, align, size)| {
        Case::row(&pixels[..size], &xs, outside, align).check(Strategy::Heuristic, Dtype::F32)
    });
}

#[test]
fn non_finite_coordinates_sample_nothing_but_the_border() {
    let xs = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    for (outside, expected) in [
        (Outside::Zeros, [0.0; 3]),
        (Outside::Border, [0.0, 40.0, 10.0]),
        (Outside::Reflection, [0.0; 3]),
    ] {
        assert_eq!(
            Case::row(&[10.0, 20.0, 30.0, 40.0], &xs, outside, false).samples(Dtype::F32),
            expected
        );
    }
}

#[test]
fn a_point_outside_does_not_meet_a_nan_inside() {
    assert_eq!(
        Case::row(&[f64::NAN; 2], &[-2.0, 2.0, f64::NAN], Outside::Zeros, false)
            .samples(Dtype::F32),
        [0.0; 3]
    );
}

#[test]
fn coordinates_stay_in_f32_beside_a_16_bit_input() {
    coverage::unless(None, "grid_sample", "wide f32 grid", Dtype::F16, || {
        let stripes = [0.0, 1.0].repeat(512);
        assert_eq!(
            Case::row(&stripes, &[0.5 + 1.0 / 2048.0], Outside::Zeros, false).samples(Dtype::F16),
            [0.25]
        );
    });
}

#[test]
fn an_empty_batch_gives_an_empty_output() {
    let (input, grid) = (Values::zeros(vec![0, 2, 3, 3]), Values::zeros(vec![0, 1, 4, 2]));
    Case { input, grid, ..Case::row(&[0.0], &[0.0], Outside::Zeros, false) }
        .check(Strategy::Heuristic, Dtype::F32)
        .unwrap();
}
