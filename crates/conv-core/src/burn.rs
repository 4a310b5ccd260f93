//! Conversions from burn-backend's types.
//!
//! Burn's option types have public fields, so each `TryFrom` here validates again.
//!
//! ```
//! use burn_backend::ops::ConvOptions;
//! use conv_core::ConvArgs;
//!
//! let options = ConvOptions::new([2, 2], [1, 1], [1, 1], 1);
//! assert_eq!(ConvArgs::try_from(options)?, ConvArgs::new().stride(2).padding(1));
//! # Ok::<(), conv_core::Error>(())
//! ```

use burn_backend::{
    DType,
    ops::{
        ConvOptions, ConvTransposeOptions, GridSampleOptions, GridSamplePaddingMode,
        InterpolateMode, MaxPoolOptions, UnfoldOptions,
    },
};
use cubecl::prelude::ElemType;
use half::{bf16, f16};

use crate::{
    ConvArgs, ConvTransposeArgs, Error, Result, SampleArgs, SampleMode, SamplePadding, WindowArgs,
    tensor::Element,
};

/// CubeCL's element type for one of Burn's.
///
/// # Errors
///
/// For a type that is no [`Element`], such as a boolean or a quantised one.
pub fn element_type(dtype: DType) -> Result<ElemType> {
    match dtype {
        DType::F16 => Ok(f16::TYPE),
        DType::BF16 => Ok(bf16::TYPE),
        // Flex32 is stored as f32 and only permits less precise arithmetic.
        DType::F32 | DType::Flex32 => Ok(f32::TYPE),
        DType::F64 => Ok(f64::TYPE),
        DType::I32 => Ok(i32::TYPE),
        DType::I64 => Ok(i64::TYPE),
        DType::U8 => Ok(u8::TYPE),
        DType::U32 => Ok(u32::TYPE),
        other => Err(Error::NoCounterpart { value: format!("Burn's type {other:?}") }),
    }
}

/// The window of Burn's `unfold4d`, which takes its kernel size apart from its options.
///
/// # Errors
///
/// If a kernel size, stride or dilation is 0.
pub fn unfold_window(kernel: [usize; 2], options: UnfoldOptions) -> Result<WindowArgs<2>> {
    let args = WindowArgs::new(kernel)
        .stride(options.stride)
        .padding(options.padding)
        .dilation(options.dilation);
    args.validate().map(|()| args)
}

impl<const D: usize> TryFrom<ConvOptions<D>> for ConvArgs<D> {
    type Error = Error;

    fn try_from(options: ConvOptions<D>) -> Result<Self> {
        let args = Self::new()
            .stride(options.stride)
            .padding(options.padding)
            .dilation(options.dilation)
            .groups(options.groups);
        args.validate().map(|()| args)
    }
}

impl<const D: usize> TryFrom<ConvTransposeOptions<D>> for ConvTransposeArgs<D> {
    type Error = Error;

    fn try_from(options: ConvTransposeOptions<D>) -> Result<Self> {
        let args = Self::new()
            .stride(options.stride)
            .padding(options.padding)
            .output_padding(options.padding_out)
            .dilation(options.dilation)
            .groups(options.groups);
        args.validate().map(|()| args)
    }
}

impl<const D: usize> TryFrom<MaxPoolOptions<D>> for WindowArgs<D> {
    type Error = Error;

    fn try_from(options: MaxPoolOptions<D>) -> Result<Self> {
        let args = Self::new(options.kernel_size)
            .stride(options.stride)
            .padding(options.padding)
            .dilation(options.dilation)
            .ceil_mode(options.ceil_mode);
        args.validate().map(|()| args)
    }
}

impl TryFrom<GridSampleOptions> for SampleArgs {
    type Error = Error;

    fn try_from(options: GridSampleOptions) -> Result<Self> {
        let mode = match options.mode {
            InterpolateMode::Nearest => SampleMode::Nearest,
            InterpolateMode::Bilinear => SampleMode::Linear,
            InterpolateMode::Bicubic => SampleMode::Cubic,
            other => {
                let value = format!("Burn's sampling mode {other:?}");
                return Err(Error::NoCounterpart { value });
            }
        };
        let padding_mode = match options.padding_mode {
            GridSamplePaddingMode::Zeros => SamplePadding::Zeros,
            GridSamplePaddingMode::Border => SamplePadding::Border,
            GridSamplePaddingMode::Reflection => SamplePadding::Reflection,
        };
        Ok(Self::new().mode(mode).padding_mode(padding_mode).align_corners(options.align_corners))
    }
}
