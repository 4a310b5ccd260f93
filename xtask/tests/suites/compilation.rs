//! What CubeCL is asked to compile, as its own log tells.

use std::{env, fs, path::Path, thread, time::Duration};

use conv_core::{
    PadMode, Policy,
    internal::{Device, DeviceKind},
    tensor::{self, MemoryOrder},
};
use conv_gemm_args::Conv1d;
use conv_transpose::ConvTranspose1d;
use im2col::Unfold1d;
use testkit::{Dtype, Placement, blank, client, coverage, in_own_process};

use crate::catalogue::{self, Args, Kind, Scene};

const LOG_VARIABLE: &str = "CUBECL_DEBUG_LOG";
const KERNEL_START: &str = "[START_KERNEL_COMPILATION]";
/// WebGPU's default limit.
const STORAGE_BUFFERS: usize = 8;

#[test]
fn new_sizes_compile_nothing_and_no_kernel_binds_more_than_webgpu_allows() {
    with_a_log("every operator", check_every_operator);
}

#[test]
fn neither_a_stream_nor_a_call_that_was_compiled_ahead_compiles_anything() {
    with_a_log("streams", |log| {
        let [weight, signal] = [[8, 8, 4], [1, 8, 300]].map(|shape| blank(&shape, Dtype::F32));
        let unbacked = |frames| {
            tensor::placeholder(client(), [1, 8, frames], signal.dtype, MemoryOrder::ChannelsFirst)
        };
        let (chunk, conv) = (
            unbacked(16).unwrap(),
            Conv1d::new().stride(2).padding(2).padding_mode(PadMode::Reflect),
        );
        let streams = [
            conv.stream(client(), &chunk, &weight, None),
            ConvTranspose1d::new().stride(2).padding(1).stream(client(), &chunk, &weight, None),
        ];
        conv.plan(client(), &unbacked(300).unwrap(), &weight, None)
            .unwrap()
            .compile(client())
            .unwrap();
        let ahead = compiled(log, 1);

        conv.forward(client(), &signal, &weight, None).unwrap();
        for mut stream in streams.map(Result::unwrap) {
            for frames in [1, 16, 1, 2, 3, 300, 7] {
                stream.push(&tensor::narrow(&signal, 2, ..frames).unwrap()).unwrap();
            }
            stream.flush().unwrap();
        }
        assert!(ahead.len() > 3, "the log has only {} kernels", ahead.len());
        expect_none_after(&ahead, log);
    });
}

fn with_a_log(subject: &str, check: fn(&Path)) {
    let obstacle = (Device::of(client()).kind == DeviceKind::Processor)
        .then(|| "the runtime logs no kernels".into());
    coverage::unless(obstacle, subject, "compiled once", Dtype::F32, || {
        // CubeCL reads the variable once.
        let log = tempfile::NamedTempFile::new().unwrap();
        in_own_process(
            |command| _ = command.env(LOG_VARIABLE, log.path()),
            || check(env::var_os(LOG_VARIABLE).unwrap().as_ref()),
        );
    });
}

fn check_every_operator(log: &Path) {
    let run_all = |image, size| {
        let args =
            Args { image, size, policy: Policy::new().deterministic(true), ..Args::default() };
        for entry in catalogue::all().iter().filter(|entry| entry.kind == Kind::New) {
            let scene = Scene::new(entry, &args, Placement::CHANNELS_LAST);
            scene.results(&(entry.call)(&args, &scene.operands()).unwrap().tensors).unwrap();
        }
    };
    run_all([3, 4, 5, 10, 14], [3, 4, 5]);
    let first = compiled(log, 1);
    run_all([4, 4, 7, 10, 18], [4, 4, 7]);

    assert!(first.len() > 20, "the log has only {} kernels", first.len());
    expect_none_after(&first, log);
    for kernel in first {
        assert!(kernel.matches("var<storage").count() <= STORAGE_BUFFERS, "{}", heading(&kernel));
    }
}

fn expect_none_after(first: &[String], log: &Path) {
    let later = compiled(log, 2).split_off(first.len());
    assert!(later.is_empty(), "{:#?}", Vec::from_iter(later.iter().map(|kernel| heading(kernel))));
}

/// The log's entries so far. It is written in the background, so each call compiles a marker, of a
/// type that no other kernel here has, and waits until that appears.
fn compiled(log: &Path, markers: usize) -> Vec<String> {
    let columns = Unfold1d::new(1).forward(client(), &blank(&[1, markers, 1], Dtype::I32)).unwrap();
    tensor::download::<i32>(client(), &columns).unwrap();
    for _ in 0..6000 {
        let text = fs::read_to_string(log).unwrap();
        let (found, kernels): (Vec<_>, Vec<_>) = text
            .split(KERNEL_START)
            .skip(1)
            .map(String::from)
            .partition(|kernel| is_marker(kernel));
        if found.len() == markers {
            return kernels;
        }
        thread::sleep(Duration::from_millis(10));
    }
    panic!("the marker never reached the log");
}

fn is_marker(kernel: &str) -> bool {
    let heading = heading(kernel).to_lowercase();
    heading.contains("spread") && heading.contains("i32")
}

/// The kernel's name and compile-time arguments.
fn heading(kernel: &str) -> &str {
    kernel.split("source:").next().unwrap_or(kernel)
}
