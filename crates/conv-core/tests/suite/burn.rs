//! Conversions from burn-backend's types.

use burn_backend::{
    BoolStore, DType,
    ops::{
        ConvOptions, ConvTransposeOptions, GridSampleOptions, GridSamplePaddingMode,
        InterpolateMode, MaxPoolOptions, UnfoldOptions,
    },
};
use conv_core::{
    Argument, ConvArgs, ConvTransposeArgs, Error, SampleArgs, SampleMode, SamplePadding,
    WindowArgs, burn, half::bf16, tensor::Element,
};

#[test]
fn every_field_is_carried_over() {
    let conv = ConvOptions { stride: [2], padding: [(3, 4)], dilation: [5], groups: 6 };
    assert_eq!(
        conv.try_into(),
        Ok(ConvArgs::new().stride(2).padding((3, 4)).dilation(5).groups(6))
    );

    let transposed = ConvTransposeOptions {
        stride: [2],
        padding: [3],
        padding_out: [1],
        dilation: [5],
        groups: 6,
    };
    assert_eq!(
        transposed.try_into(),
        Ok(ConvTransposeArgs::new().stride(2).padding(3).output_padding(1).dilation(5).groups(6))
    );

    let pool = MaxPoolOptions {
        kernel_size: [7],
        stride: [2],
        padding: [(3, 4)],
        dilation: [5],
        ceil_mode: true,
    };
    assert_eq!(
        pool.try_into(),
        Ok(WindowArgs::new(7).stride(2).padding((3, 4)).dilation(5).ceil_mode(true))
    );

    let unfold = burn::unfold_window(
        [7, 8],
        UnfoldOptions { stride: [1, 2], padding: [3, 4], dilation: [5, 6] },
    );
    assert_eq!(unfold, Ok(WindowArgs::new([7, 8]).stride([1, 2]).padding([3, 4]).dilation([5, 6])));

    for (burn_mode, mode) in [
        (InterpolateMode::Nearest, SampleMode::Nearest),
        (InterpolateMode::Bilinear, SampleMode::Linear),
        (InterpolateMode::Bicubic, SampleMode::Cubic),
    ] {
        let sample = GridSampleOptions {
            mode: burn_mode,
            padding_mode: GridSamplePaddingMode::Reflection,
            align_corners: true,
        };
        let args = SampleArgs::new().mode(mode).padding_mode(SamplePadding::Reflection);
        assert_eq!(sample.try_into(), Ok(args.align_corners(true)));
    }
    assert_eq!(burn::element_type(DType::BF16), Ok(bf16::TYPE));
}

#[test]
fn options_are_validated_again() {
    let conv = ConvOptions { stride: [1, 0], padding: [(0, 0); 2], dilation: [1; 2], groups: 1 };
    assert_eq!(
        ConvArgs::try_from(conv),
        Err(Error::ZeroArgument { argument: Argument::Stride, spatial_axis: 1 })
    );

    let transposed = ConvTransposeOptions {
        stride: [2],
        padding: [0],
        padding_out: [2],
        dilation: [1],
        groups: 1,
    };
    assert_eq!(
        ConvTransposeArgs::try_from(transposed),
        Err(Error::OutputPadding { spatial_axis: 0, limit: 2, found: 2 })
    );
}

#[test]
fn what_has_no_counterpart_is_refused() {
    let lanczos = GridSampleOptions { mode: InterpolateMode::Lanczos3, ..Default::default() };
    assert!(matches!(SampleArgs::try_from(lanczos), Err(Error::NoCounterpart { .. })));
    assert!(matches!(
        burn::element_type(DType::Bool(BoolStore::U8)),
        Err(Error::NoCounterpart { .. })
    ));
}
