//! A convolution of either kind, restated as a gather GEMM.

use crate::internal::{Axis, ConvGeometry, Layout, saturating_product};

/// One spatial axis. Row `q` of a phase writes output `q·phases + residue`, and its `j`th tap
/// reads source `q·row_step + origin + j·tap_step`.
#[derive(Clone, Copy, Debug)]
pub struct GatherAxis {
    pub source: usize,
    pub output: usize,
    pub kernel: usize,
    pub phases: usize,
    pub row_step: usize,
    pub tap_step: isize,
    /// Kernel taps from one tap of a phase to its next.
    pub tap_period: usize,
    pub dilation: usize,
    /// The padding before, as `lead·phases - lift` with `0 <= lift < phases`.
    pub lead: isize,
    pub lift: usize,
    pub leaves_source: bool,
    /// A bound on every coordinate that kernels compute on this axis.
    pub reach: usize,
}

impl GatherAxis {
    /// A convolution's axis: one phase that uses every tap.
    fn sliding(axis: Axis) -> Self {
        Self {
            source: axis.input,
            output: axis.output,
            kernel: axis.kernel,
            phases: 1,
            row_step: axis.stride,
            tap_step: axis.dilation as isize,
            tap_period: 1,
            dilation: axis.dilation,
            lead: (axis.before as isize).wrapping_neg(),
            lift: 0,
            leaves_source: axis.leaves_input(),
            reach: axis.reach(),
        }
    }

    /// A transposed convolution's axis: a dense stride-1 convolution for each residue.
    fn phased(axis: Axis) -> Self {
        let Axis { input, output, kernel, stride, dilation, before } = axis;
        let common = num_integer::gcd(stride, dilation);
        let one_tap_in_place =
            axis.span() <= stride && before == 0 && output.div_ceil(stride) <= input;
        let sizes =
            [output, before, axis.span(), stride.saturating_mul(dilation.saturating_add(2))];
        Self {
            source: input,
            output,
            kernel,
            phases: stride,
            row_step: 1,
            tap_step: ((dilation / common) as isize).wrapping_neg(),
            tap_period: stride / common,
            dilation,
            lead: before.div_ceil(stride) as isize,
            lift: (stride - before % stride) % stride,
            leaves_source: !one_tap_in_place,
            reach: sizes.into_iter().fold(0, usize::saturating_add),
        }
    }

    /// Rows in each phase. The last row of a phase may fall past the output.
    pub fn rows(&self) -> usize {
        self.output.div_ceil(self.phases)
    }
}

/// Everything that planning needs to know, and nothing of a device.
#[derive(Clone, Debug)]
pub struct Problem {
    pub axes: [GatherAxis; 3],
    pub groups: usize,
    pub source: Layout,
    /// One group's weight as `[columns, channels, *kernel]`.
    pub weight: Layout,
    pub weight_group_stride: usize,
    pub bias: Option<Layout>,
    pub output: Layout,
}

impl Problem {
    /// The forward pass of a convolution or a transposed convolution.
    pub fn forward(
        geometry: &ConvGeometry,
        source: Layout,
        mut weight: Layout,
        bias: Option<Layout>,
        output: Layout,
    ) -> Self {
        let groups = geometry.groups;
        weight.shape[0] /= groups;
        let weight_group_stride = if groups > 1 { weight.shape[0] * weight.strides[0] } else { 0 };
        let axes = if geometry.transposed {
            weight.shape.swap(0, 1);
            weight.strides.swap(0, 1);
            geometry.axes.map(GatherAxis::phased)
        } else {
            geometry.axes.map(GatherAxis::sliding)
        };
        Self { axes, groups, source, weight, weight_group_stride, bias, output }
    }

    /// M: the rows of one phase.
    pub fn rows(&self) -> usize {
        self.axes.iter().map(GatherAxis::rows).product::<usize>() * self.source.shape[0]
    }

    /// N: the output channels of one group.
    pub fn columns(&self) -> usize {
        self.weight.shape[0]
    }

    /// The source channels of one group. K is this many for each tap of a phase.
    pub fn channels(&self) -> usize {
        self.weight.shape[1]
    }

    pub fn phases(&self) -> usize {
        saturating_product(self.axes.map(|axis| axis.phases))
    }

    pub fn kernel_taps(&self) -> usize {
        self.weight.spatial().iter().product()
    }

    /// The taps of the phase that has the most.
    pub fn phase_taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel.div_ceil(axis.tap_period)).product()
    }

    pub fn leaves_source(&self) -> bool {
        self.axes.iter().any(|axis| axis.leaves_source)
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Layout> {
        [&self.source, &self.weight, &self.output].into_iter().chain(&self.bias)
    }

    pub fn operand_bytes(&self) -> usize {
        let other_groups = self.weight.bytes().saturating_mul(self.groups - 1);
        self.tensors().map(Layout::bytes).fold(other_groups, usize::saturating_add)
    }

    /// A bound on the indices that the tensors' own layouts do not show.
    pub fn reach(&self) -> usize {
        let weights = self.weight.reach() + self.weight_group_stride * (self.groups - 1);
        self.axes.iter().map(|axis| axis.reach).fold(weights.max(self.rows()), usize::max)
    }
}
