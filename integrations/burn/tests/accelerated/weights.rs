//! The packed copies of weights: made once, never stale, and freed with their weights.

use std::{cell::RefCell, thread};

use burn::{
    backend::DispatchDevice,
    module::Module,
    nn::conv::{Conv2d, Conv2dConfig},
    optim::{GradientsParams, SgdConfig},
    tensor::{Device, Tensor, capture, module, ops::ConvOptions, s},
};
use conv_core::cubecl::{MemoryScope, dry_run::DryRun};
use testkit::{Dtype, Values, Window, compare, in_own_process, reference};

use crate::{constant, drawn, settled, turn, values};

fn filled(shape: [usize; 4], value: f64) -> Tensor<4> {
    constant(&Values::from_elem(&shape[..], value), &Device::default())
}

/// Its outputs are fewer than its weight's taps, as those of a weight gradient in disguise are.
fn convolved(input: &Tensor<4>, weight: &Tensor<4>) -> Tensor<4> {
    module::conv2d(input.clone(), weight.clone(), None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1))
}

/// An input and a weight whose every sum is 36.
fn operands() -> [Tensor<4>; 2] {
    [filled([1, 8, 4, 4], 1.0), filled([8, 8, 3, 3], 0.5)]
}

#[track_caller]
fn expect_all(output: &Tensor<4>, sum: f64) {
    let found = values(output);
    assert!(found.iter().all(|&value| value == sum), "expected {sum}: {found}");
}

#[test]
fn a_weight_is_packed_once_is_never_stale_and_is_freed_with_its_copy() {
    let _turn = turn();
    let (device, start) = (Device::default().autodiff(), settled());
    let config = Conv2dConfig::new([3, 4], [3; 2]).with_bias(false);
    let input = drawn([1, 3, 5, 5], &device);
    let expect_current = |layer: &Conv2d, packings: usize| {
        let expected = reference::conv(
            &values(&input),
            &values(&layer.weight.val()),
            None,
            &[Window::new(3, 1, 0); 2],
            1,
        );
        for _ in 0..3 {
            let output = layer.valid().forward(input.clone().inner());
            compare(&expected, &values(&output), Dtype::F32, 1e-5).unwrap();
        }
        assert_eq!(settled().packings(), start.packings() + packings);
    };

    let layer = config.init(&device);
    expect_current(&layer, 1);
    let with_one_copy = settled().packed_bytes();
    assert!(with_one_copy > start.packed_bytes());

    let gradients = GradientsParams::from_grads(layer.forward(input.clone()).backward(), &layer);
    let layer = SgdConfig::new().init().step(0.5, layer, gradients);
    expect_current(&layer, 2);
    let layer = layer.try_load_record(config.init(&device).into_record()).unwrap();
    expect_current(&layer, 3);
    assert_eq!(settled().packed_bytes(), with_one_copy);

    drop(layer);
    assert_eq!(settled().packed_bytes(), start.packed_bytes());
}

#[test]
fn a_warm_up_in_a_dry_run_leaves_the_right_copy() {
    let _turn = turn();
    let ([input, weight], start) = (operands(), settled());
    {
        let _dry = DryRun::new();
        let _unwritten = convolved(&input, &weight);
        settled();
    }
    expect_all(&convolved(&input, &weight), 36.0);
    assert_eq!(settled().packings(), start.packings() + 1);
}

#[test]
fn a_graph_reads_the_weight_as_it_is_at_each_replay() {
    let _turn = turn();
    let [input, weight] = operands();
    expect_all(&convolved(&input, &weight), 36.0);
    let weight = RefCell::new(weight);
    let mut graph = capture(&Device::default(), || convolved(&input, &weight.borrow()));
    for sum in [36.0, 72.0, 144.0] {
        expect_all(&convolved(&input, &weight.borrow()), sum);
        // SAFETY: the graph's tensors live on in their buffers, and nothing else uses them meanwhile.
        expect_all(unsafe { graph.replay() }, sum);
        weight.borrow_mut().inplace(|weight| weight * 2.0);
        settled();
    }
}

#[test]
fn a_weight_that_a_graph_writes_is_read_afresh_and_other_weights_keep_their_copies() {
    // A weight that is made between two captures gets no copy.
    in_own_process(|_| (), beside_the_only_graph);
}

