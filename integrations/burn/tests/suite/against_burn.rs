//! Each layer that Burn also has, from the same config, against Burn's on its processor backend.

use burn::{
    config::Config,
    module::Module,
    nn::{self, PaddingConfig1d, PaddingConfig2d, PaddingConfig3d},
    tensor::{Device, Tensor, grid::affine_grid_2d, ops::GridSampleOptions},
};
use cubeconv_burn::{affine_grid, grid_sample, nn as ours, ops};
use testkit::{eighths, uniform};

use crate::{Pulled, constant, device, leaf, values};

const ROUNDED: f64 = 5e-5;

fn flex() -> Device {
    Device::flex().autodiff()
}

/// Both outputs, and the input's gradient. Returns ours and theirs, for any further gradients.
#[track_caller]
fn agree<const I: usize, const O: usize>(
    input: &testkit::Values,
    ours: impl FnOnce(Tensor<I>) -> Tensor<O>,
    theirs: impl FnOnce(Tensor<I>) -> Tensor<O>,
) -> [Pulled; 2] {
    let (our_input, their_input) = (leaf(input), constant(input, &flex()).require_grad());
    let their_output = theirs(their_input.clone());
    let expected = values(&their_output);
    let [ours, theirs] = [ours(our_input.clone()), their_output]
        .map(|output| Pulled::from(output, &expected, ROUNDED));
    ours.expect(&our_input, &values(&their_input.grad(&theirs.gradients).unwrap()));
    [ours, theirs]
}

/// Our config, read from what Burn's saves.
fn read_as<C: Config>(theirs: &impl ToString) -> C {
    C::load_binary(theirs.to_string().as_bytes()).unwrap()
}

macro_rules! convolution {
    ($test:ident, $config:ident $(.$setter:ident($($argument:expr),+))+, $shape:expr) => {
        #[test]
        fn $test() {
            let config = convolution!(@new $config $(.$setter($($argument),+))+);
            let theirs = config.init(&flex());
            let ours = read_as::<ours::conv::$config>(&config).init(&device());
            let ours = ours.load_record(theirs.clone().into_record());

            let [pulled, expected] = agree(&eighths(&$shape, 1), |x| ours.forward(x), |x| theirs.forward(x));
            pulled.expect(&ours.weight.val(), &values(&theirs.weight.grad(&expected.gradients).unwrap()));
            let (our_bias, their_bias) = (ours.bias.unwrap(), theirs.bias.unwrap());
            pulled.expect(&our_bias.val(), &values(&their_bias.grad(&expected.gradients).unwrap()));
        }
    };
    (@new $config:ident . $($calls:tt)+) => { nn::conv::$config::$($calls)+ };
}

convolution!(
    conv1d,
    Conv1dConfig.new(4, 6, 4).with_stride(2).with_padding(PaddingConfig1d::Same),
    [2, 4, 9]
);
convolution!(
    conv2d,
    Conv2dConfig
        .new([4, 6], [3, 2])
        .with_dilation([2, 1])
        .with_padding(PaddingConfig2d::Explicit(1, 0, 2, 3)),
    [2, 4, 7, 6]
);
convolution!(
    conv3d,
    Conv3dConfig
        .new([4, 6], [3, 2, 3])
        .with_groups(2)
        .with_padding(PaddingConfig3d::Explicit(1, 0, 2)),
    [1, 4, 4, 5, 3]
);
convolution!(
    conv_transpose1d,
    ConvTranspose1dConfig.new([4, 6], 4).with_stride(2).with_padding(1),
    [2, 4, 5]
);
convolution!(
    conv_transpose2d,
    ConvTranspose2dConfig.new([4, 6], [3, 2]).with_stride([2, 3]).with_padding_out([1, 2]),
    [2, 4, 3, 4]
);
convolution!(
    conv_transpose3d,
    ConvTranspose3dConfig.new([4, 6], [2, 3, 2]).with_stride([2; 3]).with_groups(2),
    [1, 4, 2, 3, 4]
);

macro_rules! stateless {
    ($test:ident, $($module:ident)::+, $config:expr, $shape:expr) => {
        #[test]
        fn $test() {
            let (theirs, ours) = ($config.init(), read_as::<ours::$($module)::+>(&$config).init());
            agree(&uniform(&$shape, 1), |x| ours.forward(x), |x| theirs.forward(x));
        }
    };
}

stateless!(
    max_pool1d,
    pool::MaxPool1dConfig,
    nn::pool::MaxPool1dConfig::new(3).with_stride(2).with_dilation(2),
    [2, 3, 11]
);
stateless!(
    max_pool2d,
    pool::MaxPool2dConfig,
    nn::pool::MaxPool2dConfig::new([3, 2])
        .with_padding(PaddingConfig2d::Explicit(1, 0, 1, 0))
        .with_ceil_mode(true),
    [2, 3, 8, 7]
);
stateless!(
    avg_pool1d,
    pool::AvgPool1dConfig,
    nn::pool::AvgPool1dConfig::new(3).with_stride(2),
    [2, 3, 11]
);
stateless!(
    avg_pool2d,
    pool::AvgPool2dConfig,
    nn::pool::AvgPool2dConfig::new([3, 3]).with_strides([1, 1]).with_padding(PaddingConfig2d::Same),
    [2, 3, 6, 7]
);
stateless!(
    adaptive_avg_pool1d,
    pool::AdaptiveAvgPool1dConfig,
    nn::pool::AdaptiveAvgPool1dConfig::new(4),
    [2, 3, 11]
);
stateless!(
    adaptive_avg_pool2d,
    pool::AdaptiveAvgPool2dConfig,
    nn::pool::AdaptiveAvgPool2dConfig::new([4, 3]),
    [2, 3, 6, 7]
);
stateless!(
    adaptive_avg_pool3d,
    pool::AdaptiveAvgPool3dConfig,
    nn::pool::AdaptiveAvgPool3dConfig::new([2, 4, 3]),
    [2, 3, 5, 6, 7]
);
stateless!(
    unfold4d,
    Unfold4dConfig,
    nn::Unfold4dConfig::new([3, 2]).with_stride([2, 1]).with_dilation([1, 2]).with_padding([1, 0]),
    [2, 3, 6, 7]
);
stateless!(
    fold4d,
    Fold4dConfig,
    nn::Fold4dConfig::new([5, 4], [3, 2]).with_stride([2, 1]),
    [2, 12, 6]
);

#[test]
fn grid_sample_2d() {
    let g = uniform(&[2, 4, 5, 2], 2) * 1.2;
    let (our_grid, their_grid) = (leaf::<4>(&g), constant(&g, &flex()).require_grad());
    let [pulled, expected] = agree(
        &eighths(&[2, 3, 6, 7], 1),
        |x| grid_sample(x, our_grid.clone(), ops::GridSample2d::new()),
        |x| x.grid_sample_2d(their_grid.clone(), GridSampleOptions::default()),
    );
    pulled.expect(&our_grid, &values(&their_grid.grad(&expected.gradients).unwrap()));
}

#[test]
fn affine_grid_with_aligned_corners() {
    agree(
        &uniform(&[2, 2, 3], 1),
        |theta| affine_grid(theta, ops::AffineGrid2d::new([4, 5]).align_corners(true)),
        |theta| affine_grid_2d(theta, [2, 1, 4, 5]),
    );
}
