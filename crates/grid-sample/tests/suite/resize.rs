//! Resizing and its gradient against the f64 reference.

use grid_sample::{
    Error, Operand, Plan, Policy, Resize, Resize1d, Resize2d, ResizeMode, Strategy, VARIANTS,
    Variant, tensor,
};
use proptest::prelude::{Strategy as _, any, prop};
use testkit::{
    Dtype, Failure, Placement, Poisoned, Values, blank,
    cases::Layouts,
    check_all, check_random, client, coverage, eighths, per_axis,
    reference::{Interpolation, Resized, Resizer},
    refusal, with_rank,
};

const FIRST: Placement = Placement::CHANNELS_FIRST;
const LAST: Placement = Placement::CHANNELS_LAST;
const LINEAR: Resizer = Resizer::new(Interpolation::Linear);
const LANCZOS: Resizer = Resizer::new(Interpolation::Lanczos);
const ANTIALIASED: Resizer = Resizer { antialias: true, ..Resizer::new(Interpolation::Cubic) };

#[derive(Clone, Debug)]
struct Case {
    resizer: Resizer,
    shape: Vec<usize>,
    resized: Resized,
    read: Placement,
    written: Placement,
    values: fn(&[usize], u64) -> Values,
}

impl Case {
    fn new(resizer: Resizer, shape: &[usize], size: &[usize], placement: Placement) -> Self {
        let (shape, resized) = (shape.into(), Resized::To(size.into()));
        Self { resizer, shape, resized, read: placement, written: placement, values: eighths }
    }

    fn operation<const D: usize>(&self) -> Resize<D> {
        let sized = match &self.resized {
            Resized::To(size) => Resize::to_size(per_axis::<D, _, _>(size, |&extent| extent)),
            Resized::By(scale) => Resize::by_scale(per_axis::<D, _, _>(scale, |&factor| factor)),
        };
        let mode = match self.resizer.mode {
            Interpolation::Nearest => ResizeMode::Nearest,
            Interpolation::NearestExact => ResizeMode::NearestExact,
            Interpolation::Linear => ResizeMode::Linear,
            Interpolation::Cubic => ResizeMode::Cubic,
            Interpolation::Lanczos => ResizeMode::Lanczos,
        };
        sized.mode(mode).align_corners(self.resizer.align_corners).antialias(self.resizer.antialias)
    }

    /// Checks both passes, and gives the forward plan.
    fn check(&self, dtype: Dtype, policy: Policy) -> Result<Plan, Failure> {
        let read = |shape: &[usize], seed| {
            Poisoned::input(client(), &(self.values)(shape, seed), dtype, self.read)
        };
        let (input, size) = (read(&self.shape, 1), &self.shape[2..]);
        let expected = self.resizer.forward(&input.values(), &self.resized);
        let grad_output = read(expected.shape(), 2);
        let [output, grad_input] = [expected.shape(), &self.shape]
            .map(|shape| Poisoned::output(client(), shape, dtype, self.written));
        let plan = with_rank!(size.len(), D in [1, 2, 3] => {
            let operation = self.operation::<D>().policy(policy);
            operation.forward_into(client(), &input.tensor, &output.tensor)?;
            operation.backward_input_into(client(), &grad_output.tensor, &grad_input.tensor)?;
            operation.plan(client(), &input.tensor)?
        });
        // Values are up to 2, and each axis's weights and sums are off by a few roundings of f32.
        let error = 2e-6 * size.len() as f64;
        output.expect(&expected, error)?;
        // Antialiasing shares an output's gradient among all its inputs, and its error with it.
        let least = if self.resizer.antialias && !self.resizer.align_corners { 0.0 } else { 1.0 };
        let outputs_an_input: f64 = expected
            .shape()
            .iter()
            .zip(&self.shape)
            .map(|(&to, &from)| (to as f64 / from.max(1) as f64).max(least))
            .product();
        let expected = self.resizer.backward(&grad_output.values(), size, &self.resized);
        grad_input.expect(&expected, error * outputs_an_input).map(|()| plan)
    }
}

