//! The three sampling operations, which differ only in where their points come from.

use conv_core::{
    PerAxis, Plan, Policy, Result, SampleArgs,
    internal::{Call, NEW, Target::Given},
    tensor::TensorHandle,
};
use cubecl::prelude::Client;

use crate::{
    methods::sampler_methods,
    points::Source,
    sampling::{Input, Sampling},
};

/// Samples an input with `D` spatial axes at the points of a `grid` of `[N, *points, D]`.
///
/// A point is `D` coordinates, x first, with the input between -1 and 1. A NaN coordinate samples
/// nothing: its output and gradients are 0. So does an infinite one, except under border padding,
/// where it is the edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct GridSample<const D: usize> {
    args: SampleArgs,
    policy: Policy,
}

/// Sampling of `[N, C, H, W]` by a grid.
pub type GridSample2d = GridSample<2>;
/// Sampling of `[N, C, D, H, W]` by a grid.
pub type GridSample3d = GridSample<3>;

impl<const D: usize> GridSample<D> {
    /// Linear, with zeros outside the input, whose outer edges lie at -1 and 1.
    pub fn new() -> Self {
        Self::default()
    }

    sampler_methods!(
        grid,
        grad_grid,
        backward_grid,
        backward_grid_into,
        plan_backward_grid,
        plan_backward_grid_into
    );

    fn sampling(&self) -> Sampling<'_> {
        Sampling::new::<D>(self.args, self.policy, Source::Grid, None)
    }
}

impl<const D: usize> From<SampleArgs> for GridSample<D> {
    fn from(args: SampleArgs) -> Self {
        Self { args, policy: Policy::new() }
    }
}

/// Samples input pixel `p + flow[p]` for each output position `p`, with no grid in memory.
///
/// `flow` is `[N, *points, D]`, x first and in pixels. `align_corners` only places the mirrors of
/// reflection padding. NaN and infinity act as in [`GridSample`].
///
/// ```
/// use grid_sample::{FlowSample2d, cubecl, tensor};
///
/// let client = cubecl::Device::default().client();
/// let input = tensor::upload(&client, [1, 1, 1, 3], &[2.0f32, 4.0, 8.0])?;
/// let flow = tensor::upload(&client, [1, 1, 3, 2], &[0.5f32, 0.0].repeat(3))?;
///
/// let output = FlowSample2d::new().forward(&client, &input, &flow)?;
/// assert_eq!(tensor::download::<f32>(&client, &output)?, [3.0, 6.0, 4.0]);
/// # Ok::<(), grid_sample::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct FlowSample<const D: usize> {
    args: SampleArgs,
    policy: Policy,
}

/// Sampling of `[N, C, H, W]` by a displacement field.
pub type FlowSample2d = FlowSample<2>;
/// Sampling of `[N, C, D, H, W]` by a displacement field.
pub type FlowSample3d = FlowSample<3>;

impl<const D: usize> FlowSample<D> {
    /// Linear, with zeros outside the input.
    pub fn new() -> Self {
        Self::default()
    }

    sampler_methods!(
        flow,
        grad_flow,
        backward_flow,
        backward_flow_into,
        plan_backward_flow,
        plan_backward_flow_into
    );

    fn sampling(&self) -> Sampling<'_> {
        Sampling::new::<D>(self.args, self.policy, Source::Flow, None)
    }
}

/// [`GridSample`] of the [`AffineGrid`](crate::AffineGrid) of `theta`, with no grid in memory.
///
/// `theta` is `[N, D, D + 1]`, and takes normalised output coordinates to the input's.
///
/// ```
/// use grid_sample::{AffineSample2d, cubecl, tensor};
///
/// let client = cubecl::Device::default().client();
/// let input = tensor::upload(&client, [1, 1, 2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// let transpose = tensor::upload(&client, [1, 2, 3], &[0.0f32, 1.0, 0.0, 1.0, 0.0, 0.0])?;
///
/// let output = AffineSample2d::new([2, 2]).forward(&client, &input, &transpose)?;
/// assert_eq!(tensor::download::<f32>(&client, &output)?, [1.0, 3.0, 2.0, 4.0]);
/// # Ok::<(), grid_sample::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct AffineSample<const D: usize> {
    output_size: [usize; D],
    args: SampleArgs,
    policy: Policy,
}

/// Sampling of `[N, C, H, W]` by a matrix.
pub type AffineSample2d = AffineSample<2>;
/// Sampling of `[N, C, D, H, W]` by a matrix.
pub type AffineSample3d = AffineSample<3>;

impl<const D: usize> AffineSample<D> {
    conv_core::getters!(get_output_size = output_size);

    /// To an output with these spatial axes, and with the defaults of [`GridSample::new`].
    pub fn new(output_size: impl Into<PerAxis<D>>) -> Self {
        let output_size = output_size.into().into();
        Self { output_size, args: SampleArgs::new(), policy: Policy::new() }
    }

    sampler_methods!(
        theta,
        grad_theta,
        backward_theta,
        backward_theta_into,
        plan_backward_theta,
        plan_backward_theta_into
    );

    fn sampling(&self) -> Sampling<'_> {
        Sampling::new::<D>(self.args, self.policy, Source::Theta, Some(&self.output_size))
    }
}
