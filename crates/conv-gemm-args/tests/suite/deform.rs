//! Deformable convolution against the f64 reference, in both passes.

use conv_gemm_args::{
    Activation, DeformConv, DeformConv1d, DeformConv2d, DeformGradients, DeformOperands, Error,
    Operand, Plan, Policy, VARIANTS, Variant,
    tensor::{self, MemoryOrder, TensorHandle},
};
use proptest::prelude::*;
use testkit::{
    Dtype, Failure, Placement, Poisoned, Values, Window, blank,
    cases::{ConvCase, ConvKind::Plain, Direction},
    check_all, check_random, client, compare, coverage, eighths,
    reference::{self, Deformable},
    refusal, uniform, with_rank, with_windows,
};

use super::{forcing, probe};

#[derive(Clone, Debug)]
struct Case {
    conv: ConvCase,
    offset_groups: usize,
    offset: Placement,
    mask: Option<Placement>,
    /// Whether the offset and the mask are f32 whatever the images are.
    has_f32_taps: bool,
}

fn cases() -> impl Strategy<Value = Case> {
    let taps = (1..=4usize, Placement::readable(), prop::option::of(Placement::readable()));
    (ConvCase::strategy(Plain), taps, any::<bool>()).prop_map(
        |(conv, (most, offset, mask), has_f32_taps)| {
            let divides = |groups: &usize| conv.input_shape()[1].is_multiple_of(*groups);
            let offset_groups = (1..=most).rfind(divides).unwrap();
            Case { conv, offset_groups, offset, mask, has_f32_taps }
        },
    )
}

fn layer(channels: (usize, usize), size: &[usize], placement: Placement) -> Case {
    let conv = ConvCase::layer(Plain, channels, size, Window::new(3, 1, 1), placement);
    Case { conv, offset_groups: 2, offset: placement, mask: Some(placement), has_f32_taps: true }
}

/// -1, 0 and 1. With offsets in quarters, even bf16 holds every patch and every patch's gradient exactly.
fn signs(shape: &[usize], seed: u64) -> Values {
    (eighths(shape, seed) / 2.0).mapv(f64::round)
}

fn quarters(shape: &[usize], seed: u64) -> Values {
    (eighths(shape, seed) * 5.0).mapv(f64::round) / 4.0
}

struct Check {
    dtype: Dtype,
    policy: Policy,
    values: fn(&[usize], u64) -> Values,
    offsets: fn(&[usize], u64) -> Values,
    absolute: f64,
}

impl Check {
    fn exact(dtype: Dtype, policy: Policy) -> Self {
        Self { dtype, policy, values: signs, offsets: quarters, absolute: 0.0 }
    }

