//! Every kernel against the f64 reference.

use im2col::{Im2col, Im2col1d, Policy, Result, Strategy, VARIANTS, Variant, tensor};
use testkit::{
    Dtype, Failure, Placement, Poisoned, Window,
    cases::{ImageCase, Layouts},
    check_all, check_random, client, coverage, per_axis, reference, uniform, with_rank,
};

fn check(case: &ImageCase, strategy: Strategy, dtype: Dtype) -> Result<(), Failure> {
    let input = Poisoned::input(client(), &uniform(&case.shape, case.seed), dtype, case.input);
    let expected = reference::im2col(&input.values(), &case.windows);
    let matrix = Poisoned::output(client(), expected.shape(), dtype, case.output);
    with_rank!(case.windows.len(), D in [1, 2, 3] => {
        let field = |field: fn(&Window) -> usize| per_axis::<D, _, _>(&case.windows, field);
        Im2col::<D>::new(field(|window| window.kernel))
            .stride(field(|window| window.stride))
            .padding(per_axis::<D, _, _>(&case.windows, |window| window.padding))
            .dilation(field(|window| window.dilation))
            .policy(Policy::new().strategy(strategy))
            .forward_into(client(), &input.tensor, &matrix.tensor)?
    });
    // A copy does not round, so compare as if the values were integers.
    testkit::compare(&expected, &matrix.read()?, Dtype::I64, 0.0)
}

#[test]
fn every_variant_matches_on_drawn_shapes_and_layouts() {
    coverage::each_variant(
        "im2col",
        VARIANTS,
        |_, _| None,
        |name, variant, dtype| {
            let layouts =
                if variant == Variant::Scalar { Layouts::Any } else { Layouts::VectorChannels };
            check_random(name, 16, ImageCase::strategy(layouts), |case| {
                check(case, Strategy::Force(variant), dtype)
            });
        },
    );
}

#[test]
fn the_heuristic_matches_on_any_layout() {
    check_random("im2col default", 48, ImageCase::strategy(Layouts::Any), |case| {
        check(case, Strategy::Heuristic, Dtype::F32)
    });
}

#[test]
fn every_small_geometry_matches_with_a_row_pitch() {
    let output = Placement { gap: 4, ..Placement::CHANNELS_FIRST };
    let line = |window, size| ImageCase {
        output,
        ..ImageCase::new(&[2, 4, size], &[window], Placement::CHANNELS_FIRST)
    };
    let cases = Window::all(4, 4, 2, 3).flat_map(|window| [1, 2, 7].map(|size| line(window, size)));
    check_all("im2col", cases.filter(|case| case.fits(false)), |case| {
        check(case, Strategy::Force(Variant::VectorChannels), Dtype::F32)
    });
}

#[test]
fn coordinates_past_32_bits_match() {
    coverage::unless(
        coverage::lacks_wide_addresses(),
        "im2col",
        "64-bit addresses",
        Dtype::F32,
        || {
            let case = ImageCase::new(
                &[2, 4, 4],
                &[Window::new(2, (1 << 32) + 1, 1 << 32)],
                Placement::CHANNELS_LAST,
            );
            check(&case, Strategy::Heuristic, Dtype::F32).unwrap();
        },
    );
}

#[test]
fn channels_are_the_fastest_columns() -> Result<()> {
    let input = tensor::upload(client(), [1, 2, 2], &[1.0f32, 2.0, 10.0, 20.0])?;
    let matrix = Im2col1d::new(2).padding((1, 0)).forward(client(), &input)?;
    assert_eq!((&matrix.shape()[..], &matrix.strides()[..]), (&[2, 4][..], &[4, 1][..]));
    assert_eq!(
        tensor::download::<f32>(client(), &matrix)?,
        [0.0, 0.0, 1.0, 10.0, 1.0, 10.0, 2.0, 20.0]
    );
    Ok(())
}

#[test]
fn an_empty_batch_gives_an_empty_matrix() {
    let case = ImageCase::new(&[0, 3, 4], &[Window::new(2, 1, 0)], Placement::STRIDED);
    check(&case, Strategy::Heuristic, Dtype::F32).unwrap();
}
