//! A stream's outputs, joined, are those of one call on the whole signal.

use conv_core::{
    Activation, Error, Operand, PadMode, Padding, Policy, Strategy as Choice, Stream, Variant,
    cubecl::MemoryScope,
    tensor::{self, MemoryOrder, TensorHandle},
};
use conv_gemm_args::{Conv, Conv1d};
use conv_transpose::{ConvTranspose, ConvTranspose1d};
use proptest::prelude::*;
use testkit::{
    Dtype, Failure, Placement, Poisoned, Window, blank,
    cases::{
        ConvCase,
        ConvKind::{self, Plain, Transposed},
    },
    check_all, check_random, client, eighths, per_axis, with_rank, with_windows,
};

/// A layer, the mode of its first axis, its usual chunk, and the lengths of the chunks in turn.
type Streamed = (ConvCase, PadMode, usize, Vec<usize>);

fn drain<const D: usize>(
    stream: &mut Stream<D>,
    signal: &TensorHandle,
    lengths: &[usize],
) -> Result<TensorHandle, Error> {
    let (mut outputs, mut start, end) = (Vec::new(), 0, signal.shape()[2]);
    for length in lengths.iter().chain([&end]) {
        let next = end.min(start + length);
        outputs.extend(stream.push(&tensor::narrow(signal, 2, start..next)?)?);
        start = next;
    }
    outputs.extend(stream.flush()?);
    tensor::concat(client(), &outputs, 2)
}

fn check((case, mode, usual, lengths): &Streamed, policy: Policy) -> Result<(), Failure> {
    let operand = |shape: &[usize], seed, at| {
        Poisoned::input(client(), &eighths(shape, seed), Dtype::F32, at).tensor
    };
    let (signal, weight) = (
        operand(&case.input_shape(), 1, case.input),
        operand(&case.weight_shape(), 2, case.weight),
    );
    let bias = operand(&[case.groups * case.channels.1], 3, Placement::CHANNELS_FIRST);
    let mut shape = case.input_shape();
    shape[2] = *usual;
    let chunk = tensor::placeholder(client(), shape, signal.dtype, MemoryOrder::of(&signal))?;
    let values = |outcome: Result<TensorHandle, Error>| {
        outcome.and_then(|output| {
            Ok((output.shape().to_vec(), tensor::download::<f32>(client(), &output)?))
        })
    };
    macro_rules! compare {
        ($operation:expr) => {{
            let operation =
                with_windows!($operation, D, case).activation(Activation::Relu6).policy(policy);
            let whole = values(operation.forward(client(), &signal, &weight, Some(&bias)));
            let mut stream = operation.stream(client(), &chunk, &weight, Some(&bias))?;
            // The second signal finds what the first left behind.
            for lengths in [lengths, &vec![*usual; 8]] {
                let joined = values(drain(&mut stream, &signal, lengths));
                if joined != whole {
                    return Err(format!("{joined:?}; expected {whole:?}").into());
                }
                if whole.is_err() {
                    stream.reset();
                }
            }
        }};
    }
    with_rank!(case.size.len(), D in [1, 2, 3] => match case.kind {
        Plain => compare!(Conv::<D>::new().padding_mode(*mode)),
        Transposed => compare!(ConvTranspose::<D>::new().output_padding(per_axis::<D, _, _>(&case.output_padding, |&extra| extra))),
    });
    Ok(())
}

/// Some of these signals are too short for their layer, and the stream must then give the same error.
fn signals(kind: ConvKind) -> impl Strategy<Value = Streamed> {
    let window = (1..=5usize, 1..=5usize, (0..=7usize, 0..=7usize), 1..=3usize);
    let modes = prop::sample::select(vec![PadMode::Zeros, PadMode::Replicate, PadMode::Reflect]);
    let lengths = prop::collection::vec(prop_oneof![0..=2usize, 0..=12usize], 0..8);
    (window, 0..5usize, 1..=24usize, modes, 1..=7usize, lengths).prop_map(
        move |((kernel, stride, padding, dilation), extra, size, mode, usual, lengths)| {
            let case =
                ConvCase::line(kind, (2, 3), size, Window { kernel, stride, padding, dilation });
            (
                ConvCase { output_padding: vec![extra % stride.max(dilation)], ..case },
                mode,
                usual,
                lengths,
            )
        },
    )
}