fn cases(layouts: Layouts) -> impl proptest::strategy::Strategy<Value = Case> {
    let shapes = (1..=3usize).prop_flat_map(move |rank| (layouts.shape(rank), layouts.shape(rank)));
    let options = (prop::sample::select(Resizer::all()), any::<bool>());
    (shapes, options, layouts.input(), layouts.output()).prop_map(
        |((shape, other), (resizer, by_scale), read, written)| {
            let case = Case { read, written, ..Case::new(resizer, &shape, &other[2..], FIRST) };
            let scales = other
                .iter()
                .zip(&shape)
                .skip(2)
                .map(|(&to, &from)| (to as f64 + 0.4) / from as f64);
            if by_scale { Case { resized: Resized::By(scales.collect()), ..case } } else { case }
        },
    )
}

#[test]
fn each_variant_matches_on_drawn_shapes_and_layouts() {
    coverage::each_variant(
        "resize",
        VARIANTS,
        |_, _| None,
        |name, variant, dtype| {
            let layouts = Layouts::suiting(variant.name());
            let policy = Policy::new().strategy(Strategy::Force(variant));
            check_random(name, 4, cases(layouts), |case| case.check(dtype, policy).map(drop));
        },
    );
}

#[test]
fn every_filter_matches_between_all_short_lengths() {
    let lengths = [1, 2, 3, 4, 5, 7, 9, 14, 15, 46];
    let pairs = lengths.into_iter().flat_map(|from| lengths.map(|to| (from, to)));
    let cases = pairs.flat_map(|(from, to)| {
        Resizer::all()
            .into_iter()
            .map(move |resizer| Case::new(resizer, &[1, 2, from], &[to], FIRST))
    });
    let scalar = Policy::new().strategy(Strategy::Force(Variant::Scalar));
    check_all("lengths", cases, |case| case.check(Dtype::F32, scalar).map(drop));
}

#[test]
fn lanczos_matches_in_every_rank_and_type() {
    coverage::each_variant(
        "resize by Lanczos",
        &[Variant::VectorChannels],
        |_, _| None,
        |name, variant, dtype| {
            let cases = [
                Case::new(LANCZOS, &[2, 8, 19], &[8], LAST),
                Case::new(
                    Resizer { align_corners: true, ..LANCZOS },
                    &[1, 8, 7, 9],
                    &[16, 13],
                    LAST,
                ),
                Case::new(
                    Resizer { antialias: true, ..LANCZOS },
                    &[1, 8, 9, 5, 14],
                    &[4, 11, 5],
                    LAST,
                ),
            ];
            let policy = Policy::new().strategy(Strategy::Force(variant));
            check_all(name, cases, |case| case.check(dtype, policy).map(drop));
        },
    );
}

/// Each has sums of more taps than Mesa gives a unit's loops: in its output, its totals or its gradient.
#[test]
fn a_long_signal_shrinks_to_a_few_samples_and_a_few_grow_long() {
    let antialiased = [LINEAR, ANTIALIASED, LANCZOS].map(|one| Resizer { antialias: true, ..one });
    let shrinking = antialiased.map(|resizer| Case::new(resizer, &[1, 1, 600_001], &[4], FIRST));
    let growing = [Resizer::new(Interpolation::Nearest), LINEAR, LANCZOS]
        .map(|resizer| Case::new(resizer, &[1, 1, 2], &[150_001], FIRST));
    let cases = shrinking.into_iter().chain(growing);
    check_all("long", cases, |case| case.check(Dtype::F32, Policy::new()).map(drop));
}

