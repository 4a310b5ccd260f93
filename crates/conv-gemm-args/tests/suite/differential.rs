//! Every kernel against the f64 reference, in every direction.

use conv_gemm_args::{
    Conv, Conv1d, Padding, Policy, Result, VARIANTS, Variant,
    tensor::{self, MemoryOrder},
};
use testkit::{
    Dtype, Placement, Values, Window,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    check_all, check_random, client, coverage, eighths, per_axis, uniform, with_rank,
};

use super::{check, forcing, probe};

fn operator(direction: Direction) -> &'static str {
    ["conv", "conv d input", "conv d weight", "conv d bias"][direction as usize]
}

/// The variants that a direction has.
fn variants(direction: Direction) -> Vec<Variant> {
    VARIANTS
        .iter()
        .copied()
        .filter(|&variant| direction != Direction::Weight || !variant.loads_halo())
        .collect()
}

fn each_variant(direction: Direction, test: impl Fn(&str, Variant, Dtype)) {
    let obstacle = |variant, dtype| probe(direction, variant, dtype).err();
    coverage::each_variant(operator(direction), &variants(direction), obstacle, test);
}

fn drawn(direction: Direction) {
    each_variant(direction, |name, variant, dtype| {
        let cases = ConvCase::strategy_for(Plain, variant.name());
        // Nearly every case is another kernel to compile.
        check_random(name, if dtype == Dtype::F32 { 2 } else { 1 }, cases, |case| {
            check(case, ConvCheck::new(direction, dtype), forcing(variant)).map(drop)
        });
    });
}

/// Each variant in the first type that it runs in, since the tile's logic is the same in all.
fn around_tiles(direction: Direction) {
    for variant in variants(direction) {
        let runs = |dtype: Dtype| {
            Some((dtype, dtype.is_on(client()).then(|| probe(direction, variant, dtype).ok())??))
        };
        let Some((dtype, plan)) = Dtype::FLOATS.into_iter().find_map(runs) else {
            // The drawn cases list it as not exercised.
            continue;
        };
        let cases = match plan.tile() {
            Some(tile) if variant == Variant::Winograd => ConvCase::unstrided_edges(Plain, tile),
            Some(tile) => ConvCase::tile_edges(Plain, direction, tile),
            None => ConvCase::strip_edges(Plain),
        };
        check_all(variant.name(), cases, |case| {
            check(case, ConvCheck::new(direction, dtype), forcing(variant)).map(drop)
        });
    }
}

macro_rules! in_each_direction {
    ($($name:ident: $direction:expr),+) => {$(
        mod $name {
            use super::*;

            #[test]
            fn every_variant_matches_on_drawn_shapes_and_layouts() {
                drawn($direction);
            }

            #[test]
            fn every_variant_matches_around_its_tile() {
                around_tiles($direction);
            }

            #[test]
            fn every_small_geometry_matches() {
                sweep($direction);
            }
        }
    )+};
}

in_each_direction!(forward: Direction::Forward, grad_input: Direction::Input, grad_weight: Direction::Weight);

fn sweep(direction: Direction) {
    for variant in [Variant::Scalar, Variant::Registers, Variant::FmaNarrow, Variant::Processor] {
        let obstacle = probe(direction, variant, Dtype::F32).err();
        coverage::unless(obstacle, operator(direction), variant.name(), Dtype::F32, || {
            check_all(variant.name(), ConvCase::sweep(Plain), |case| {
                check(case, ConvCheck::new(direction, Dtype::F32), forcing(variant)).map(drop)
            });
        });
    }
}

#[test]
fn the_bias_gradient_matches_on_drawn_shapes_and_layouts() {
    coverage::each_variant(
        operator(Direction::Bias),
        &[Variant::Sum],
        |_, _| None,
        |name, _, dtype| {
            check_random(name, 12, ConvCase::strategy(Plain), |case| {
                check(case, ConvCheck::new(Direction::Bias, dtype), Policy::new()).map(drop)
            });
        },
    );
}

#[test]
fn the_bias_gradient_matches_in_runs_of_every_length_along_either_axis() {
    let placements = [Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST];
    let cases = [1, 2, 4, 8].into_iter().flat_map(|run| {
        placements
            .map(|at| ConvCase::layer(Plain, (1, 3 * run), &[5, 3 * run], Window::new(1, 1, 0), at))
    });
    coverage::each_variant(
        operator(Direction::Bias),
        &[Variant::Sum],
        |_, _| None,
        |name, _, dtype| {
            check_all(name, cases.clone(), |case| {
                check(case, ConvCheck::new(Direction::Bias, dtype), Policy::new()).map(drop)
            });
        },
    );
}

const ALL: [Direction; 4] =
    [Direction::Forward, Direction::Input, Direction::Weight, Direction::Bias];