    /// Gives the plans of both passes.
    fn run(&self, case: &Case) -> Result<[Plan; 2], Failure> {
        let (conv, dtype, shape) = (&case.conv, self.dtype, case.conv.output_shape());
        let taps = case.offset_groups * conv.weight_shape()[2..].iter().product::<usize>();
        let for_taps = |channels| [&[conv.batch, channels], &shape[2..]].concat();
        let taps_type = if case.has_f32_taps { Dtype::F32 } else { dtype };
        let values = |shape: &[usize], salt: u64| (self.values)(shape, conv.seed ^ salt);
        // Each operand, and a gradient that lies as it does.
        let pair = |values: Values, dtype, placement| {
            let written = Placement { broadcast: None, ..placement };
            let gradient = Poisoned::output(client(), values.shape(), dtype, written);
            (Poisoned::input(client(), &values, dtype, placement), gradient)
        };
        let input = pair(values(&conv.input_shape(), 1), dtype, conv.input);
        let offsets = (self.offsets)(&for_taps(taps * conv.size.len()), conv.seed);
        let offset = pair(offsets, taps_type, case.offset);
        let weight = pair(values(&conv.weight_shape(), 2), dtype, conv.weight);
        let mask = case.mask.map(|place| pair(values(&for_taps(taps), 3) / 2.0, taps_type, place));
        let bias = conv.bias.map(|place| pair(values(&shape[1..2], 4), dtype, place));
        let (grad_output, output) = pair(values(&shape, 5), dtype, conv.output);

        let operands = DeformOperands {
            mask: mask.as_ref().map(|mask| &mask.0.tensor),
            bias: bias.as_ref().map(|bias| &bias.0.tensor),
            ..DeformOperands::new(&input.0.tensor, &offset.0.tensor, &weight.0.tensor)
        };
        let written = [Some(&input), Some(&offset), Some(&weight), mask.as_ref(), bias.as_ref()];
        let gradients = {
            let [input, offset, weight, mask, bias] =
                written.map(|pair| pair.map(|(_, gradient)| gradient.tensor.clone()));
            DeformGradients { input, offset, weight, mask, bias }
        };
        let plans = with_rank!(conv.size.len(), D in [1, 2, 3] => {
            let operation = with_windows!(DeformConv::<D>::new().policy(self.policy), D, conv);
            operation.forward_into(client(), operands, &output.tensor)?;
            operation.backward_into(client(), operands, &grad_output.tensor, &gradients)?;
            let backward = operation.plan_backward_into(client(), operands, &grad_output.tensor, &gradients)?;
            [operation.plan(client(), operands)?, backward]
        });

        let (mask, bias) =
            (mask.as_ref().map(|mask| mask.0.values()), bias.as_ref().map(|bias| bias.0.values()));
        let expected = Deformable {
            input: &input.0.values(),
            offset: &offset.0.values(),
            weight: &weight.0.values(),
            mask: mask.as_ref(),
            windows: &conv.windows,
            groups: conv.groups,
        };
        output.expect(&expected.forward(bias.as_ref()), self.absolute)?;
        let gradients = expected.backward(&grad_output.values()).into_iter();
        let gradients = gradients.chain([reference::bias_backward(&grad_output.values())]);
        for (index, (pair, expected)) in written.into_iter().zip(gradients).enumerate() {
            let outcome =
                pair.map_or(Ok(()), |(_, gradient)| gradient.expect(&expected, self.absolute));
            outcome.map_err(|failure| format!("gradient {index}: {failure}"))?;
        }
        Ok(plans)
    }
}

fn launches(plan: &Plan, job: &str) -> usize {
    plan.launches().iter().filter(|launch| launch.job().starts_with(job)).count()
}

#[test]
fn drawn_layers_match_in_every_type() {
    coverage::each_variant(
        "deform_conv",
        &["heuristic"],
        |_, _| None,
        |name, _, dtype| {
            check_random(name, if dtype == Dtype::F32 { 6 } else { 3 }, cases(), |case| {
                Check::exact(dtype, Policy::new()).run(case).map(drop)
            });
        },
    );
}

#[test]
fn numbers_with_all_their_digits_match() {
    let offsets = |shape: &[usize], seed| uniform(shape, seed) * 3.0;
    let check = Check {
        values: uniform,
        offsets,
        absolute: 2e-5,
        ..Check::exact(Dtype::F32, Policy::new())
    };
    check.run(&layer((8, 8), &[6, 7], Placement::CHANNELS_FIRST)).unwrap();
}

#[test]
fn every_family_multiplies_block_after_block_in_16_bits() {
    let (case, dtype) = (layer((64, 16), &[21, 20], Placement::CHANNELS_LAST), Dtype::F16);
    let families = [Variant::Registers, Variant::FmaSmall, Variant::CmmaSmall, Variant::MmaSmall];
    for variant in families.into_iter().chain([Variant::Wgmma, Variant::Processor]) {
        assert!(VARIANTS.contains(&variant));
        let obstacle =
            dtype.is_on(client()).then(|| probe(Direction::Weight, variant, dtype).err());
        coverage::unless(obstacle.flatten(), "deform_conv", variant.name(), dtype, || {
            let plans = Check::exact(dtype, forcing(variant).workspace_limit(1 << 20)).run(&case);
            for plan in plans.unwrap_or_else(|failure| panic!("{variant}: {failure}")) {
                assert!(plan.variant() == variant && launches(&plan, "sample") > 1, "{plan}");
            }
        });
    }
}

