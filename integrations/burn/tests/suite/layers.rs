//! Records, conversions, and the layers that Burn lacks.

use burn::{
    module::Module,
    nn::{self, PaddingConfig2d, PaddingConfig3d},
    tensor::{
        Tensor,
        ops::{GridSamplePaddingMode, InterpolateMode},
    },
};
use cubeconv_burn::{
    AccelerateError,
    nn::{Fold5dConfig, Unfold3dConfig, conv::*, pool::*, sample::*},
    ops::{self, Padding, SampleMode, SamplePadding},
};
use testkit::eighths;

use crate::{constant, device, expect, values};

#[test]
fn a_file_that_burns_transposed_layer_saved_loads_and_gives_its_output() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("layer.bpk");
    let theirs = nn::conv::ConvTranspose3dConfig::new([6, 4], [3, 2, 3])
        .with_stride([2; 3])
        .with_padding([1, 0, 1])
        .with_padding_out([1, 0, 0])
        .init(&device());
    theirs.clone().save_file(&path).unwrap();

    let fresh = ConvTranspose3dConfig::new([6, 4], [3, 2, 3])
        .with_stride([2; 3])
        .with_padding([1, 0, 1])
        .with_padding_out([1, 0, 0])
        .init(&device());
    assert_ne!(values(&fresh.weight.val()), values(&theirs.weight.val()));
    let (loaded, converted) =
        (fresh.try_load_file(&path).unwrap(), ConvTranspose3d::from(theirs.clone()));

    let input = constant::<5>(&eighths(&[2, 6, 3, 4, 5], 1), &device());
    let expected = values(&theirs.forward(input.clone()));
    expect(&loaded.forward(input.clone()), &expected, 1e-5);
    expect(&converted.forward(input), &expected, 1e-5);
}

#[test]
fn our_module_stands_in_for_burns_in_a_mixed_import_and_prints_as_it_does() {
    use cubeconv_burn::nn::{BatchNormConfig, PaddingConfig2d};
    let _: nn::BatchNormConfig = BatchNormConfig::new(4);
    let theirs = nn::conv::Conv2dConfig::new([6, 4], [3, 3])
        .with_groups(2)
        .with_padding(PaddingConfig2d::Same)
        .init(&device());
    assert_eq!(Conv2d::from(theirs.clone()).to_string(), theirs.to_string());

    let pool =
        nn::pool::MaxPool2dConfig::new([3, 2]).with_strides([2, 1]).with_ceil_mode(true).init();
    let pool = MaxPool2d::from(pool).operation;
    assert_eq!(pool, ops::MaxPool2d::new([3, 2]).stride([2, 1]).ceil_mode(true));
    let window = [pool.get_kernel(), pool.get_stride(), pool.get_dilation()];
    assert_eq!(window, [[3, 2], [2, 1], [1, 1]]);
    assert_eq!((pool.get_padding(), pool.get_ceil_mode()), (0.into(), true));
}

#[test]
fn accelerating_too_late_or_without_fusion_is_refused() {
    values(&constant::<1>(&eighths(&[2], 1), &device()).exp());
    let expected =
        if cfg!(feature = "fusion") { AccelerateError::TooLate } else { AccelerateError::NoFusion };
    assert_eq!(cubeconv_burn::accelerate(), Err(expected));
}

#[test]
fn burns_layer_loads_our_record() {
    let ours = Conv2dConfig::new([3, 4], [3, 3]).init(&device());
    let theirs = nn::conv::Conv2dConfig::new([3, 4], [3, 3]).init(&device());
    let theirs = theirs.try_load_record(ours.clone().into_record()).unwrap();
    assert_eq!(values(&theirs.weight.val()), values(&ours.weight.val()));
}

#[test]
fn parameters_start_within_the_bound_of_their_fan() {
    let plain = Conv2dConfig::new([16, 32], [2, 2]).with_groups(4).init(&device());
    let transposed = ConvTranspose2dConfig::new([16, 36], [2, 2])
        .with_groups(4)
        .with_bias(false)
        .init(&device());
    assert!(transposed.bias.is_none());
    for (weight, shape, bound) in
        [(plain.weight, [32, 4, 2, 2], 0.25), (transposed.weight, [16, 9, 2, 2], 1.0 / 6.0)]
    {
        let largest =
            values(&weight.val()).fold(0.0, |largest: f64, value| largest.max(value.abs()));
        assert_eq!(weight.dims(), shape);
        assert!((0.9 * bound..=bound + 1e-6).contains(&largest), "{largest} against {bound}");
    }
}

#[test]
fn same_padding_keeps_the_size_under_a_dilation_and_an_even_kernel() {
    let config = Conv3dConfig::new([1, 2], [2, 3, 3])
        .with_dilation([1, 2, 1])
        .with_padding(PaddingConfig3d::Same);
    let output = config.init(&device()).forward(Tensor::ones([1, 1, 4, 5, 6], &device()));
    assert_eq!(output.dims(), [1, 2, 4, 5, 6]);
}

#[test]
fn configs_become_the_operations_that_they_describe() {
    let max = MaxPool3dConfig::new([3, 2, 1])
        .with_padding(PaddingConfig3d::Explicit(1, 1, 0))
        .with_dilation([1, 2, 3]);
    assert_eq!(
        max.init().operation,
        ops::MaxPool3d::new([3, 2, 1]).padding([1, 1, 0]).dilation([1, 2, 3])
    );
    let average = AvgPool3dConfig::new([2; 3])
        .with_strides([1; 3])
        .with_count_include_pad(false)
        .with_ceil_mode(true);
    assert_eq!(
        average.init().operation,
        ops::AvgPool3d::new(2).stride(1).count_include_pad(false).ceil_mode(true)
    );
    let norm = LpPool2dConfig::new([2, 3]).with_p(3.0).with_padding(PaddingConfig2d::Same);
    assert_eq!(norm.init().operation, ops::LpPool2d::new(3.0, [2, 3]).padding(Padding::Same));
    assert_eq!(AdaptiveMaxPool1dConfig::new(5).init().operation, ops::AdaptiveMaxPool1d::new(5));
    assert_eq!(MaxUnpool2dConfig::new([5, 6]).init().operation, ops::MaxUnpool2d::new([5, 6]));
    assert_eq!(
        Unfold3dConfig::new(3).with_stride(2).init().operation,
        ops::Unfold1d::new(3).stride(2)
    );
    assert_eq!(
        Fold5dConfig::new([4, 5, 6], [2; 3]).init().operation,
        ops::Fold3d::new([4, 5, 6], 2)
    );

    let affine = AffineSample3dConfig::new([4, 5, 6])
        .with_mode(InterpolateMode::Bicubic)
        .with_padding_mode(GridSamplePaddingMode::Reflection)
        .with_align_corners(true);
    let expected = ops::AffineSample3d::new([4, 5, 6])
        .mode(SampleMode::Cubic)
        .padding_mode(SamplePadding::Reflection);
    assert_eq!(affine.init().operation, expected.align_corners(true));
    assert_eq!(GridSample2dConfig::new().init().operation, ops::GridSample2d::new());
}
