//! Every kernel against the f64 reference.

use conv_gemm_args::{
    Conv, Conv1d, Padding, Policy, Precision, Result, Strategy, VARIANTS, Variant,
    tensor::{self, MemoryOrder},
};
use testkit::{
    Dtype, Placement, Window, blank,
    cases::{ConvCase, ConvKind::Plain, ConvTensors},
    check_all, check_random, client, coverage, per_axis, uniform, with_rank,
};

fn run(case: &ConvCase, policy: Policy, tensors: ConvTensors) -> Result<()> {
    with_rank!(case.size.len(), D in [1, 2, 3] => Conv::<D>::new()
        .stride(per_axis::<D, _, _>(&case.windows, |window| window.stride))
        .padding(per_axis::<D, _, _>(&case.windows, |window| window.padding))
        .dilation(per_axis::<D, _, _>(&case.windows, |window| window.dilation))
        .groups(case.groups)
        .policy(policy)
        .forward_into(client(), tensors.input, tensors.weight, tensors.bias, tensors.output))
}

/// The cases' values are exact in TF32 too, so allowing it exercises its kernels at no tolerance.
fn forcing(variant: Variant) -> Policy {
    Policy::new().precision(Precision::Tf32).strategy(Strategy::Force(variant))
}

fn obstacle(variant: Variant, dtype: Dtype) -> Option<String> {
    let operand = blank(&[1, 1, 1], dtype);
    let error =
        Conv1d::new().policy(forcing(variant)).plan(client(), &operand, &operand, None).err()?;
    Some(error.to_string().replace(variant.name(), "forced"))
}

fn each_variant(test: impl Fn(&str, Policy, Dtype)) {
    coverage::each_variant("conv", VARIANTS, obstacle, |name, variant, dtype| {
        test(name, forcing(variant), dtype)
    });
}

#[test]
fn every_variant_matches_on_drawn_shapes_and_layouts() {
    each_variant(|name, policy, dtype| {
        check_random(name, 6, ConvCase::strategy(Plain), |case| {
            case.check(dtype, |tensors| run(case, policy, tensors))
        });
    });
}

#[test]
fn every_variant_matches_around_its_tile() {
    each_variant(|name, policy, dtype| {
        check_all(name, ConvCase::tile_edges(Plain), |case| {
            case.check(dtype, |tensors| run(case, policy, tensors))
        });
    });
}

#[test]
fn every_small_geometry_matches() {
    let variants = [Variant::Scalar, Variant::Registers, Variant::FmaNarrow];
    for variant in variants {
        coverage::unless(obstacle(variant, Dtype::F32), "conv", variant.name(), Dtype::F32, || {
            check_all(variant.name(), ConvCase::sweep(Plain), |case| {
                case.check(Dtype::F32, |tensors| run(case, forcing(variant), tensors))
            });
        });
    }
}

#[test]
fn the_default_policy_keeps_full_precision() {
    check_random("conv default", 12, ConvCase::strategy(Plain), |case| {
        // An f32 sum of these is off by about 1e-5 at most, and a TF32 one by 1e-3.
        case.check_on(uniform, 1e-4, Dtype::F32, |tensors| run(case, Policy::new(), tensors))
    });
}

#[test]
fn sums_of_16_bit_values_do_not_stall() {
    each_variant(|name, policy, dtype| {
        let case =
            ConvCase { bias: None, ..ConvCase::line(Plain, (4096, 1), 1, Window::new(1, 1, 0)) };
        let ones = |shape: &[usize], _| testkit::Values::ones(shape);
        check_all(name, [case], |case| {
            case.check_on(ones, 0.0, dtype, |tensors| run(case, policy, tensors))
        });
    });
}

#[test]
fn coordinates_past_32_bits_match() {
    coverage::unless(
        coverage::lacks_wide_addresses(),
        "conv",
        "64-bit addresses",
        Dtype::F32,
        || {
            let case = ConvCase::wide_coordinates(Plain);
            case.check(Dtype::F32, |tensors| run(&case, Policy::new(), tensors)).unwrap();
        },
    );
}

#[test]
fn an_empty_batch_gives_an_empty_output() {
    let case = ConvCase {
        batch: 0,
        output: Placement::STRIDED,
        ..ConvCase::line(Plain, (2, 3), 4, Window::new(3, 1, 0))
    };
    case.check(Dtype::F32, |tensors| run(&case, Policy::new(), tensors)).unwrap();
}

#[test]
fn same_padding_puts_the_odd_element_after() -> Result<()> {
    let input = tensor::upload(client(), [1, 1, 4], &[1.0f32, 2.0, 3.0, 4.0])?;
    let weight = tensor::upload(client(), [1, 1, 2], &[1.0f32, 10.0])?;
    let output = Conv1d::new().padding(Padding::Same).forward(client(), &input, &weight, None)?;
    assert_eq!(tensor::download::<f32>(client(), &output)?, [21.0, 32.0, 43.0, 4.0]);
    Ok(())
}

#[test]
fn an_allocated_output_follows_the_input_order() -> Result<()> {
    let weight = tensor::upload(client(), [2, 2, 1], &[1.0f32, 0.0, 1.0, 1.0])?;
    for (order, strides) in
        [(MemoryOrder::ChannelsFirst, [6, 3, 1]), (MemoryOrder::ChannelsLast, [6, 1, 2])]
    {
        let input =
            tensor::upload_as(client(), [1, 2, 3], &[1.0f32, 2.0, 3.0, 10.0, 20.0, 30.0], order)?;
        let output = Conv1d::new().forward(client(), &input, &weight, None)?;
        assert_eq!(output.strides()[..], strides);
        assert_eq!(tensor::download::<f32>(client(), &output)?, [1.0, 2.0, 3.0, 11.0, 22.0, 33.0]);
    }
    Ok(())
}
