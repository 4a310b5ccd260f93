//! Timing launches so that a kernel that failed cannot look fast.

use std::time::{Duration, Instant};

use criterion::Criterion;
use cubecl::{future::block_on, prelude::Client, std::tensor::TensorHandle};

use crate::{Dtype, Failure, Placement, Poisoned, client, describe_device, eighths};

/// The wall time of `count` calls, queued back to back, until the device has finished them.
///
/// It fails if a launch that wrote one of `outputs` did.
pub fn time_calls<E: Into<Failure>>(
    client: &Client,
    outputs: &[TensorHandle],
    count: u64,
    call: impl Fn() -> Result<(), E>,
) -> Result<Duration, Failure> {
    let start = Instant::now();
    (0..count).try_for_each(|_| call()).map_err(Into::into)?;
    block_on(client.sync_buffers(outputs.iter().map(|output| &output.handle)))?;
    Ok(start.elapsed())
}

/// Criterion with few samples, since a software device takes long over each.
pub fn criterion() -> Criterion {
    eprintln!("device: {}", describe_device(client()));
    Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_secs(1))
        .measurement_time(Duration::from_secs(3))
}

/// The two layouts that benchmarks run in, with their names.
pub const LAYOUTS: [(&str, Placement); 2] =
    [("channels-first", Placement::CHANNELS_FIRST), ("channels-last", Placement::CHANNELS_LAST)];

/// An f32 operand on the shared device.
pub fn operand(shape: &[usize], placement: Placement) -> TensorHandle {
    Poisoned::input(client(), &eighths(shape, 0), Dtype::F32, placement).tensor
}

/// Registers a benchmark of a call that writes `output`.
pub fn measure<E: Into<Failure>>(
    criterion: &mut Criterion,
    name: &str,
    output: &TensorHandle,
    call: impl Fn() -> Result<(), E>,
) {
    criterion.bench_function(name, |bencher| {
        bencher.iter_custom(|count| {
            time_calls(client(), std::slice::from_ref(output), count, &call)
                .unwrap_or_else(|failure| panic!("{name}: {failure}"))
        });
    });
}