/// The baseline has few compiled forms, so it can meet many geometries.
#[test]
fn any_stride_dilation_padding_and_chunking_gives_the_whole_call_s_output() {
    let scalar = Policy::new().strategy(Choice::Force(Variant::Scalar));
    for kind in [Plain, Transposed] {
        check_random(&format!("{kind:?} signals"), 200, signals(kind), |streamed| {
            check(streamed, scalar)
        });
    }
}

#[test]
fn the_chosen_kernels_stream_sound_and_video() {
    let (first, last) = (Placement::CHANNELS_FIRST, Placement::CHANNELS_LAST);
    let causal =
        |kernel, stride| Window { padding: (kernel - stride, 0), ..Window::new(kernel, stride, 0) };
    let mut video = ConvCase::layer(Plain, (4, 8), &[7, 5, 6], Window::new(3, 1, 1), last);
    video.windows[0] = causal(3, 1);
    let cases = [
        (video, PadMode::Replicate, 2, vec![1, 4]),
        (
            ConvCase::layer(Plain, (8, 16), &[90], causal(8, 4), first),
            PadMode::Reflect,
            16,
            vec![1, 1, 40],
        ),
        (
            ConvCase::layer(Transposed, (16, 8), &[30], Window::new(16, 8, 4), first),
            PadMode::Zeros,
            4,
            vec![1, 9],
        ),
    ];
    check_all("layers", cases, |streamed| check(streamed, Policy::new()));
}

#[test]
fn memory_does_not_grow_with_the_signal() -> Result<(), Failure> {
    let [chunk, weight] = [[1, 4, 5], [4, 4, 7]].map(|shape| blank(&shape, Dtype::F32));
    let mut stream = Conv1d::new().stride(2).padding(3).stream(client(), &chunk, &weight, None)?;
    let mut in_use_after = |chunks| -> Result<u64, Failure> {
        (0..chunks).try_for_each(|_| stream.push(&chunk).map(drop))?;
        cubecl::future::block_on(client().sync())?;
        client().memory_cleanup()?;
        Ok(client().memory_report(MemoryScope::CurrentStream).usage().bytes_in_use)
    };
    assert_eq!(in_use_after(4)?, in_use_after(200)?);
    Ok(())
}

#[test]
fn what_cannot_stream_is_named_and_a_bad_chunk_changes_nothing() -> Result<(), Failure> {
    let signal = tensor::upload(client(), [1, 1, 2], &[1.0f32, 2.0])?;
    for refusal in [
        Conv1d::new().padding(1).padding_mode(PadMode::Circular).stream(
            client(),
            &signal,
            &signal,
            None,
        ),
        Conv1d::new().stride(2).padding(Padding::Same).stream(client(), &signal, &signal, None),
        ConvTranspose1d::new().output_size(3).stream(client(), &signal, &signal, None),
    ] {
        assert!(matches!(refusal, Err(Error::Incompatible { .. })), "{refusal:?}");
    }

    let mut stream =
        Conv1d::new().padding(Padding::Same).stream(client(), &signal, &signal, None)?;
    assert!(stream.flush()?.is_none());
    let mut outputs = Vec::from_iter(stream.push(&signal)?);
    let wide = stream.push(&blank(&[1, 2, 2], Dtype::F32)).unwrap_err();
    assert_eq!(wide, Error::Extent { operand: Operand::Input, axis: 1, expected: 1, found: 2 });
    assert!(matches!(stream.push(&blank(&[1, 1, 2], Dtype::I32)), Err(Error::Type { .. })));
    assert!(matches!(stream.push(&blank(&[2], Dtype::F32)), Err(Error::Rank { .. })));
    outputs.extend(stream.push(&signal)?.into_iter().chain(stream.flush()?));
    let joined = tensor::concat(client(), &outputs, 2)?;
    assert_eq!(tensor::download::<f32>(client(), &joined)?, [5.0, 4.0, 5.0, 2.0]);
    Ok(())
}
