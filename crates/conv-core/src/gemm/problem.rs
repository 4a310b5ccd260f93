//! A convolution of either kind, restated as a gather GEMM.

use cubecl::prelude::ElemType;

use crate::{
    gemm::{activation::Nonlinearity, padding::PaddedCopy, precision::accumulator_type},
    internal::{
        Axis, BATCH, CHANNEL, ConvGeometry, Layout, WIDTH, dividing_width, saturating_product,
    },
};

/// One spatial axis. Row `q` of a phase writes output `q·spacing + residue - crop`, and its `j`th
/// tap reads source `q·row_step + origin + j·tap_step`.
///
/// Take a transposed convolution with stride 2, kernel 4 and padding 1, in which source `i` reaches
/// output `2i + k - 1` through tap `k`. The padding is `1·2 - 1`, so `lead` and `lift` are both 1.
/// The phase whose first tap is `k` has `origin = lead - (k + lift) / 2` and `residue = (k + lift) % 2`:
///
/// ```text
/// k = 0: origin 1, residue 1:  output[2q + 1] = source[q + 1]·w[0] + source[q]·w[2]
/// k = 1: origin 0, residue 0:  output[2q]     = source[q]·w[1]     + source[q - 1]·w[3]
/// ```
///
/// Merging the phases makes both read the same sources. Row `q` then starts one output early, so
/// `crop` is 1, `lead` and `lift` are 0, and the first row's first output is dropped:
///
/// ```text
/// output[2q + r - 1] = source[q]·w[r] + source[q - 1]·w[r + 2], for r = 0 and 1
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GatherAxis {
    pub source: usize,
    pub output: usize,
    pub kernel: usize,
    /// Residues that each get a GEMM of their own.
    pub phases: usize,
    /// Residues that lie side by side in one GEMM's columns. At most one of the two is above 1.
    pub merged: usize,
    /// The outputs of the first row that the padding removes, where phases are merged.
    pub crop: usize,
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
    pub index_bound: usize,
}

impl GatherAxis {
    /// A convolution's axis: one phase that uses every tap.
    fn sliding(axis: Axis) -> Self {
        Self {
            source: axis.input,
            output: axis.output,
            kernel: axis.kernel,
            phases: 1,
            merged: 1,
            crop: 0,
            row_step: axis.stride,
            tap_step: axis.dilation as isize,
            tap_period: 1,
            dilation: axis.dilation,
            lead: (axis.before as isize).wrapping_neg(),
            lift: 0,
            leaves_source: axis.leaves_input(),
            index_bound: axis.index_bound(),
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
            merged: 1,
            crop: 0,
            row_step: 1,
            tap_step: ((dilation / common) as isize).wrapping_neg(),
            tap_period: stride / common,
            dilation,
            lead: before.div_ceil(stride) as isize,
            lift: (stride - before % stride) % stride,
            leaves_source: !one_tap_in_place,
            index_bound: sizes.into_iter().fold(0, usize::saturating_add),
        }
    }

    /// All phases as one. Where an undilated kernel is at least the stride, the outputs
    /// `q·stride + r - before` read the same sources `q - j` for every `r`, with taps `r + j·stride`.
    fn with_merged_phases(self) -> Option<Self> {
        let Self { phases, kernel, lift, .. } = self;
        if phases == 1 || self.dilation > 1 || kernel < phases {
            return None;
        }
        let mut axis = Self {
            kernel: kernel.div_ceil(phases),
            phases: 1,
            merged: phases,
            crop: (phases - lift) % phases,
            tap_period: 1,
            lead: self.lead - isize::from(lift > 0),
            lift: 0,
            ..self
        };
        axis.leaves_source =
            axis.kernel > 1 || axis.rows().saturating_add_signed(axis.lead) > axis.source;
        Some(axis)
    }

    /// The same axis counted in blocks of `block` sources, where taps and padding fill whole blocks.
    fn in_blocks(self, block: usize) -> Option<Self> {
        let before = self.lead.unsigned_abs();
        let end = if self.leaves_source { self.source } else { 0 };
        // A single window has no stride.
        let stride = if self.output == 1 { block } else { self.row_step };
        let whole = [self.kernel, stride, before, end].map(|n| n.is_multiple_of(block));
        (self.tap_step == 1 && whole == [true; 4]).then(|| {
            Self::sliding(Axis {
                input: self.source / block,
                output: self.output,
                kernel: self.kernel / block,
                stride: stride / block,
                dilation: 1,
                before: before / block,
            })
        })
    }