/// The heuristic's choice, and the staged and depthwise multiplies, on values of the caller's.
fn in_type(dtype: Dtype, values: fn(&[usize], u64) -> Values, absolute: f64) {
    for direction in ALL {
        let how = ConvCheck { values, absolute, ..ConvCheck::new(direction, dtype) };
        for variant in
            [Variant::Registers, Variant::FmaNarrow, Variant::Depthwise, Variant::Processor]
        {
            let obstacle =
                dtype.is_on(client()).then(|| probe(direction, variant, dtype).err()).flatten();
            let ran = if direction == Direction::Bias { Variant::Sum } else { variant };
            coverage::unless(obstacle, operator(direction), ran.name(), dtype, || {
                let name = format!("{direction:?} {variant} {dtype}");
                check_random(&name, 1, ConvCase::strategy(Plain), |case| {
                    check(case, how, forcing(variant)).map(drop)
                });
            });
        }
    }
}

#[test]
fn f64_keeps_its_digits() {
    in_type(Dtype::F64, uniform, 1e-12);
}

#[test]
fn i32_is_exact_beyond_what_f32_holds() {
    in_type(Dtype::I32, |shape, seed| eighths(shape, seed) * 2056.0 + 1.0, 0.0);
}

#[test]
fn the_default_policy_keeps_full_precision() {
    for direction in Direction::GEMMS {
        // An f32 sum of these is off by about 1e-5 at most, and a TF32 one by 1e-3.
        let how =
            ConvCheck { values: uniform, absolute: 1e-4, ..ConvCheck::new(direction, Dtype::F32) };
        check_random(operator(direction), 5, ConvCase::strategy(Plain), |case| {
            check(case, how, Policy::new()).map(drop)
        });
    }
}

#[test]
fn sums_of_16_bit_values_do_not_stall() {
    let point = Window::new(1, 1, 0);
    let (deep, long) =
        (ConvCase::line(Plain, (4096, 1), 1, point), ConvCase::line(Plain, (1, 1), 4096, point));
    for (direction, case) in
        [(Direction::Forward, &deep), (Direction::Weight, &long), (Direction::Bias, &long)]
    {
        for dtype in [Dtype::F16, Dtype::Bf16] {
            for variant in [
                Variant::Scalar,
                Variant::Registers,
                Variant::Depthwise,
                Variant::FmaNarrow,
                Variant::CmmaNarrow,
                Variant::Processor,
            ] {
                let obstacle =
                    dtype.is_on(client()).then(|| probe(direction, variant, dtype).err()).flatten();
                let must_split = (variant, direction) == (Variant::Processor, Direction::Weight);
                let obstacle = obstacle
                    .or_else(|| super::processor::lacks_long_loops().filter(|_| must_split));
                coverage::unless(
                    obstacle,
                    &format!("{} long sums", operator(direction)),
                    variant.name(),
                    dtype,
                    || {
                        let how = ConvCheck {
                            values: |shape, _| Values::ones(shape),
                            ..ConvCheck::new(direction, dtype)
                        };
                        // With no workspace, one unit has the whole sum.
                        let alone = if direction == Direction::Forward { usize::MAX } else { 0 };
                        check(case, how, forcing(variant).workspace_limit(alone)).unwrap();
                    },
                );
            }
        }
    }
}

#[test]
fn both_gradients_are_adjoint_to_the_forward_pass() {
    let upload = |values: &Values| {
        let singles: Vec<f32> = values.iter().map(|&value| value as f32).collect();
        tensor::upload(client(), values.shape(), &singles)
    };
    let dot = |left: &Values, right| -> Result<f64> {
        Ok(left
            .iter()
            .zip(tensor::download::<f32>(client(), &right)?)
            .map(|(left, right)| left * f64::from(right))
            .sum())
    };
    check_random("adjoint", 8, ConvCase::strategy(Plain), |case| {
        let [x, w, dy] = [case.input_shape(), case.weight_shape(), case.output_shape()]
            .map(|shape| eighths(&shape, case.seed));
        let (input, weight, gradient) = (upload(&x)?, upload(&w)?, upload(&dy)?);
        with_rank!(case.size.len(), D in [1, 2, 3] => {
            let conv = testkit::with_windows!(Conv::<D>::new(), D, case);
            let (size, kernel) = (per_axis(&case.size, |&size| size), per_axis(&case.windows, |window| window.kernel));
            let forward = dot(&dy, conv.forward(client(), &input, &weight, None)?)?;
            assert_eq!(dot(&x, conv.backward_input(client(), &gradient, &weight, size)?)?, forward);
            assert_eq!(dot(&w, conv.backward_weight(client(), &input, &gradient, kernel)?)?, forward);
        });
        Ok(())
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
            // Few channels have their taps masked, and many have them compared.
            for channels in [(8, 8), (2, 8)] {
                let case = ConvCase { channels, ..ConvCase::wide_coordinates(Plain) };
                for direction in [Direction::Forward, Direction::Weight] {
                    check(&case, ConvCheck::new(direction, Dtype::F32), Policy::new()).unwrap();
                }
            }
        },
    );
}

#[test]
fn an_empty_batch_gives_empty_images_and_zero_gradients() {
    let case = ConvCase {
        batch: 0,
        output: Placement::STRIDED,
        ..ConvCase::line(Plain, (2, 3), 4, Window::new(3, 1, 0))
    };
    for direction in ALL {
        check(&case, ConvCheck::new(direction, Dtype::F32), Policy::new()).unwrap();
    }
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