#[test]
fn little_workspace_cuts_rows_and_channels_in_either_kind_of_sum() {
    let case = layer((8, 2), &[5, 23], Placement::CHANNELS_FIRST);
    check_all("little workspace", [false, true], |&is_deterministic| {
        let policy = Policy::new().deterministic(is_deterministic).workspace_limit(6000);
        for plan in Check::exact(Dtype::F32, policy).run(&case)? {
            assert!(plan.workspace() <= 6000 && launches(&plan, "sample") > 10, "{plan}");
        }
        Ok(())
    });
}

#[test]
fn an_empty_batch_has_zeros_as_its_parameters_gradients() {
    let mut case = layer((2, 2), &[4], Placement::CHANNELS_LAST);
    case.conv.batch = 0;
    Check::exact(Dtype::F32, Policy::new()).run(&case).unwrap();
}

#[test]
fn an_offset_that_is_no_number_or_far_away_samples_nothing() {
    let offsets = |shape: &[usize], seed| {
        let wild = [f64::NAN, f64::INFINITY, -f64::INFINITY, 3e38, -1e10, 4_294_967_296.0, 1e9];
        let mut offsets = quarters(shape, seed);
        offsets
            .iter_mut()
            .step_by(5)
            .zip(wild.iter().cycle())
            .for_each(|(offset, wild)| *offset = *wild);
        offsets
    };
    let check = Check { offsets, ..Check::exact(Dtype::F32, Policy::new()) };
    check.run(&layer((8, 8), &[6, 7], Placement::CHANNELS_FIRST)).unwrap();
}

fn upload(values: &Values) -> TensorHandle {
    Poisoned::input(client(), values, Dtype::F32, Placement::CHANNELS_LAST).tensor
}

fn download(tensor: &TensorHandle) -> Vec<f32> {
    tensor::download(client(), tensor).unwrap()
}

#[test]
fn the_fraction_is_exact_at_the_end_of_a_long_signal() {
    let shape = [1, 1, 1 << 18];
    let signal = upload(&Values::from_shape_fn(&shape[..], |at| (at[2] % 2) as f64));
    let offset = upload(&Values::from_elem(&shape[..], 1.0 / 1024.0));
    let weight = upload(&Values::ones(&[1; 3][..]));
    let output =
        DeformConv1d::new().forward(client(), DeformOperands::new(&signal, &offset, &weight));
    assert!(
        download(&output.unwrap()).chunks(2).all(|pair| pair == [1.0 / 1024.0, 1023.0 / 1024.0])
    );
}

#[test]
fn a_deterministic_input_gradient_has_the_same_bits_on_every_run() {
    let [input, weight, gradient] =
        [&[1, 4, 2, 2], &[4, 4, 3, 3], &[1, 4, 40, 40]].map(|shape| upload(&uniform(shape, 0)));
    // Every tap lands on the same four pixels.
    let offset =
        Values::from_shape_fn(&[1, 18, 40, 40][..], |at| 20.3 - at[2 + at[1] % 2] as f64 - 1.0);
    let offset = upload(&offset);
    let operands = DeformOperands::new(&input, &offset, &weight);
    let conv = DeformConv2d::new().padding(20).policy(Policy::new().deterministic(true));
    let run = || download(&conv.backward(client(), operands, &gradient).unwrap().input.unwrap());
    let first = run();
    assert!(first.iter().all(|&sum| sum != 0.0) && (0..5).all(|_| run() == first));
}

#[test]
fn a_packed_weight_serves_another_size_with_the_whole_epilogue_in_place() {
    let (weight, bias) = (signs(&[8, 8, 3, 3], 0), eighths(&[8], 1));
    let conv = DeformConv2d::new().padding(1).activation(Activation::Relu);
    let usual =
        tensor::placeholder(client(), [1, 8, 32, 32], Dtype::F32.elem(), MemoryOrder::ChannelsLast);
    let packed = conv.pack_weight(client(), &usual.unwrap(), &upload(&weight)).unwrap();
    for [height, width] in [[6, 7], [1, 1]] {
        let (input, offset) =
            (signs(&[2, 8, height, width], 2), quarters(&[2, 18, height, width], 3));
        let output =
            Poisoned::input(client(), &eighths(input.shape(), 4), Dtype::F32, Placement::STRIDED);
        let tensors = [&input, &offset, &bias].map(upload);
        let operands = DeformOperands {
            bias: Some(&tensors[2]),
            residual: Some(&output.tensor),
            ..DeformOperands::new(&tensors[0], &tensors[1], &packed)
        };
        conv.forward_into(client(), operands, &output.tensor).unwrap();
        let (input, offset, weight, windows) =
            (&input, &offset, &weight, &[Window::new(3, 1, 1); 2]);
        let sums = Deformable { input, offset, weight, mask: None, windows, groups: 1 }
            .forward(Some(&bias));
        let expected = (sums + output.values()).mapv(|sum| sum.max(0.0));
        compare(&expected, &output.read().unwrap(), Dtype::F32, 0.0).unwrap();
    }
}

