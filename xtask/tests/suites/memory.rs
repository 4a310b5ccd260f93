//! A device that has run out of memory gives typed errors, and works again once some is free.
//!
//! These tests fill the device, so they are ignored unless asked for. `docs/architecture.md` has the command.

use conv_core::{
    Error, Policy, Result, Strategy,
    tensor::{self, TensorHandle},
};
use conv_gemm_args::Conv2d;
use testkit::client;

const MIB: usize = (1 << 20) / size_of::<f32>();

fn ones(shape: &[usize]) -> Result<TensorHandle> {
    tensor::upload(client(), shape, &vec![1.0f32; shape.iter().product()])
}

/// Tensors that leave no room for another of 8 MiB.
fn fill_device() -> Vec<TensorHandle> {
    let mut ballast = Vec::new();
    for size in [100 * MIB, 8 * MIB] {
        let refusal = loop {
            match ones(&[size]) {
                Ok(tensor) => ballast.push(tensor),
                Err(error) => break error,
            }
            assert!(ballast.len() < 100, "this device is too large to fill");
        };
        assert_eq!(refusal, Error::OutOfMemory { bytes: size * size_of::<f32>() });
    }
    ballast
}

fn all_are(tensor: &TensorHandle, expected: f32) -> Result<bool> {
    Ok(tensor::download::<f32>(client(), tensor)?.iter().all(|&value| value == expected))
}

#[test]
#[ignore = "fills the device"]
fn an_upload_that_does_not_fit_is_refused_and_a_later_one_works() -> Result<()> {
    drop(fill_device());
    assert!(all_are(&ones(&[100 * MIB])?, 1.0)?);
    Ok(())
}

#[test]
#[ignore = "fills the device"]
fn a_large_tensor_can_be_downloaded_from_a_full_device() -> Result<()> {
    assert!(all_are(&ones(&[1])?, 1.0)?);
    assert!(all_are(&fill_device()[0], 1.0)?);
    Ok(())
}

#[test]
#[ignore = "fills the device"]
fn tuning_waits_until_there_is_room() -> Result<()> {
    let (input, weight) = (ones(&[1, 4, 256, 256])?, ones(&[128, 4, 1, 1])?);
    let conv = Conv2d::new().policy(Policy::new().strategy(Strategy::Autotune));
    let sums_match = || all_are(&conv.forward(client(), &input, &weight, None)?, 4.0);
    let ballast = fill_device();
    let failure = sums_match();
    assert!(matches!(failure, Err(Error::Device { .. })), "{failure:?}");
    drop(ballast);
    assert!(sums_match()?);
    Ok(())
}

#[test]
#[ignore = "fills the device"]
fn a_packed_weight_or_a_stream_s_outputs_that_do_not_fit_are_refused_until_they_do() -> Result<()> {
    let (conv, input, weight) =
        (Conv2d::new(), ones(&[1, 2048, 1, 1])?, ones(&[2048, 2048, 1, 1])?);
    let chunk = ones(&[1, 4, 256, 256])?;
    let mut stream = conv.stream(client(), &chunk, &ones(&[128, 4, 1, 1])?, None)?;
    let ballast = fill_device();
    for refusal in [conv.pack_weight(client(), &input, &weight).err(), stream.push(&chunk).err()] {
        assert!(matches!(refusal, Some(Error::OutOfMemory { .. })), "{refusal:?}");
    }
    drop(ballast);
    let packed = conv.pack_weight(client(), &input, &weight)?;
    assert!(all_are(&conv.forward(client(), &input, &packed, None)?, 2048.0)?);
    assert!(all_are(&stream.push(&chunk)?.expect("a chunk completes its rows"), 4.0)?);
    Ok(())
}
