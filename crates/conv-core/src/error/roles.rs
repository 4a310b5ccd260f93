//! The names by which errors refer to operands and arguments.

use std::fmt;

/// A tensor's role in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "named after the parameters")]
pub enum Operand {
    Input,
    Weight,
    Bias,
    Residual,
    Grid,
    Flow,
    Theta,
    Offset,
    Mask,
    GradOffset,
    GradMask,
    GradGrid,
    GradFlow,
    GradTheta,
    Indices,
    Output,
    GradOutput,
    GradInput,
    GradWeight,
    GradBias,
    /// The tensor of an upload, download or allocation.
    Tensor,
}

impl fmt::Display for Operand {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Input => "input",
            Self::Weight => "weight",
            Self::Bias => "bias",
            Self::Residual => "residual",
            Self::Grid => "grid",
            Self::Flow => "flow",
            Self::Theta => "theta",
            Self::Offset => "offset",
            Self::Mask => "mask",
            Self::GradOffset => "grad_offset",
            Self::GradMask => "grad_mask",
            Self::GradGrid => "grad_grid",
            Self::GradFlow => "grad_flow",
            Self::GradTheta => "grad_theta",
            Self::Indices => "indices",
            Self::Output => "output",
            Self::GradOutput => "grad_output",
            Self::GradInput => "grad_input",
            Self::GradWeight => "grad_weight",
            Self::GradBias => "grad_bias",
            Self::Tensor => "the tensor",
        })
    }
}

/// A per-axis argument of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "named after the setters")]
pub enum Argument {
    Kernel,
    Stride,
    Dilation,
}

impl fmt::Display for Argument {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Kernel => "kernel size",
            Self::Stride => "stride",
            Self::Dilation => "dilation",
        })
    }
}