#[test]
fn workspace_does_not_grow_with_the_batch() {
    let workspace = |batch: usize| {
        let [input, offset, weight] = [[batch, 64, 64, 64], [batch, 18, 64, 64], [64, 64, 3, 3]]
            .map(|shape| {
                tensor::placeholder(client(), shape, Dtype::F32.elem(), MemoryOrder::ChannelsLast)
                    .unwrap()
            });
        let conv = DeformConv2d::new().padding(1);
        conv.plan(client(), DeformOperands::new(&input, &offset, &weight)).unwrap().workspace()
    };
    assert_eq!(workspace(24), workspace(96));
    assert!(workspace(96) < 40 << 20);
}

#[test]
fn an_offset_or_a_mask_of_the_wrong_shape_is_refused_with_both_operands_named() {
    let [input, weight] = [[1, 6, 5, 5], [2, 6, 3, 3]].map(|shape| blank(&shape, Dtype::F32));
    for (offset, mask, names) in [
        ([1, 17, 3, 3], None, ["offset", "weight"]),
        ([1, 0, 3, 3], None, ["offset", "weight"]),
        ([1, 72, 3, 3], None, ["offset", "input"]),
        ([2, 18, 3, 3], None, ["offset", "input"]),
        ([1, 18, 3, 5], None, ["offset", "weight"]),
        ([1, 36, 3, 3], Some([1, 9, 3, 3]), ["mask", "offset"]),
        ([1, 18, 3, 3], Some([1, 9, 2, 3]), ["mask", "offset"]),
    ] {
        let (offset, mask) =
            (blank(&offset, Dtype::F32), mask.map(|shape| blank(&shape, Dtype::F32)));
        let operands =
            DeformOperands { mask: mask.as_ref(), ..DeformOperands::new(&input, &offset, &weight) };
        let error = refusal(&[1, 2, 3, 3], |output| {
            DeformConv2d::new().forward_into(client(), operands, output)
        });
        assert!(matches!(error, Error::OffsetChannels { .. } | Error::Extent { .. }));
        assert!(names.iter().all(|name| error.to_string().contains(name)), "{error}");
    }
}

#[test]
fn other_types_and_gradients_that_do_not_exist_are_refused() {
    let [image, offset] = [[1, 1, 4]; 2].map(|shape| blank(&shape, Dtype::F32));
    let (weight, conv) = (blank(&[1; 3], Dtype::F32), DeformConv1d::new());
    let whole = blank(&[1, 1, 4], Dtype::I32);
    let error = conv.forward(client(), DeformOperands::new(&image, &whole, &weight)).unwrap_err();
    assert!(matches!(error, Error::Type { operand: Operand::Offset, .. }), "{error}");
    let error = conv.forward(client(), DeformOperands::new(&whole, &offset, &weight)).unwrap_err();
    assert!(matches!(error, Error::UnsupportedType { operand: Operand::Input, .. }), "{error}");

    let operands = DeformOperands::new(&image, &offset, &weight);
    let for_mask = |gradient: &TensorHandle| {
        let gradients = DeformGradients { mask: Some(gradient.clone()), ..Default::default() };
        conv.backward_into(client(), operands, &image, &gradients)
    };
    assert_eq!(
        refusal(&[1, 1, 4], for_mask),
        Error::Incompatible { option: "grad_mask", with: "no mask" }
    );
    let fused = conv.activation(Activation::Relu).backward(client(), operands, &image);
    assert_eq!(fused.unwrap_err(), Error::FusedActivation);
}
