//! Every kernel against the f64 reference.

use im2col::{
    ColumnOrder, FromColumns, GemmOrder, Policy, Strategy, ToColumns, UnfoldOrder, VARIANTS,
    Variant,
};
use proptest::prelude::{Strategy as _, any};
use testkit::{
    Dtype, Failure, Placement, Poisoned, Values, Window,
    cases::{ImageCase, Layouts},
    check_all, check_random, client, compare, coverage, eighths,
    ndarray::s,
    per_axis, reference, uniform, with_rank,
};

trait Reference: ColumnOrder {
    const SPREAD: fn(&Values, &[Window]) -> Values;
    const SUM: fn(&Values, &[Window], &[usize]) -> Values;
}

impl Reference for GemmOrder {
    const SPREAD: fn(&Values, &[Window]) -> Values = reference::im2col;
    const SUM: fn(&Values, &[Window], &[usize]) -> Values = reference::col2im;
}

impl Reference for UnfoldOrder {
    const SPREAD: fn(&Values, &[Window]) -> Values = reference::unfold;
    const SUM: fn(&Values, &[Window], &[usize]) -> Values = reference::fold;
}

fn operations<O: ColumnOrder, const D: usize>(
    case: &ImageCase,
    strategy: Strategy,
) -> (ToColumns<O, D>, FromColumns<O, D>) {
    let field = |field: fn(&Window) -> usize| per_axis::<D, _, _>(&case.windows, field);
    let (kernel, stride) = (field(|window| window.kernel), field(|window| window.stride));
    let padding = per_axis::<D, _, _>(&case.windows, |window| window.padding);
    let dilation = field(|window| window.dilation);
    let size = per_axis::<D, _, _>(&case.shape[2..], |&extent| extent);
    let policy = Policy::new().strategy(strategy);
    let sums =
        if strategy == Strategy::Force(Variant::VectorTaps) { Policy::new() } else { policy };
    (
        ToColumns::new(kernel).stride(stride).padding(padding).dilation(dilation).policy(policy),
        FromColumns::new(size, kernel)
            .stride(stride)
            .padding(padding)
            .dilation(dilation)
            .policy(sums),
    )
}

/// Checks the move to columns, and the move back from other columns.
fn check<O: Reference>(case: &ImageCase, strategy: Strategy, dtype: Dtype) -> Result<(), Failure> {
    let scale = match dtype {
        Dtype::U8 => 16.0,
        Dtype::I32 => 2f64.powi(20),
        Dtype::I64 => 2f64.powi(40),
        _ => 1.0,
    };
    let image =
        Poisoned::input(client(), &(uniform(&case.shape, case.seed) * scale), dtype, case.input);
    let expected = O::SPREAD(&image.values(), &case.windows);
    let terms = eighths(expected.shape(), case.seed) * scale;
    let terms = Poisoned::input(client(), &terms, dtype, case.input);
    let [columns, sums] = [expected.shape(), &case.shape]
        .map(|shape| Poisoned::output(client(), shape, dtype, case.output));
    with_rank!(case.windows.len(), D in [1, 2, 3] => {
        let (spread, sum) = operations::<O, D>(case, strategy);
        spread.forward_into(client(), &image.tensor, &columns.tensor)?;
        sum.forward_into(client(), &terms.tensor, &sums.tensor)?;
    });
    // A copy does not round, so compare as if the values were integers.
    compare(&expected, &columns.read()?, Dtype::I64, 0.0)?;
    let exact = O::SUM(&terms.values(), &case.windows, &case.shape);
    sums.expect(&if dtype == Dtype::U8 { exact % 256.0 } else { exact }, 0.0)
}

fn each_variant<O: Reference>(operator: &str, variants: &[Variant]) {
    coverage::each_variant(
        operator,
        variants,
        |_, _| None,
        |name, variant, dtype| {
            let layouts = Layouts::suiting(variant.name());
            // Where neither the windows nor the strides of a unit are even, it has no vector.
            let even = move |case: &ImageCase| {
                let (window, size) =
                    (case.windows[case.windows.len() - 1], case.shape[case.shape.len() - 1]);
                variant != Variant::VectorWidth || window.count(size, false).is_multiple_of(2)
            };
            check_random(
                name,
                4,
                ImageCase::strategy(layouts).prop_filter("has vectors", even),
                |case| check::<O>(case, Strategy::Force(variant), dtype),
            );
        },
    );
}

#[test]
fn every_variant_of_im2col_and_col2im_matches() {
    let variants = [Variant::Scalar, Variant::VectorChannels, Variant::VectorTaps];
    each_variant::<GemmOrder>("im2col + col2im", &variants);
}

#[test]
fn every_variant_of_unfold_and_fold_matches() {
    each_variant::<UnfoldOrder>("unfold + fold", VARIANTS);
}

