//! Batch norms and other scales that are folded into a weight: right, made once, and never stale.

use burn::{
    module::{Module, Param, RunningState},
    nn::{
        BatchNorm, BatchNormConfig,
        conv::{Conv2d, Conv2dConfig},
    },
    optim::{GradientsParams, SgdConfig},
    tensor::{
        DType, Device, Tensor, activation, module,
        ops::{ConvOptions, ConvTransposeOptions},
    },
};
use testkit::{Values, uniform};

use crate::{Counted, constant, drawn, settled, turn, values, with_burn_s_kernels};

const CHANNELS: usize = 4;

fn vector(entries: [f32; CHANNELS], device: &Device) -> Tensor<1> {
    Tensor::from_floats(entries, device)
}

/// One of its channels has a gamma of 0, and another a variance of 0.
fn norm(epsilon: f64, device: &Device) -> BatchNorm {
    let mut norm = BatchNormConfig::new(CHANNELS).with_epsilon(epsilon).init(device);
    norm.gamma = Param::from_tensor(vector([0.0, 1.5, -0.5, 1.0], device));
    norm.beta = Param::from_tensor(vector([0.25, 0.0, 1.0, -1.0], device));
    norm.running_mean = RunningState::new(vector([1.0, -0.5, 0.0, 0.125], device));
    norm.running_var = RunningState::new(vector([2.0, 0.0, 0.5, 1.0], device));
    norm
}

#[derive(Module, Debug)]
struct Block {
    conv: Conv2d,
    norm: BatchNorm,
}

impl Block {
    fn new(seed: u64, device: &Device) -> Self {
        let mut conv = Conv2dConfig::new([3, CHANNELS], [3; 2]).init(device);
        conv.weight = Param::from_tensor(constant(&uniform(&[CHANNELS, 3, 3, 3], seed), device));
        conv.bias = Some(Param::from_tensor(constant(&uniform(&[CHANNELS], seed), device)));
        Self { conv, norm: norm(1e-2, device) }
    }

    fn forward(&self, device: &Device) -> Tensor<4> {
        let (input, residual) = (drawn([2, 3, 5, 6], device), drawn([2, CHANNELS, 3, 4], device));
        activation::relu(self.norm.forward(self.conv.forward(input)) + residual)
    }

    /// The second time, a folded weight would be served.
    fn twice(&self, device: &Device) -> [Values; 2] {
        [(); 2].map(|()| values(&self.forward(device)))
    }
}

#[test]
fn a_batch_norm_is_folded_once_and_lets_the_residual_and_the_activation_fuse() {
    let _turn = turn();
    let counted =
        Counted::compared_to_flex(1e-5, |device| Block::new(0, device).twice(device).into());
    let counted = counted.unwrap();
    assert_eq!(counted.took(&["conv2d"]).fused(), 2 * 3);
    assert_eq!(counted.after.packings(), counted.before.packings() + 1);
    assert_eq!(settled().packed_bytes(), counted.before.packed_bytes());
}

#[test]
fn a_change_to_any_parameter_or_to_epsilon_is_seen() {
    let _turn = turn();
    let changes: [fn(&mut Block, Tensor<1>); 7] = [
        |block, new| block.norm.gamma = Param::from_tensor(new),
        |block, new| block.norm.beta = Param::from_tensor(new),
        |block, new| block.norm.running_mean.update(new),
        |block, new| block.norm.running_var = RunningState::new(new),
        |block, new| block.conv.bias = Some(Param::from_tensor(new)),
        |block, _| block.norm.epsilon = 0.5,
        |block, new| {
            *block =
                block.clone().try_load_record(Block::new(1, &new.device()).into_record()).unwrap()
        },
    ];
    let program = |device: &Device| {
        let mut block = Block::new(0, device);
        let mut results = Vec::from(block.twice(device));
        for change in changes {
            change(&mut block, vector([0.5, 1.0, 1.5, 2.0], device));
            block.norm.running_mean.value_sync();
            results.extend(block.twice(device));
        }
        assert!(results.chunks(2).zip(results.chunks(2).skip(1)).all(|(old, new)| old != new));
        results
    };
    Counted::compared_to_flex(1e-5, program).unwrap().took(&["conv2d"]);
}