/// Its weights would take more than a call's workspace. Away from its ends it repeats a short signal.
#[test]
fn a_minute_of_sound_is_resampled_a_block_of_weights_at_a_time() -> Result<(), Failure> {
    let (resizer, periods) = (Resizer { antialias: true, ..LANCZOS }, 250_000);
    let repeated = |period: usize, times: usize| {
        let pattern = eighths(&[period], 1);
        Values::from_shape_fn(&[1, 1, period * times][..], |index| pattern[index[2] % period])
    };
    let lengthened = |short: Values, period: usize| {
        Values::from_shape_fn(&[1, 1, period * periods][..], |index| {
            let (number, phase) = (index[2] / period, index[2] % period);
            let like = if number == periods - 1 { 2 } else { number.min(1) };
            short[[0, 0, like * period + phase]]
        })
    };
    let [input, grad_output] = [12, 11]
        .map(|period| Poisoned::input(client(), &repeated(period, periods), Dtype::F32, FIRST));
    let [output, grad_input] = [11, 12]
        .map(|period| Poisoned::output(client(), &[1, 1, period * periods], Dtype::F32, FIRST));
    let resize = Resize1d::to_size(11 * periods).mode(ResizeMode::Lanczos).antialias(true);
    resize.forward_into(client(), &input.tensor, &output.tensor)?;
    resize.backward_input_into(client(), &grad_output.tensor, &grad_input.tensor)?;
    let short = Resized::To(vec![33]);
    output.expect(&lengthened(resizer.forward(&repeated(12, 3), &short), 11), 2e-6)?;
    grad_input.expect(&lengthened(resizer.backward(&repeated(11, 3), &[36], &short), 12), 2e-6)
}

#[test]
fn blocks_of_weights_match_beside_another_resized_axis() {
    let cases = [
        Case::new(ANTIALIASED, &[1, 1, 530_001, 2], &[4, 3], FIRST),
        Case::new(Resizer::new(Interpolation::Cubic), &[1, 2, 2, 4], &[1, 530_001], LAST),
    ];
    check_all("blocks", cases, |case| case.check(Dtype::F32, Policy::new()).map(drop));
}

#[test]
fn split_sums_match_on_every_axis_and_in_both_layouts() {
    let whole_axis = (255..=258).map(|from| Case::new(ANTIALIASED, &[1, 2, from], &[1], FIRST));
    let cases = whole_axis.chain([
        Case::new(ANTIALIASED, &[2, 3, 5000], &[37], FIRST),
        Case::new(ANTIALIASED, &[1, 4, 601, 530], &[3, 2], LAST),
        Case::new(ANTIALIASED, &[1, 1, 1100, 3, 8], &[2, 5, 8], FIRST),
        Case::new(LINEAR, &[2, 4, 3, 9], &[1000, 4], LAST),
    ]);
    check_all("splits", cases, |case| case.check(Dtype::F32, Policy::new()).map(drop));
}

#[test]
fn a_sum_stays_whole_where_there_is_no_room_for_its_splits() -> Result<(), Failure> {
    let case = Case::new(ANTIALIASED, &[4, 64, 300], &[2], LAST);
    let roomy = case.check(Dtype::F32, Policy::new())?;
    let tight = case.check(Dtype::F32, Policy::new().workspace_limit(4096))?;
    assert_eq!([roomy.launches().len(), tight.launches().len()], [5, 4]);
    Ok(())
}

/// Only an image that more than fills the device gives a unit several rows.
#[test]
fn strips_match_in_both_layouts_with_odd_sizes_and_with_wide_filters() {
    let units = conv_core::internal::Device::of(client()).busy_units();
    let batch = units.div_ceil(2048);
    let cases = [
        Case::new(LINEAR, &[batch, 8, 41, 33], &[87, 67], FIRST),
        Case::new(Resizer::new(Interpolation::Cubic), &[batch, 20, 23, 21], &[45, 50], LAST),
        Case::new(ANTIALIASED, &[batch, 6, 130, 96], &[45, 36], FIRST),
    ];
    check_all("strips", cases, |case| case.check(Dtype::F32, Policy::new()).map(drop));
}

#[test]
fn wide_filters_take_an_axis_at_a_time_where_there_is_room() -> Result<(), Failure> {
    let case = Case::new(ANTIALIASED, &[2, 8, 12, 20, 24], &[3, 6, 5], LAST);
    let roomy = case.check(Dtype::F32, Policy::new())?;
    let tight = case.check(Dtype::F32, Policy::new().workspace_limit(4096))?;
    assert_eq!([roomy.launches().len(), tight.launches().len()], [5, 3]);
    Ok(())
}