fn beside_the_only_graph() {
    let _turn = turn();
    let [input, older] = operands();
    let trained = RefCell::new(filled([8, 8, 3, 3], 0.5));
    let mut step =
        capture(&Device::default(), || trained.borrow_mut().inplace(|weight| weight + 1.0));
    for _ in 0..3 {
        // SAFETY: as above.
        unsafe { step.replay() };
        let sum = 72.0 * values(&trained.borrow())[[0; 4]];
        expect_all(&convolved(&input, &trained.borrow()), sum);
    }
    let ([_, newer], start) = (operands(), settled());
    for weight in [&older, &newer, &older, &newer] {
        expect_all(&convolved(&input, weight), 36.0);
    }
    assert_eq!(settled().packings(), start.packings() + 2);
}

#[test]
fn threads_share_one_copy_until_the_weight_changes_in_place() {
    let _turn = turn();
    let ([input, mut weight], start) = (operands(), settled());
    for (packings, sum) in [(1, 36.0), (2, 72.0)] {
        thread::scope(|scope| {
            scope.spawn(|| (0..3).for_each(|_| expect_all(&convolved(&input, &weight), sum)));
            // As a server does that clones its model for each request.
            scope.spawn(|| {
                (0..3).for_each(|_| expect_all(&convolved(&input, &weight.clone()), sum))
            });
        });
        expect_all(&convolved(&input, &weight), sum);
        assert_eq!(settled().packings(), start.packings() + packings);
        weight.inplace(|weight| weight * 2.0);
    }
    assert_eq!(settled().packed_bytes(), start.packed_bytes());
}

#[test]
fn a_weight_that_goes_without_an_operation_loses_its_copy_at_the_next_one() {
    let _turn = turn();
    let ends: [fn(Tensor<4>); 2] = [
        |weight| drop(weight.into_data()),
        |weight| thread::spawn(|| drop(weight)).join().unwrap(),
    ];
    let [input, other] = operands();
    expect_all(&convolved(&input, &other), 36.0);
    for end in ends {
        let ([_, weight], start) = (operands(), settled());
        expect_all(&convolved(&input, &weight), 36.0);
        assert!(settled().packed_bytes() > start.packed_bytes());
        end(weight);
        expect_all(&convolved(&input, &other), 36.0);
        assert_eq!(settled().packed_bytes(), start.packed_bytes());
    }
}

#[test]
fn threads_that_have_ended_leave_no_memory() {
    in_own_process(
        |_| (),
        || {
            let _turn = turn();
            let (input, weight) = (filled([1, 8, 200, 200], 1.0), filled([8, 8, 3, 3], 0.5));
            let device = Device::default();
            let DispatchDevice::Cube(device) = device.as_dispatch() else { panic!("{device:?}") };
            let serve = |_| {
                // On wgpu, each stream keeps the buffer through which Burn has read, so little is read.
                let corner = || convolved(&input, &weight).slice(s![.., .., ..1, ..1]) + 0.0;
                thread::scope(|scope| _ = scope.spawn(|| expect_all(&corner(), 36.0)));
                device.client().memory_report(MemoryScope::Device).usage().bytes_reserved
            };
            // CubeCL has 128 streams, and later threads get them again.
            let reserved = Vec::from_iter((0..200).map(serve));
            assert!(reserved[199] < 2 * reserved[1], "{reserved:?}");
        },
    );
}

#[test]
#[ignore = "fills the device"]
fn a_weight_that_first_met_a_full_device_works_once_there_is_room() {
    let _turn = turn();
    let (device, input) = (Device::default(), filled([1, 512, 3, 3], 1.0));
    let [other, weight] = [(); 2].map(|()| filled([1024, 512, 3, 3], 0.5));
    expect_all(&convolved(&input, &other), 2304.0);
    let ballast = Vec::from_iter((0..640).map(|_| Tensor::<1>::empty([4 << 20], &device)));
    assert!(
        convolved(&input, &weight).try_into_data().is_err(),
        "this device is too large to fill"
    );
    drop(ballast);
    settled();
    expect_all(&convolved(&input, &weight), 2304.0);
}
