//! Every kernel against the f64 reference.
//!
//! The gradients run on kernels that `conv-gemm-args` forces one by one, so here they take the
//! heuristic's choice.

use conv_transpose::{
    Activation, ConvTranspose, ConvTranspose1d, Padding, Plan, Policy, Precision, Result, Strategy,
    VARIANTS, Variant, tensor,
};
use testkit::{
    Dtype, Failure, Placement, Window, blank,
    cases::{ConvCase, ConvCheck, ConvKind::Transposed, ConvTensors, Direction, fewest_taps},
    check_all, check_random, client, coverage, per_axis, run_convolution, with_rank, with_windows,
};

fn check(
    case: &ConvCase,
    direction: Direction,
    dtype: Dtype,
    policy: Policy,
) -> Result<(), Failure> {
    let run = |tensors: ConvTensors| {
        with_rank!(case.size.len(), D in [1, 2, 3] => {
            run_convolution!(with_output_padding::<D>(case).policy(policy), D, case, tensors)
        })
    };
    ConvCheck::new(direction, dtype).run_variant(case, run, |plan| plan.variant().name()).map(drop)
}

fn with_output_padding<const D: usize>(case: &ConvCase) -> ConvTranspose<D> {
    ConvTranspose::new().output_padding(per_axis::<D, _, _>(&case.output_padding, |&extra| extra))
}

/// The cases' values are exact in TF32 too, so allowing it exercises its kernels at no tolerance.
fn forcing(variant: Variant) -> Policy {
    Policy::new().precision(Precision::Tf32).strategy(Strategy::Force(variant))
}

/// The plan for a wide layer with the fewest taps that the variant takes, or why the device cannot run the variant at all.
fn probe(variant: Variant, dtype: Dtype) -> Result<Plan, String> {
    let image = blank(&[128, 128, fewest_taps(variant.name())], dtype);
    let plan = ConvTranspose1d::new().policy(forcing(variant)).plan(client(), &image, &image, None);
    plan.map_err(|error| error.to_string().replace(variant.name(), "forced"))
}

#[test]
fn every_variant_matches_on_drawn_shapes_and_layouts() {
    let obstacle = |variant, dtype| probe(variant, dtype).err();
    coverage::each_variant("conv_transpose", VARIANTS, obstacle, |name, variant, dtype| {
        let cases = ConvCase::strategy_for(Transposed, variant.name());
        check_random(name, 1, cases, |case| {
            check(case, Direction::Forward, dtype, forcing(variant))
        });
    });
}

#[test]
fn every_variant_matches_around_its_tile() {
    for &variant in VARIANTS {
        let runs = |dtype: Dtype| {
            Some((dtype, dtype.is_on(client()).then(|| probe(variant, dtype).ok())??))
        };
        // The drawn cases list a variant that runs in no type as not exercised.
        let Some((dtype, plan)) = Dtype::FLOATS.into_iter().find_map(runs) else { continue };
        let edges = plan.tile().map(|tile| match variant {
            Variant::Winograd => ConvCase::unstrided_edges(Transposed, tile),
            _ => ConvCase::tile_edges(Transposed, Direction::Forward, tile),
        });
        check_all(variant.name(), edges.unwrap_or(ConvCase::strip_edges(Transposed)), |case| {
            check(case, Direction::Forward, dtype, forcing(variant))
        });
    }
}

#[test]
fn the_heuristic_matches_on_drawn_gradients() {
    for direction in [Direction::Input, Direction::Weight, Direction::Bias] {
        check_random(&format!("{direction:?}"), 8, ConvCase::strategy(Transposed), |case| {
            check(case, direction, Dtype::F32, Policy::new())
        });
    }
}

#[test]
fn every_small_geometry_matches_in_every_direction() {
    for direction in Direction::GEMMS {
        check_all(&format!("{direction:?}"), ConvCase::sweep(Transposed), |case| {
            check(case, direction, Dtype::F32, forcing(Variant::Registers))
        });
    }
}

#[test]
fn a_requested_size_and_a_packed_weight_give_the_same_output() {
    check_random("size", 10, ConvCase::strategy(Transposed), |case| {
        let case = &ConvCase { residual: Some(case.input), ..case.clone() };
        let how = ConvCheck {
            activation: |x| x.max(0.0),
            ..ConvCheck::new(Direction::Forward, Dtype::F32)
        };
        how.run(case, |ConvTensors { input, weight, bias, residual, output, .. }| {
            with_rank!(case.size.len(), D in [1, 2, 3] => {
                let size = per_axis::<D, _, _>(&output.shape()[2..], |&size| size);
                let operation = with_windows!(ConvTranspose::<D>::new(), D, case).output_size(size).activation(Activation::Relu);
                let packed = operation.pack_weight(client(), input, weight)?;
                operation.forward_with_residual_into(client(), input, &packed, bias, residual.unwrap(), output)
            })
        })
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
            for direction in Direction::GEMMS {
                check(
                    &ConvCase::wide_coordinates(Transposed),
                    direction,
                    Dtype::F32,
                    Policy::new(),
                )
                .unwrap();
            }
        },
    );
}

#[test]
fn an_empty_batch_gives_empty_images_and_zero_gradients() {
    let case = ConvCase {
        batch: 0,
        output: Placement::STRIDED,
        ..ConvCase::line(Transposed, (2, 3), 4, Window::new(3, 2, 0))
    };
    for direction in Direction::GEMMS {
        check(&case, direction, Dtype::F32, Policy::new()).unwrap();
    }
}

#[test]
fn a_huge_stride_over_one_input_costs_nothing() {
    let case = ConvCase::line(Transposed, (2, 2), 1, Window::new(3, usize::MAX, 1));
    for direction in Direction::GEMMS {
        check(&case, direction, Dtype::F32, Policy::new()).unwrap();
    }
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
