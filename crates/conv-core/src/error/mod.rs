//! The one error type of every CubeConv crate.

mod roles;

use std::fmt;

use cubecl::prelude::ElemType;

pub use self::roles::{Argument, Operand};
use crate::{PadMode, Variant};

/// The result of a CubeConv call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused. Nothing was launched, and no output was touched.
///
/// An `axis` counts a tensor's logical axes, so the first spatial axis of an image is 2.
/// A `spatial_axis` counts the entries of a per-axis argument from 0.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    // Options
    /// An option has a value that it cannot take.
    #[error("{option} is {found}; expected {expected}")]
    InvalidOption { option: &'static str, found: String, expected: &'static str },

    /// A kernel size, stride or dilation is 0.
    #[error("{argument} is 0 on spatial axis {spatial_axis}; expected at least 1")]
    ZeroArgument { argument: Argument, spatial_axis: usize },

    /// The output padding is not below the stride or the dilation.
    #[error(
        "output padding is {found} on spatial axis {spatial_axis}; expected less than {limit}, the larger of stride and dilation"
    )]
    OutputPadding { spatial_axis: usize, limit: usize, found: usize },

    /// A parameter is set that only another activation has.
    #[error("{option} is set, but the activation is {found}; expected {expected}")]
    UnusedOption { option: &'static str, expected: String, found: String },

    /// An option, or an operand, cannot go with the rest of the call.
    #[error("{option} cannot go with {with}")]
    Incompatible { option: &'static str, with: &'static str },

    /// A gradient or a plain GEMM was asked of a convolution that has an activation.
    #[error(
        "the activation is fused, but an operand needs a gradient or a plain GEMM; apply the activation apart"
    )]
    FusedActivation,

    /// Another library's value has no counterpart here.
    #[error("{value} has no counterpart in CubeConv")]
    NoCounterpart { value: String },

    // Shapes
    /// An operand has the wrong number of axes.
    #[error("{operand} has {found} axes; expected {expected}")]
    Rank { operand: Operand, expected: usize, found: usize },

    /// An operand's shape disagrees with the other operands.
    #[error("{operand} axis {axis} is {found} long, but {}", extent_from(*.operand, *.axis, *.expected))]
    Extent { operand: Operand, axis: usize, expected: usize, found: usize },

    /// An axis other than the batch is empty.
    #[error("{operand} axis {axis} is 0 long; expected at least 1")]
    EmptyAxis { operand: Operand, axis: usize },

    /// The groups do not divide a channel count.
    #[error(
        "{operand} has {channels} channels on axis {axis}; expected a multiple of the {groups} groups"
    )]
    Groups { operand: Operand, axis: usize, channels: usize, groups: usize },

    /// An axis of columns does not hold a whole number of windows or images.
    #[error("{operand} axis {axis} is {found} long; expected a multiple of {factor}")]
    NotAMultiple { operand: Operand, axis: usize, factor: usize, found: usize },

    /// A deformable convolution's offset does not have whole groups of coordinates that share out the input's channels.
    #[error(
        "offset axis 1 is {found} long; expected the {per_group} coordinates of the weight's taps, times a number of groups that divides the input's {channels} channels"
    )]
    OffsetChannels { found: usize, per_group: usize, channels: usize },

    /// No window fits the padded input.
    #[error(
        "input axis {axis} is {padded} long with its padding; expected at least the window's {window}"
    )]
    WindowTooLarge { axis: usize, window: usize, padded: usize },

    /// A transposed convolution's padding crops the whole output.
    #[error("output axis {axis} is {length} long, and a padding of {padding} leaves none of it")]
    PaddingTooLarge { axis: usize, padding: usize, length: usize },

    /// A padding is longer than what its mode can take from the input.
    #[error("input axis {axis} has {mode} padding of {found}; expected at most {most}")]
    PaddingForMode { axis: usize, mode: PadMode, most: usize, found: usize },

    /// No output padding gives a transposed convolution the size that was asked for.
    #[error("output axis {axis} is to be {found} long; expected {least} to {most}")]
    OutputSize { axis: usize, least: usize, most: usize, found: usize },

    /// A size does not fit a `usize`.
    #[error("the size of {operand} overflows on axis {axis}")]
    Overflow { operand: Operand, axis: usize },

    // Element types
    /// An operand's element type disagrees with the other operands.
    #[error("{operand} holds {found}, but {} {expected}", type_from(*.operand))]
    Type { operand: Operand, expected: ElemType, found: ElemType },

    /// The operation has no kernel for an element type.
    #[error("{operand} holds {found}; expected {expected}")]
    UnsupportedType { operand: Operand, expected: &'static str, found: ElemType },

    /// An index type cannot count as far as it would have to.
    #[error("indices of type {found} cannot count {positions} positions")]
    IndexTypeTooSmall { found: ElemType, positions: usize },

    // Where a tensor lies
    /// A tensor has more or fewer strides than axes.
    #[error("{operand} has {found} strides; expected {expected}, one for each axis")]
    StrideCount { operand: Operand, expected: usize, found: usize },

    /// A tensor's shape and strides reach past its buffer.
    #[error("{operand} has a buffer of {found} bytes; its shape and strides need {expected}")]
    BufferTooShort { operand: Operand, expected: u64, found: u64 },

    /// A tensor starts in the middle of an element.
    #[error(
        "{operand} starts at byte {offset}; expected a multiple of its element size, {element_size}"
    )]
    Misaligned { operand: Operand, offset: u64, element_size: usize },

    /// A tensor is stored in tiles, which strides do not describe.
    #[error("{operand} is stored in tiles; expected plain strides")]
    Tiled { operand: Operand },

    /// An output's strides may send two elements to one address.
    #[error(
        "{operand} overlaps itself: axis {axis} has stride {found}; expected at least {expected}"
    )]
    SelfOverlap { operand: Operand, axis: usize, expected: usize, found: usize },

    /// An output shares memory with another operand.
    #[error("{operand} shares memory with {other}")]
    Aliased { operand: Operand, other: Operand },

    /// In a browser, an output lies in the buffer of another operand, although they share no element.
    #[error("{operand} is in the same buffer as {other}, which a browser forbids; copy one first")]
    SharedBuffer { operand: Operand, other: Operand },

    /// A call would read or write a tensor that has no memory.
    #[error("{operand} is a placeholder, which serves only to plan and to pack weights")]
    Placeholder { operand: Operand },

    /// A tensor belongs to another client's device.
    #[error("{operand} is on another device than the call")]
    ForeignDevice { operand: Operand },

    /// A tensor of Burn's is on a backend that is not CubeCL's.
    #[error(
        "{operand} is on {found}; expected a CubeCL device whose runtime is a feature of cubeconv-burn"
    )]
    Backend { operand: Operand, found: String },

    // Views and transfers
    /// A tensor has no such axis.
    #[error("axis {axis} was asked for; the tensor has {rank} axes")]
    NoSuchAxis { axis: usize, rank: usize },

    /// A range runs backwards, or past the end of an axis.
    #[error("{start}..{end} of axis {axis} was asked for; expected a range within 0..{extent}")]
    AxisRange { axis: usize, start: usize, end: usize, extent: usize },

    /// An order of axes does not name each once.
    #[error("the axes {found:?} were asked for; expected each of 0..{rank} once")]
    Permutation { rank: usize, found: Vec<usize> },

    /// A new shape has another number of elements.
    #[error("a tensor of {from:?} cannot become {to:?}, which has another number of elements")]
    ReshapeCount { from: Vec<usize>, to: Vec<usize> },

    /// No strides give a tensor's elements a new shape where they lie.
    #[error(
        "a tensor of {from:?} with strides {strides:?} cannot be viewed as {to:?}; copy it first"
    )]
    ReshapeNeedsCopy { from: Vec<usize>, strides: Vec<usize>, to: Vec<usize> },

    /// There are no tensors to join.
    #[error("no tensors were given; expected at least 1")]
    NoTensors,

    /// The values to upload do not fill the shape.
    #[error("{found} values were given; expected the shape's {expected}")]
    ValueCount { expected: usize, found: usize },

    // The choice of kernel
    /// No kernel variant has this name.
    #[error("no kernel variant is called `{name}`; expected one of {}", Variant::names())]
    UnknownVariant { name: String },

    /// A forced kernel cannot run this problem on this device.
    #[error("the {variant} kernel cannot run: {reason}")]
    VariantUnavailable { variant: Variant, reason: &'static str },

    /// A kernel needs more temporary memory than the policy allows.
    #[error("the {variant} kernel needs {needed} bytes of workspace; the limit is {allowed}")]
    WorkspaceLimit { variant: Variant, needed: usize, allowed: usize },

    /// A tensor or a window is beyond what a TMA tensor map can describe.
    #[error("a tensor map needs {limit}; found {found}")]
    TensorMapLimit { limit: &'static str, found: i64 },

    /// A packed weight is used with other arguments than those that it was packed for.
    #[error(
        "the weight was packed for another stride, padding, dilation, groups, operation or kernel"
    )]
    PackedForAnother,

    // The device
    /// The device cannot store or compute an element type.
    #[error("{operand} holds {found}, which this device lacks")]
    DeviceLacksType { operand: Operand, found: ElemType },

    /// The device, or the runtime that drives it, lacks something other than a type.
    #[error("this device or its runtime lacks {feature}")]
    DeviceLacks { feature: &'static str },

    /// The problem is larger than the device can hold or address.
    #[error("the call needs {needed} {resource}; this device allows {allowed}")]
    DeviceLimit { resource: &'static str, needed: u64, allowed: u64 },

    /// The device has no room for a tensor. It works on, and the call can be tried again.
    #[error("the device has no room for {bytes} more bytes; free some tensors and try again")]
    OutOfMemory { bytes: usize },

    /// A download failed, or an earlier launch that wrote the tensor did.
    #[error("the device failed: {message}")]
    Device { message: String },
}

impl Error {
    #[doc(hidden)]
    pub fn invalid(option: &'static str, found: impl fmt::Display, expected: &'static str) -> Self {
        Self::InvalidOption { option, found: found.to_string(), expected }
    }

    pub(crate) fn device(cause: impl fmt::Display) -> Self {
        Self::Device { message: cause.to_string() }
    }
}

/// The other side of an [`Error::Extent`]: what made the axis's length `expected`.
fn extent_from(operand: Operand, axis: usize, expected: usize) -> String {
    match (operand, axis) {
        (Operand::Weight, 0) => format!("input axis 1, the channels, is {expected} long"),
        (Operand::Weight, 1) => format!("input axis 1, the channels, gives each group {expected}"),
        (Operand::Bias, _) => {
            format!("the weight makes output axis 1, the channels, {expected} long")
        }
        (Operand::Mask, 1) => format!("offset axis 1 has the coordinates of {expected} taps"),
        (Operand::Mask, _) => format!("that axis of offset is {expected} long"),
        (Operand::Offset, 1) => {
            format!("the weight's taps and the offset groups make it {expected}")
        }
        (Operand::Offset, 2..) => {
            format!("input and weight make that axis of the output {expected} long")
        }
        (Operand::Grid | Operand::Flow | Operand::Theta | Operand::Offset, 0) => {
            format!("input axis 0, the batch, is {expected} long")
        }
        (Operand::Grid | Operand::Flow | Operand::Theta, _) => {
            format!("the number of spatial axes makes it {expected}")
        }
        (Operand::Residual | Operand::GradOutput | Operand::Indices, _) => {
            format!("that axis of the forward call's output is {expected} long")
        }
        (Operand::Output, _) => format!("the input and the options make it {expected}"),
        (Operand::Tensor, _) => format!("that axis of the new shape is {expected} long"),
        _ => format!("the other operands and the options make it {expected}"),
    }
}

/// The other side of an [`Error::Type`].
fn type_from(operand: Operand) -> &'static str {
    match operand {
        Operand::Bias
        | Operand::Residual
        | Operand::Output
        | Operand::GradOutput
        | Operand::GradWeight => "input holds",
        Operand::Weight => "input, or grad_output in a backward call, holds",
        Operand::GradInput | Operand::GradBias => "grad_output holds",
        Operand::Grid | Operand::Flow | Operand::Theta | Operand::Offset | Operand::Mask => {
            "it must have the input's type or be"
        }
        Operand::GradGrid => "grid holds",
        Operand::GradFlow => "flow holds",
        Operand::GradOffset => "offset holds",
        Operand::GradMask => "mask holds",
        Operand::Tensor => "the download asks for",
        _ => "the other operands hold",
    }
}
