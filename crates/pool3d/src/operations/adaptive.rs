//! The pools whose windows follow from the size of the output.

use conv_core::{
    PerAxis, Plan, Policy, Result,
    internal::{
        Call, NEW,
        Target::{self, Given, New},
    },
    tensor::TensorHandle,
};
use cubecl::prelude::{Client, ElemType};

use super::methods::{average_methods, backward_methods, forward_methods, max_methods, ranks};
use crate::{
    IndexType,
    backward::{self, Saved},
    forward,
    problem::Problem,
    reduction::{Divisor, Kind},
};

/// The largest value of each of a chosen number of windows over `D` spatial axes.
///
/// Window `i` of `o` over `n` elements is `[floor(i·n/o), ceil((i + 1)·n/o))`, also where `o > n`.
/// Ties and NaN are as in [`MaxPool`](crate::MaxPool).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct AdaptiveMaxPool<const D: usize> {
    output_size: [usize; D],
    policy: Policy,
}

ranks!(AdaptiveMaxPool: AdaptiveMaxPool1d, AdaptiveMaxPool2d, AdaptiveMaxPool3d);

impl<const D: usize> AdaptiveMaxPool<D> {
    /// A pool with these output extents. 1 gives the global maximum.
    pub fn new(output_size: impl Into<PerAxis<D>>) -> Self {
        const { assert!(1 <= D && D <= 3, "operations have one to three spatial axes") };
        Self { output_size: output_size.into().into(), policy: Policy::new() }
    }

    conv_core::getters!(get_output_size = output_size);
    max_methods!();

    fn problem(&self, input: &[usize]) -> Result<Problem> {
        Problem::adaptive(Kind::Max, &self.output_size, self.policy, input)
    }
}

/// The mean of each of a chosen number of windows over `D` spatial axes.
///
/// The windows are those of [`AdaptiveMaxPool`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct AdaptiveAvgPool<const D: usize> {
    output_size: [usize; D],
    policy: Policy,
}

ranks!(AdaptiveAvgPool: AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d);

impl<const D: usize> AdaptiveAvgPool<D> {
    /// A pool with these output extents. 1 gives the global average.
    pub fn new(output_size: impl Into<PerAxis<D>>) -> Self {
        const { assert!(1 <= D && D <= 3, "operations have one to three spatial axes") };
        Self { output_size: output_size.into().into(), policy: Policy::new() }
    }

    conv_core::getters!(get_output_size = output_size);
    average_methods!();

    fn problem(&self, input: &[usize]) -> Result<Problem> {
        let kind = Kind::Average(Divisor::TapsInInput);
        Problem::adaptive(kind, &self.output_size, self.policy, input)
    }
}

#[doc(hidden)]
impl<const D: usize> conv_core::internal::LinearMap for AdaptiveAvgPool<D> {
    conv_core::linear_map!(input_size);
}
