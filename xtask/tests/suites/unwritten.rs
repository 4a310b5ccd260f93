//! What outlives a call, as a packed weight, a stream or a tuner's choice does, was really written.

use conv_core::{
    Error, Policy, Result, Strategy,
    cubecl::dry_run::DryRun,
    tensor::{self, TensorHandle},
};
use conv_gemm_args::Conv1d;
use conv_transpose::ConvTranspose1d;
use testkit::{Dtype, client, in_own_process};

const CHANNELS: usize = 8;

fn filled(shape: [usize; 3], value: f32) -> TensorHandle {
    tensor::upload(client(), shape, &vec![value; shape.iter().product()]).unwrap()
}

/// A tensor as a call leaves it on a full device.
fn never_allocated(shape: [usize; 3]) -> TensorHandle {
    let strides = [shape[1] * shape[2], shape[2], 1];
    TensorHandle::new(client().empty(1 << 50), shape, strides, Dtype::F32.elem())
}

#[track_caller]
fn expect_all(output: &TensorHandle, sum: f32) {
    let found = tensor::download::<f32>(client(), output).unwrap();
    assert!(found.iter().all(|&value| value == sum), "expected {sum}: {found:?}");
}

#[test]
fn what_a_dry_run_packs_streams_or_tunes_serves_real_calls() {
    let test = || -> Result<()> {
        let (signal, weight) =
            (filled([1, CHANNELS, 9], 1.0), filled([CHANNELS, CHANNELS, 3], 0.5));
        let (conv, upsample) = (Conv1d::new(), ConvTranspose1d::new().stride(3));
        let tuned = conv.policy(Policy::new().strategy(Strategy::Autotune).workspace_limit(4096));

        let dry = DryRun::new();
        let packed = conv.pack_weight(client(), &signal, &weight)?;
        let packed_transposed = upsample.pack_weight(client(), &signal, &weight)?;
        let mut stream = conv.stream(client(), &signal, &weight, None)?;
        stream.push(&signal)?;
        stream.reset();
        tuned.forward(client(), &signal, &weight, None)?;
        drop(dry);

        expect_all(&conv.forward(client(), &signal, &packed, None)?, 12.0);
        expect_all(&upsample.forward(client(), &signal, &packed_transposed, None)?, 4.0);
        expect_all(&stream.push(&signal)?.unwrap(), 12.0);
        expect_all(&tuned.forward(client(), &signal, &weight, None)?, 12.0);
        Ok(())
    };
    // A dry run holds for every thread.
    in_own_process(|_| (), || test().unwrap());
}

#[test]
fn a_large_transfer_is_reordered_even_in_a_dry_run() {
    let test = || -> Result<()> {
        let (shape, _dry) = ([3, 67, 1001], DryRun::new());
        let values = Vec::from_iter((0..3 * 67 * 1001).map(|index| index as f32));
        let tensor =
            tensor::upload_as(client(), shape, &values, tensor::MemoryOrder::ChannelsLast)?;
        assert_eq!(tensor::download::<f32>(client(), &tensor)?, values);
        // In memory's order, from the second entry of the batch on.
        let stored = tensor::narrow(&tensor::permute(&tensor, [0, 2, 1])?, 0, 1..)?;
        let expected = (67 * 1001..3 * 67 * 1001)
            .map(|at| values[at / (67 * 1001) * 67 * 1001 + at % 67 * 1001 + at / 67 % 1001]);
        assert_eq!(tensor::download::<f32>(client(), &stored)?, Vec::from_iter(expected));
        Ok(())
    };
    in_own_process(|_| (), || test().unwrap());
}

#[test]
fn a_weight_that_was_never_written_is_neither_packed_nor_streamed() {
    let (signal, weight) =
        (filled([1, CHANNELS, 9], 1.0), never_allocated([CHANNELS, CHANNELS, 3]));
    let refusals = [
        Conv1d::new().pack_weight(client(), &signal, &weight).err(),
        ConvTranspose1d::new().pack_weight(client(), &signal, &weight).err(),
        Conv1d::new().stream(client(), &signal, &weight, None).err(),
    ];
    for refusal in refusals {
        assert!(matches!(refusal, Some(Error::Device { .. })), "{refusal:?}");
    }
}

#[test]
fn a_chunk_that_was_never_written_is_refused_and_leaves_the_stream_unchanged() -> Result<()> {
    let (shape, weight) = ([1, CHANNELS, 4], filled([CHANNELS, CHANNELS, 3], 0.5));
    let chunk = filled(shape, 1.0);
    let mut stream = Conv1d::new().stream(client(), &chunk, &weight, None)?;
    stream.push(&chunk)?;
    let refusal = stream.push(&never_allocated(shape)).err();
    assert!(matches!(refusal, Some(Error::Device { .. })), "{refusal:?}");
    let outputs = stream.push(&chunk)?.unwrap();
    assert_eq!(outputs.shape()[..], shape);
    expect_all(&outputs, 12.0);
    Ok(())
}
