//! Outputs that share a buffer with an operand.

use conv_gemm_args::{
    Activation, Conv1d, Error, Operand, Policy, Strategy, Variant,
    tensor::{self, MemoryOrder},
};
use testkit::{
    Dtype, Failure, Placement, Poisoned, Window,
    cases::{ConvCase, ConvCheck, ConvKind::Plain, Direction},
    check_all, client, coverage, eighths,
    ndarray::s,
    reference,
};

use super::{check_fused, forcing, probe};

const FIRST: Placement = Placement::CHANNELS_FIRST;
const LAST: Placement = Placement::CHANNELS_LAST;

fn check_in_place(case: &ConvCase, dtype: Dtype, policy: Policy) -> Result<(), Failure> {
    let how = ConvCheck {
        in_place: true,
        activation: |sum| sum.max(0.0),
        ..ConvCheck::new(Direction::Forward, dtype)
    };
    check_fused(case, how, policy, Activation::Relu).map(drop)
}

#[test]
fn each_family_adds_an_output_that_is_its_own_residual_once() {
    use Variant::*;
    let layer = |channels, at| ConvCase::layer(Plain, channels, &[21], Window::new(3, 1, 1), at);
    let grouped = |at| ConvCase { groups: 19, ..layer((1, 1), at) };
    for (variant, dtype, cases) in [
        (Scalar, Dtype::F32, vec![layer((2, 3), Placement::STRIDED)]),
        (Registers, Dtype::F32, vec![layer((2, 12), LAST)]),
        (Depthwise, Dtype::F32, vec![grouped(LAST)]),
        // The second has so few tiles and so long a K that it is split.
        (FmaSmall, Dtype::F32, vec![layer((8, 20), FIRST), layer((512, 8), LAST)]),
        (MmaSmall, Dtype::F16, vec![layer((8, 24), LAST)]),
        (Wgmma, Dtype::F16, vec![layer((64, 72), LAST)]),
        (
            Processor,
            Dtype::F32,
            vec![layer((2, 19), FIRST), layer((2, 19), LAST), grouped(FIRST), grouped(LAST)],
        ),
    ] {
        let obstacle =
            dtype.is_on(client()).then(|| probe(Direction::Forward, variant, dtype).err());
        coverage::unless(obstacle.flatten(), "conv in place", variant.name(), dtype, || {
            check_all(variant.name(), cases, |case| check_in_place(case, dtype, forcing(variant)));
        });
    }
    let tuned = Policy::new().strategy(Strategy::Autotune);
    check_in_place(&layer((2, 12), LAST), Dtype::F32, tuned).unwrap();
}

#[test]
fn a_dense_block_reads_some_channels_of_a_buffer_and_writes_others() {
    check_all("dense block", [FIRST, LAST, Placement::STRIDED], |&placement| {
        let features = Poisoned::input(client(), &eighths(&[2, 12, 9], 1), Dtype::F32, placement);
        let weight = Poisoned::input(client(), &eighths(&[4, 8, 3], 2), Dtype::F32, FIRST);
        let channels = |range| tensor::narrow(&features.tensor, 1, range);
        let grow = |to| {
            Conv1d::new().padding(1).forward_into(
                client(),
                &channels(0..8)?,
                &weight.tensor,
                None,
                &channels(to)?,
            )
        };
        assert_eq!(
            grow(7..11),
            Err(Error::Aliased { operand: Operand::Output, other: Operand::Input })
        );
        grow(8..12)?;

        let mut expected = features.values();
        let read = expected.slice(s![.., ..8, ..]).to_owned().into_dyn();
        let grown = reference::conv(&read, &weight.values(), None, &[Window::new(3, 1, 1)], 1);
        expected.slice_mut(s![.., 8.., ..]).assign(&grown);
        features.expect(&expected, 0.0)
    });
}

#[test]
fn a_placeholder_plans_and_packs_and_is_never_read() -> Result<(), Error> {
    let dtype = Dtype::F32.elem();
    let input = tensor::placeholder(client(), [1, 1, 2], dtype, MemoryOrder::ChannelsFirst)?;
    let (conv, weight) = (Conv1d::new(), tensor::upload(client(), [1, 1, 1], &[3.0f32])?);
    let packed = conv.pack_weight(client(), &input, &weight)?;
    conv.plan(client(), &input, &packed, None)?.compile(client())?;
    let refused = conv.forward(client(), &input, &packed, None).unwrap_err();
    assert_eq!(refused, Error::Placeholder { operand: Operand::Input });
    let output = conv.forward(client(), &weight, &packed, None)?;
    assert_eq!(tensor::download::<f32>(client(), &output)?, [9.0]);
    Ok(())
}