    /// Outputs from one row to the next.
    pub fn spacing(&self) -> usize {
        self.phases * self.merged
    }

    /// Rows in each phase. The first and the last may fall partly outside the output.
    pub fn rows(&self) -> usize {
        self.output.saturating_add(self.crop).div_ceil(self.spacing())
    }

    /// How far apart the sources of a row's taps lie, over all phases.
    pub fn source_spread(&self) -> usize {
        ((self.kernel - 1) * self.dilation + self.lift) / self.phases
    }

    /// The least of them for the first row.
    pub fn least_source(&self) -> isize {
        if self.tap_step < 0 {
            self.lead.saturating_sub_unsigned(self.source_spread())
        } else {
            self.lead
        }
    }

    /// The taps of the phase that has the most.
    pub fn taps(&self) -> usize {
        self.kernel.div_ceil(self.tap_period)
    }
}

/// What is done to whole sums before they are stored. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Finish {
    pub bias: Option<Layout>,
    pub residual: Option<Layout>,
    /// Whether the residual is what the output already holds. `residual` is then `None`.
    pub in_place: bool,
    pub nonlinearity: Nonlinearity,
    /// A word that is set to 1 if any sum is NaN.
    pub nan_flag: Option<Layout>,
}

/// Everything that planning needs to know, and nothing of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub axes: [GatherAxis; 3],
    pub groups: usize,
    /// The neighbours along the width that stand as channels. See [`Self::with_width_blocks`].
    pub width_block: usize,
    /// Whether the width's merged phases, rather than the channels, are neighbouring columns.
    pub phases_fastest: bool,
    pub source: Layout,
    /// One group's weight as `[columns, channels, *kernel]`.
    pub weight: Layout,
    pub weight_group_stride: usize,
    pub finish: Finish,
    pub output: Layout,
    /// Present where the source or the output is a padded copy of the caller's tensor.
    pub padded: Option<PaddedCopy>,
}

impl Problem {
    /// The forward pass of a convolution or a transposed convolution.
    pub fn new(
        geometry: &ConvGeometry,
        source: Layout,
        mut weight: Layout,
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
        Self {
            axes,
            groups,
            width_block: 1,
            phases_fastest: false,
            source,
            weight,
            weight_group_stride,
            finish: Finish::default(),
            output,
            padded: None,
        }
    }

    /// The same problem with its phases merged into columns on those of `axes` that allow it.
    pub fn with_merged_phases(&self, axes: [bool; 3]) -> Self {
        let merge = |index: usize| {
            let axis = self.axes[index];
            axis.with_merged_phases().filter(|_| axes[index]).unwrap_or(axis)
        };
        Self { axes: std::array::from_fn(merge), ..*self }
    }

    /// The same problem with each `block` neighbours along the width as its channels, and its
    /// channels as the taps of a depth axis that it lacked. It is unchanged where that cannot be.
    pub fn with_width_blocks(&self, block: usize) -> Self {
        let [depth, height, width] = self.axes;
        let flat = [depth.source, depth.kernel, depth.output] == [1; 3] && !depth.leaves_source;
        let Some(width) = width.in_blocks(block).filter(|_| block > 1 && flat && self.groups == 1)
        else {
            return *self;
        };
        let channels = self.channels();
        let depth = GatherAxis::sliding(Axis { input: channels, kernel: channels, ..Axis::UNIT });
        let regroup = |layout: Layout| {
            let ([outer, channels, _, height, width], steps) = (layout.shape, layout.strides);
            let shape = [outer, block, channels, height, width / block];
            let across = steps[WIDTH].saturating_mul(block);
            let strides = [steps[0], steps[WIDTH], steps[CHANNEL], steps[3], across];
            layout.with_axes(&shape, &strides)
        };
        Self {
            axes: [depth, height, width],
            width_block: block,
            source: regroup(self.source),
            weight: regroup(self.weight),
            ..*self
        }
    }

    /// The same problem, but for a weight whose columns are the groups, and the reverse.
    pub fn with_groups_as_columns(&self) -> Self {
        let mut swapped = *self;
        std::mem::swap(&mut swapped.groups, &mut swapped.weight.shape[0]);
        std::mem::swap(&mut swapped.weight_group_stride, &mut swapped.weight.strides[0]);
        swapped
    }

    /// M: the rows of one phase.
    pub fn rows(&self) -> usize {
        saturating_product(self.row_extents()).saturating_mul(self.batch())
    }

    pub fn batch(&self) -> usize {
        self.source.shape[0]
    }

    pub fn row_extents(&self) -> [usize; 3] {
        self.axes.map(|axis| axis.rows())
    }