fn check_both(case: &ImageCase, strategy: Strategy, dtype: Dtype) -> Result<(), Failure> {
    check::<GemmOrder>(case, strategy, dtype)?;
    check::<UnfoldOrder>(case, strategy, dtype)
}

#[test]
fn the_heuristic_matches_on_any_layout() {
    check_random("columns default", 24, ImageCase::strategy(Layouts::Any), |case| {
        check_both(case, Strategy::Heuristic, Dtype::F32)
    });
}

#[test]
fn integers_and_f64_match() {
    for dtype in [Dtype::U8, Dtype::I32, Dtype::I64, Dtype::F64] {
        coverage::unless(None, "columns", "other types", dtype, || {
            let window = [Window::new(3, 1, 1); 2];
            let cases = [Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST]
                .map(|placement| ImageCase::new(&[2, 16, 5, 6], &window, placement));
            check_all("other types", cases, |case| check_both(case, Strategy::Heuristic, dtype));
        });
    }
}

#[test]
fn any_range_of_rows_matches_both_ways() {
    let drawn = (ImageCase::strategy(Layouts::Any), any::<[usize; 2]>());
    check_random("rows", 24, drawn, |(case, ends)| {
        let input = |values| Poisoned::input(client(), &values, Dtype::F32, case.input);
        let image = input(eighths(&case.shape, case.seed));
        let whole = reference::im2col(&image.values(), &case.windows);
        let [first, second] = ends.map(|end| end % (whole.shape()[0] + 1));
        let rows = first.min(second)..first.max(second);
        let expected = whole.slice(s![rows.clone(), ..]).into_owned().into_dyn();
        let matrix = Poisoned::output(client(), expected.shape(), Dtype::F32, case.output);
        let terms = input(eighths(expected.shape(), !case.seed));
        let sums = Poisoned::input(client(), &image.values(), Dtype::F32, case.output);
        with_rank!(case.windows.len(), D in [1, 2, 3] => {
            let (spread, sum) = operations::<GemmOrder, D>(case, Strategy::Heuristic);
            spread.forward_rows_into(client(), &image.tensor, rows.clone(), &matrix.tensor)?;
            sum.add_rows_into(client(), &terms.tensor, rows.clone(), &sums.tensor)?;
        });
        matrix.expect(&expected, 0.0)?;
        let mut padded = Values::zeros(whole.shape());
        padded.slice_mut(s![rows, ..]).assign(&terms.values());
        sums.expect(&(image.values() + reference::col2im(&padded, &case.windows, &case.shape)), 0.0)
    });
}

#[test]
fn every_small_geometry_matches_with_a_row_pitch() {
    let output = Placement { gap: 4, ..Placement::CHANNELS_FIRST };
    let line = |window, size| ImageCase {
        output,
        ..ImageCase::new(&[2, 4, size], &[window], Placement::CHANNELS_FIRST)
    };
    let cases = Window::all(4, 4, 2, 4).flat_map(|window| [1, 2, 9].map(|size| line(window, size)));
    check_all("im2col", cases.filter(|case| case.fits(false)), |case| {
        check::<GemmOrder>(case, Strategy::Force(Variant::VectorChannels), Dtype::F32)
    });
}

#[test]
fn every_small_geometry_matches_along_the_width() {
    // Each of these is a kernel of its own, so the sweep is narrower.
    let cases =
        Window::all(3, 3, 1, 2).filter(|window| window.padding.1 == 0).filter_map(|window| {
            let fitting = |after| Window { padding: (window.padding.0, after), ..window };
            let window =
                (0..12).map(fitting).find(|window| window.count(12, false).is_multiple_of(4))?;
            Some(ImageCase::new(&[2, 2, 12], &[window], Placement::CHANNELS_FIRST))
        });
    check_all("unfold", cases, |case| {
        check::<UnfoldOrder>(case, Strategy::Force(Variant::VectorWidth), Dtype::F32)
    });
}

#[test]
fn coordinates_past_32_bits_match() {
    let obstacle = coverage::lacks_wide_addresses();
    coverage::unless(obstacle, "columns", "64-bit addresses", Dtype::F32, || {
        let window = Window::new(2, (1 << 32) + 1, 1 << 32);
        let case = ImageCase::new(&[2, 4, 4], &[window], Placement::CHANNELS_LAST);
        check_both(&case, Strategy::Heuristic, Dtype::F32).unwrap();
    });
}

#[test]
fn an_empty_batch_gives_empty_results() {
    let case = ImageCase::new(&[0, 3, 4], &[Window::new(2, 1, 0)], Placement::STRIDED);
    check_both(&case, Strategy::Heuristic, Dtype::F32).unwrap();
}
