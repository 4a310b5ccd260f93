//! Every kernel against the f64 reference.

use conv_transpose::{
    ConvTranspose, ConvTranspose1d, Padding, Policy, Precision, Result, Strategy, VARIANTS,
    Variant, tensor,
};
use testkit::{
    Dtype, Failure, Window, blank,
    cases::{ConvCase, ConvKind::Transposed},
    check_all, check_random, client, coverage, per_axis, with_rank,
};

/// The cases' values are exact in TF32 too, so allowing it exercises its kernels at no tolerance.
fn policy(strategy: Strategy) -> Policy {
    Policy::new().precision(Precision::Tf32).strategy(strategy)
}

fn check(case: &ConvCase, strategy: Strategy, dtype: Dtype) -> Result<(), Failure> {
    case.check(dtype, |tensors| {
        with_rank!(case.size.len(), D in [1, 2, 3] => ConvTranspose::<D>::new()
            .groups(case.groups)
            .stride(per_axis::<D, _, _>(&case.windows, |window| window.stride))
            .padding(per_axis::<D, _, _>(&case.windows, |window| window.padding))
            .output_padding(per_axis::<D, _, _>(&case.output_padding, |&extra| extra))
            .dilation(per_axis::<D, _, _>(&case.windows, |window| window.dilation))
            .policy(policy(strategy))
            .forward_into(client(), tensors.input, tensors.weight, tensors.bias, tensors.output))
    })
}

fn obstacle(variant: Variant, dtype: Dtype) -> Option<String> {
    let (operation, operand) =
        (ConvTranspose1d::new().policy(policy(Strategy::Force(variant))), blank(&[1, 1, 1], dtype));
    operation
        .plan(client(), &operand, &operand, None)
        .err()
        .map(|error| error.to_string().replace(variant.name(), "forced"))
}

#[test]
fn every_variant_matches_on_drawn_shapes_and_layouts() {
    coverage::each_variant("conv_transpose", VARIANTS, obstacle, |name, variant, dtype| {
        check_random(name, 6, ConvCase::strategy(Transposed), |case| {
            check(case, Strategy::Force(variant), dtype)
        });
    });
}

#[test]
fn every_variant_matches_around_its_tile() {
    coverage::each_variant("conv_transpose", VARIANTS, obstacle, |name, variant, dtype| {
        check_all(name, ConvCase::tile_edges(Transposed), |case| {
            check(case, Strategy::Force(variant), dtype)
        });
    });
}

#[test]
fn every_small_geometry_matches() {
    for variant in [Variant::Scalar, Variant::Registers, Variant::FmaNarrow] {
        coverage::unless(
            obstacle(variant, Dtype::F32),
            "conv_transpose",
            variant.name(),
            Dtype::F32,
            || {
                check_all(variant.name(), ConvCase::sweep(Transposed), |case| {
                    check(case, Strategy::Force(variant), Dtype::F32)
                });
            },
        );
    }
}

#[test]
fn the_heuristic_matches_on_drawn_shapes_and_layouts() {
    check_random("conv_transpose default", 12, ConvCase::strategy(Transposed), |case| {
        check(case, Strategy::Heuristic, Dtype::F32)
    });
}

#[test]
fn coordinates_past_32_bits_match() {
    coverage::unless(
        coverage::lacks_wide_addresses(),
        "conv_transpose",
        "64-bit addresses",
        Dtype::F32,
        || {
            check(&ConvCase::wide_coordinates(Transposed), Strategy::Heuristic, Dtype::F32)
                .unwrap();
        },
    );
}

#[test]
fn a_huge_stride_over_one_input_costs_nothing() {
    let case = ConvCase::line(Transposed, (2, 2), 1, Window::new(3, usize::MAX, 1));
    check(&case, Strategy::Heuristic, Dtype::F32).unwrap();
}

fn spread(operation: ConvTranspose1d, weight: &[f32]) -> Result<Vec<f32>> {
    let input = tensor::upload(client(), [1, 1, 2], &[1.0f32, 2.0])?;
    let weight = tensor::upload(client(), [1, 1, weight.len()], weight)?;
    let bias = tensor::upload(client(), [1], &[0.5f32])?;
    tensor::download(client(), &operation.forward(client(), &input, &weight, Some(&bias))?)
}

#[test]
fn a_position_that_no_tap_reaches_holds_the_bias() -> Result<()> {
    assert_eq!(spread(ConvTranspose1d::new().stride(3), &[10.0])?, [10.5, 0.5, 0.5, 20.5]);
    Ok(())
}

#[test]
fn same_padding_multiplies_the_length_by_the_stride() -> Result<()> {
    let same = ConvTranspose1d::new().stride(2).padding(Padding::Same);
    assert_eq!(spread(same, &[10.0])?, [10.5, 0.5, 20.5, 0.5]);
    assert_eq!(spread(same, &[1.0, 10.0, 100.0])?, [1.5, 10.5, 102.5, 20.5]);
    Ok(())
}