    /// The output channels of one group.
    pub fn outputs(&self) -> usize {
        self.weight.shape[0]
    }

    /// N: those channels, for each merged phase.
    pub fn columns(&self) -> usize {
        self.outputs() * self.merged().iter().product::<usize>()
    }

    pub fn merged(&self) -> [usize; 3] {
        self.axes.map(|axis| axis.merged)
    }

    /// The source channels of one group. K is this many for each tap of a phase.
    pub fn channels(&self) -> usize {
        self.weight.shape[1]
    }

    pub fn phases(&self) -> usize {
        saturating_product(self.axes.map(|axis| axis.phases))
    }

    pub fn kernel(&self) -> [usize; 3] {
        self.axes.map(|axis| axis.kernel)
    }

    /// The taps of the phase that has the most.
    pub fn phase_taps(&self) -> usize {
        self.axes.iter().map(GatherAxis::taps).product()
    }

    /// K of that phase.
    pub fn k(&self) -> usize {
        self.phase_taps() * self.channels()
    }

    /// The products that an element of the source takes part in, on average.
    pub fn source_uses(&self) -> usize {
        let steps = saturating_product(self.axes.map(|axis| axis.row_step));
        saturating_product(self.kernel()).saturating_mul(self.columns()) / steps
    }

    /// The loop iterations of a unit that walks each tap's channels `step` at a time. Each loop also
    /// spends one on its last test.
    pub fn iterations(&self, step: usize) -> usize {
        let for_each_tap = self.channels().div_ceil(step).saturating_add(2);
        self.phase_taps().saturating_mul(for_each_tap).saturating_add(2)
    }

    /// The weights of all groups, where `weight` has those of one.
    pub fn whole_weight(&self) -> Layout {
        let mut weight = self.weight;
        weight.shape[BATCH] *= self.groups;
        weight
    }

    pub fn accumulator_type(&self) -> ElemType {
        accumulator_type(self.source.dtype)
    }

    /// The widest vector of source channels that stays within a group.
    pub fn load_width(&self, widest: usize) -> usize {
        self.source.vector_width(CHANNEL, dividing_width(self.channels(), widest))
    }

    /// The same for the output and the residual.
    pub fn store_width(&self, widest: usize) -> usize {
        let narrowed = |widest, layout: &Layout| layout.vector_width(CHANNEL, widest);
        let images = self.finish.residual.iter().chain([&self.output]);
        let widest = if self.phases_fastest { 1 } else { widest };
        images.fold(dividing_width(self.outputs(), widest), narrowed)
    }

    /// The widest vector of rows in the output and the residual.
    pub fn row_store_width(&self, widest: usize) -> usize {
        let narrowed = |widest, layout: &Layout| layout.vector_width(WIDTH, widest);
        let widest = if self.axes[2].spacing() == 1 { widest } else { 1 };
        self.finish.residual.iter().chain([&self.output]).fold(widest, narrowed)
    }

    /// A bound on the offsets of all groups' weights.
    pub fn weight_index_bound(&self) -> usize {
        self.weight.index_bound() + self.weight_group_stride * (self.groups - 1)
    }

    pub fn leaves_source(&self) -> bool {
        self.axes.iter().any(|axis| axis.leaves_source)
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Layout> {
        [&self.source, &self.weight, &self.output]
            .into_iter()
            .chain(&self.finish.bias)
            .chain(&self.finish.residual)
    }

    pub fn operand_bytes(&self) -> usize {
        let other_groups = self.weight.bytes().saturating_mul(self.groups - 1);
        let images = self.padded.iter().map(|padded| &padded.image);
        self.tensors().chain(images).map(Layout::bytes).fold(other_groups, usize::saturating_add)
    }

    /// As [`Self::index_bound`], where rows and taps are rounded up to spatial tiles of this size.
    pub fn index_bound_with(&self, spatial_tile: [usize; 3]) -> usize {
        let index_bound = |(axis, side): (&GatherAxis, usize)| {
            let step =
                axis.row_step.max(axis.spacing()).saturating_add(axis.tap_step.unsigned_abs());
            axis.index_bound.saturating_add((side - 1).saturating_mul(step))
        };
        self.axes.iter().zip(spatial_tile).map(index_bound).fold(self.index_bound(), usize::max)
    }

    /// A bound on the indices that the tensors' own layouts do not show.
    pub fn index_bound(&self) -> usize {
        self.axes
            .iter()
            .map(|axis| axis.index_bound)
            .fold(self.weight_index_bound().max(self.rows()), usize::max)
    }
}
