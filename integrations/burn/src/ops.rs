//! The op crates' operations, which say what a function is to compute.

#[cfg(any(feature = "conv", feature = "conv-transpose"))]
pub use conv_core::Activation;
pub use conv_core::{Padding, PerAxis};
#[cfg(feature = "conv")]
pub use conv_gemm_args::{
    Conv, Conv1d, Conv2d, Conv3d, ConvArgs, DeformConv, DeformConv1d, DeformConv2d, DeformConv3d,
    PadMode, PadModes,
};
#[cfg(feature = "conv-transpose")]
pub use conv_transpose::{
    ConvTranspose, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d, ConvTransposeArgs,
};
#[cfg(feature = "grid-sample")]
pub use grid_sample::{
    AffineGrid, AffineGrid2d, AffineGrid3d, AffineSample, AffineSample2d, AffineSample3d,
    FlowSample, FlowSample2d, FlowSample3d, GridSample, GridSample2d, GridSample3d, Resize,
    Resize1d, Resize2d, Resize3d, ResizeMode, SampleArgs, SampleMode, SamplePadding, Scale,
};
#[cfg(feature = "im2col")]
pub use im2col::{
    Col2im, Col2im1d, Col2im2d, Col2im3d, Fold, Fold1d, Fold2d, Fold3d, Im2col, Im2col1d, Im2col2d,
    Im2col3d, Unfold, Unfold1d, Unfold2d, Unfold3d,
};
#[cfg(feature = "pool")]
pub use pool3d::{
    AdaptiveAvgPool, AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AdaptiveMaxPool,
    AdaptiveMaxPool1d, AdaptiveMaxPool2d, AdaptiveMaxPool3d, AvgPool, AvgPool1d, AvgPool2d,
    AvgPool3d, LpPool, LpPool1d, LpPool2d, LpPool3d, MaxPool, MaxPool1d, MaxPool2d, MaxPool3d,
    MaxUnpool, MaxUnpool1d, MaxUnpool2d, MaxUnpool3d,
};
