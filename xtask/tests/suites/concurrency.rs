//! The same bits from any thread, on any run, and from a captured graph, and no memory left by a thread.

use std::{sync::Barrier, thread};

use conv_core::{
    Policy,
    cubecl::MemoryScope,
    internal::{Device, DeviceKind},
    tensor,
};
use testkit::{
    Dtype, Failure, Placement, Values, blank, check_all, client, coverage, in_own_process,
};

use crate::catalogue::{self, Args, Entry, Kind, Scene};

fn deterministic() -> Args {
    Args { policy: Policy::new().deterministic(true), ..Args::default() }
}

fn of_kind(kind: Kind) -> impl Iterator<Item = &'static Entry> {
    catalogue::all().iter().filter(move |entry| entry.kind == kind)
}

fn bits(results: Vec<Values>) -> Vec<u64> {
    results.iter().flatten().map(|value| value.to_bits()).collect()
}

#[test]
fn threads_with_a_stream_each_get_the_bits_of_one_call_at_a_time() {
    const THREADS: usize = 4;
    // Many points on few pixels, so that a sum in any other order would round otherwise.
    let args = Args { size: [6, 10, 12], ..deterministic() };
    let scenes = Vec::from_iter(
        of_kind(Kind::New).map(|entry| Scene::new(entry, &args, Placement::CHANNELS_FIRST)),
    );
    // All are queued before any is read, so that the streams' launches interleave.
    let run_all = || -> Result<Vec<_>, Failure> {
        let queue = |scene: &Scene| (scene.entry.call)(&args, &scene.operands());
        let queued = scenes.iter().map(queue).collect::<Result<Vec<_>, _>>()?;
        scenes
            .iter()
            .zip(queued)
            .map(|(scene, returned)| scene.results(&returned.tensors).map(bits))
            .collect()
    };
    let (alone, start) = (run_all().unwrap(), Barrier::new(THREADS));
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                start.wait();
                for ((scene, found), expected) in scenes.iter().zip(run_all().unwrap()).zip(&alone)
                {
                    assert!(found == *expected, "{:?} gave other bits", scene.entry);
                }
            });
        }
    });
}

#[test]
fn a_thread_gives_its_memory_back_when_it_ends() {
    let reserved = || client().memory_report(MemoryScope::Device).usage().bytes_reserved;
    let serve = move || {
        let image = blank(&[1, 4, 256, 256], Dtype::F32);
        tensor::download::<f32>(client(), &image).unwrap();
        // Nothing waits for this, so it may still be queued when the thread ends.
        pool3d::MaxPool2d::new(2).forward(client(), &image).unwrap();
        reserved()
    };
    in_own_process(
        |_| (),
        || {
            let first = thread::spawn(serve).join().unwrap();
            for _ in 0..60 {
                thread::spawn(serve).join().unwrap();
            }
            // A worker may still be letting go of the last thread's buffers.
            let left = reserved();
            assert!(left < 2 * first, "{left} bytes are left; one thread took {first}");
        },
    );
}

#[test]
fn a_captured_call_writes_nothing_until_it_is_replayed() {
    let obstacle = (Device::of(client()).kind == DeviceKind::Processor)
        .then(|| "the runtime has no graphs".into());
    coverage::unless(obstacle, "every operator", "graph capture", Dtype::F32, || {
        let args = deterministic();
        check_all("captured", of_kind(Kind::Into), |entry| {
            let [warm_up, scene] =
                [(); 2].map(|()| Scene::new(entry, &args, Placement::CHANNELS_FIRST));
            client().graph_prepare()?;
            (entry.call)(&args, &warm_up.operands())?;
            // A thread that ends now must leave the capture the memory of its warm-up.
            thread::spawn(|| drop(blank(&[1], Dtype::F32))).join().expect("an upload works");
            client().start_capture()?;
            (entry.call)(&args, &scene.operands())?;
            let graph = client().stop_capture()?;
            scene.expect_untouched()?;
            // SAFETY: the scene outlives the graph, and nothing else uses its tensors meanwhile.
            unsafe { graph.replay() }?;
            scene.expect_right(&[])
        });
    });
}
