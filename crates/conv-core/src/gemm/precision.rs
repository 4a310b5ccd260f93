//! The type in which a convolution sums.

use cubecl::prelude::ElemType;

use crate::tensor::Element;

/// The type that sums of `dtype` are kept in.
pub fn accumulator_type(dtype: ElemType) -> ElemType {
    if dtype.size() < 4 { f32::TYPE } else { dtype }
}