#[test]
fn a_nan_reaches_only_the_pixels_that_weigh_it() {
    let with_nan = |shape: &[usize], seed| {
        let mut values = eighths(shape, seed);
        values[[0, 0, 1]] = f64::NAN;
        values
    };
    let aligned = Resizer { align_corners: true, ..LINEAR };
    let (nearest, lanczos) =
        (Resizer::new(Interpolation::Nearest), Resizer { mode: Interpolation::Lanczos, ..aligned });
    let cases = [(LINEAR, 10), (aligned, 9), (nearest, 13), (lanczos, 9)].map(|(resizer, to)| {
        Case { values: with_nan, ..Case::new(resizer, &[1, 2, 5], &[to], FIRST) }
    });
    check_all("nan", cases, |case| case.check(Dtype::F32, Policy::new()).map(drop));
}

#[test]
fn positions_stay_exact_along_a_long_signal() -> Result<(), Error> {
    let (from, to) = (480_000, 441_000);
    let sawtooth = Vec::from_iter((0..from).map(|index| (index % 2) as f32));
    let signal = tensor::upload(client(), [1, 1, from], &sawtooth)?;
    let output = Resize1d::to_size(to).mode(ResizeMode::Linear).forward(client(), &signal)?;
    for (index, found) in tensor::download::<f32>(client(), &output)?.into_iter().enumerate() {
        let position = (index as f64 + 0.5) * from as f64 / to as f64 - 0.5;
        let expected = 1.0 - (position % 2.0 - 1.0).abs();
        assert!((f64::from(found) - expected).abs() < 2e-7, "{index}: {found}, not {expected}");
    }
    Ok(())
}

#[test]
fn an_empty_batch_and_an_unchanged_size_are_served() {
    let cases = [0, 2].map(|batch| Case::new(LINEAR, &[batch, 2, 3, 4], &[3, 4], FIRST));
    check_all("unchanged", cases, |case| case.check(Dtype::F32, Policy::new()).map(drop));
}

#[test]
fn bad_arguments_are_named() {
    let input = blank(&[1, 1, 4, 4], Dtype::F32);
    let error = |resize: Resize2d| {
        refusal(&[1, 1, 8, 8], |output| resize.forward_into(client(), &input, output))
    };
    for scale in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let expected = Error::invalid(
            "the scale",
            format!("{scale} on spatial axis 1"),
            "a finite number above 0",
        );
        assert_eq!(error(Resize2d::by_scale([2.0, scale])), expected);
    }
    let operand = Operand::Output;
    assert_eq!(error(Resize2d::by_scale([2.0, 0.2])), Error::EmptyAxis { operand, axis: 3 });
    assert_eq!(error(Resize2d::to_size([0, 8])), Error::EmptyAxis { operand, axis: 2 });
    assert_eq!(error(Resize2d::by_scale(1e300)), Error::Overflow { operand, axis: 2 });
    for mode in [ResizeMode::Nearest, ResizeMode::NearestExact] {
        let nearest = Resize2d::to_size(8).mode(mode);
        assert_eq!(
            error(nearest.antialias(true)),
            Error::Incompatible { option: "antialias", with: "a nearest mode" }
        );
        assert_eq!(
            error(nearest.align_corners(true)),
            Error::Incompatible { option: "align_corners", with: "a nearest mode" }
        );
    }
    let halved = refusal(&[1, 1, 4, 4], |result| {
        Resize2d::by_scale(0.5).backward_input_into(client(), &input, result)
    });
    assert_eq!(
        halved,
        Error::Extent { operand: Operand::GradOutput, axis: 2, expected: 2, found: 4 }
    );
}

/// A processor's strips then lie along the channels, and the last run overlaps where they do not fill it.
#[test]
fn many_channels_with_few_taps_match() {
    let cases = [Resizer::new(Interpolation::Nearest), LINEAR].into_iter().flat_map(|resizer| {
        [64, 75, 544].map(|channels| Case::new(resizer, &[1, channels, 9, 11], &[18, 21], LAST))
    });
    check_all("many channels", cases, |case| case.check(Dtype::F32, Policy::new()).map(drop));
}
