//! The operations of Burn's that belong to our families, by the names that the report gives them.

use std::cell::Cell;

use burn_ir::{
    BaseOperationIr as Base, FloatOperationIr as Float, ModuleOperationIr as Module, OperationIr,
    TensorId,
};

/// The permutation in an `unfold4d`, which follows an unfolding of the third axis and of the fourth.
pub const UNFOLD_AXES: [usize; 6] = [0, 1, 4, 5, 2, 3];

/// Must see every operation that runs, in order, because an `unfold4d` is known by a pair of steps.
pub fn name(operation: &OperationIr) -> Option<&'static str> {
    thread_local!(static UNFOLDED: Cell<Option<TensorId>> = Cell::default());
    match operation {
        OperationIr::Module(module) => module_name(module),
        OperationIr::Float(_, Float::GridSample2d(_)) => Some("grid_sample_2d"),
        OperationIr::BaseFloat(Base::Unfold(step)) if step.dim == 3 => {
            UNFOLDED.set(Some(step.out.id));
            None
        }
        OperationIr::BaseFloat(Base::Permute(step)) | OperationIr::BaseInt(Base::Permute(step)) => {
            (step.axes == UNFOLD_AXES && UNFOLDED.get() == Some(step.input.id))
                .then_some("unfold4d")
        }
        _ => None,
    }
}

/// The name for a claim that begins with this operation.
pub fn of_claim(first: &OperationIr) -> &'static str {
    match first {
        OperationIr::Module(module) => module_name(module).unwrap_or_default(),
        OperationIr::Float(_, Float::GridSample2d(_)) => "grid_sample_2d",
        OperationIr::Float(_, Float::Matmul(_)) => "matmul",
        _ => "unfold4d",
    }
}

/// Whether this build has a kernel for the operation of this name.
pub fn has_kernel(name: &str) -> bool {
    match name {
        "unfold4d" => cfg!(feature = "im2col"),
        _ if name.starts_with("conv_transpose") => cfg!(feature = "conv-transpose"),
        _ if name.contains("conv") => cfg!(feature = "conv"),
        _ if name.contains("pool") => cfg!(feature = "pool"),
        _ => cfg!(feature = "grid-sample"),
    }
}

fn module_name(module: &Module) -> Option<&'static str> {
    Some(match module {
        Module::Conv1d(_) => "conv1d",
        Module::Conv2d(_) => "conv2d",
        Module::Conv3d(_) => "conv3d",
        Module::Conv1dXBackward(_) => "conv1d_x_backward",
        Module::Conv2dXBackward(_) => "conv2d_x_backward",
        Module::Conv3dXBackward(_) => "conv3d_x_backward",
        Module::Conv1dWeightBackward(_) => "conv1d_weight_backward",
        Module::Conv2dWeightBackward(_) => "conv2d_weight_backward",
        Module::Conv3dWeightBackward(_) => "conv3d_weight_backward",
        Module::Conv1dBiasBackward(_) => "conv1d_bias_backward",
        Module::Conv2dBiasBackward(_) => "conv2d_bias_backward",
        Module::Conv3dBiasBackward(_) => "conv3d_bias_backward",
        Module::ConvTranspose1d(_) => "conv_transpose1d",
        Module::ConvTranspose2d(_) => "conv_transpose2d",
        Module::ConvTranspose3d(_) => "conv_transpose3d",
        Module::MaxPool1d(_) => "max_pool1d",
        Module::MaxPool2d(_) => "max_pool2d",
        Module::MaxPool1dWithIndices(_) => "max_pool1d_with_indices",
        Module::MaxPool2dWithIndices(_) => "max_pool2d_with_indices",
        Module::MaxPool1dWithIndicesBackward(_) => "max_pool1d_with_indices_backward",
        Module::MaxPool2dWithIndicesBackward(_) => "max_pool2d_with_indices_backward",
        Module::AvgPool1d(_) => "avg_pool1d",
        Module::AvgPool2d(_) => "avg_pool2d",
        Module::AvgPool1dBackward(_) => "avg_pool1d_backward",
        Module::AvgPool2dBackward(_) => "avg_pool2d_backward",
        Module::AdaptiveAvgPool1d(_) => "adaptive_avg_pool1d",
        Module::AdaptiveAvgPool2d(_) => "adaptive_avg_pool2d",
        Module::AdaptiveAvgPool3d(_) => "adaptive_avg_pool3d",
        Module::AdaptiveAvgPool1dBackward(_) => "adaptive_avg_pool1d_backward",
        Module::AdaptiveAvgPool2dBackward(_) => "adaptive_avg_pool2d_backward",
        Module::AdaptiveAvgPool3dBackward(_) => "adaptive_avg_pool3d_backward",
        Module::Interpolate(_) => "interpolate",
        Module::InterpolateBackward(_) => "interpolate_backward",
        Module::DeformableConv2d(_) => "deform_conv2d",
        Module::DeformableConv2dBackward(_) => "deform_conv2d_backward",
        _ => return None,
    })
}