#[test]
fn a_training_step_between_two_evaluations_is_seen() {
    let _turn = turn();
    let program = |device: &Device| {
        let training = device.clone().autodiff();
        let (mut block, mut optimizer) = (Block::new(0, &training), SgdConfig::new().init());
        let mut results = Vec::from(block.valid().twice(device));
        for _ in 0..2 {
            let loss = block.forward(&training).square().mean();
            let gradients = GradientsParams::from_grads(loss.backward(), &block);
            block = optimizer.step(0.1, block, gradients);
            results.extend(block.valid().twice(device));
        }
        assert_ne!(results[0], results[2]);
        results
    };
    with_burn_s_kernels("a batch norm in training", || {
        drop(Counted::compared_to_flex(1e-4, program).unwrap())
    });
}

#[test]
fn grouped_and_transposed_weights_are_scaled_by_their_output_channels() {
    let _turn = turn();
    let counted = Counted::compared_to_flex(1e-5, |device| {
        let (input, norm, one) = (drawn([1, 6, 4, 5], device), norm(1e-2, device), [1; 2]);
        let (plain, transposed) = (drawn([CHANNELS, 3, 2, 2], device), drawn([6, 2, 2, 3], device));
        let grouped =
            module::conv2d(input.clone(), plain.clone(), None, ConvOptions::new(one, one, one, 2));
        let grouped = values(&norm.forward(grouped));
        let options = ConvTransposeOptions::new([2; 2], one, [0; 2], one, 2);
        let spread = module::conv_transpose2d(input, transposed.clone(), None, options);
        vec![grouped, values(&norm.forward(spread))]
    });
    assert_eq!(counted.unwrap().took(&["conv2d", "conv_transpose2d"]).fused(), 2);
}

#[test]
fn a_scale_that_changes_in_every_call_is_right_and_leaves_few_copies() {
    let _turn = turn();
    let counted = Counted::compared_to_flex(1e-5, |device| {
        let (input, weight) = (drawn([1, 3, 4, 4], device), drawn([CHANNELS, 3, 3, 3], device));
        let step = |step: u8| {
            let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
            values(
                &(module::conv2d(input.clone(), weight.clone(), None, options) * f32::from(step)),
            )
        };
        (0..40).map(step).collect()
    });
    let Counted { before, after } = counted.unwrap();
    assert!(after.packings() < before.packings() + 20, "{after}");
}

#[test]
fn a_scale_that_no_weight_can_hold_is_applied_to_the_sums() {
    let _turn = turn();
    // With no epsilon, the channel whose variance is 0 is infinite, and not NaN.
    Counted::matching_flex(|device| {
        let mut block = Block::new(0, device);
        block.norm.epsilon = 0.0;
        block.twice(device).into()
    });
    // In f16 a weight would overflow, or lose its digits, where the output does neither.
    for (input, weight, scale) in [(1e-3, 256.0, 1024.0), (8192.0, 1e-3, 1e-4)] {
        let half =
            |value: f32| Tensor::<4>::full([1; 4], value, &Device::default()).cast(DType::F16);
        let (pixel, tap, factor) = (half(input), half(weight), half(scale));
        let expected: f64 =
            [&pixel, &tap, &factor].map(|operand| values(operand)[[0; 4]]).iter().product();
        let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
        let output = module::conv2d(pixel, tap.clone(), None, options) * factor.clone();
        let found = values(&output)[[0; 4]];
        assert!((found / expected - 1.0).abs() < 2e-3, "{found}; expected {expected}");
    }
}
