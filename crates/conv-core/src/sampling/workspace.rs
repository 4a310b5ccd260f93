//! Sums in workspace, for a slab of a gradient at a time, which are rounded once at the end.

use cubecl::prelude::*;

use super::{Exponents, Format, SumsLayout, Totals};
use crate::{
    Result,
    internal::{
        CHANNEL, CellGrid, Cells, Dispatch, Layout, Schedule, Strided, clear, even_length, launch,
        saturating_product,
    },
    tensor::Element,
};

/// Each slab takes several launches, so a workspace must hold one in this many of all channels.
const SLAB_SHARE: usize = 4096;

/// Room for the sums of one slab: several whole images, or some channels of one.
pub struct SumsWorkspace {
    format: Format,
    pub images: usize,
    pub channels: usize,
    words: Layout,
    exponents: Option<Layout>,
}

impl SumsWorkspace {
    /// For the largest slabs that fit so many bytes.
    pub fn new(
        schedule: &mut Schedule,
        format: Format,
        gradient: &Layout,
        room: usize,
    ) -> Result<Self> {
        let [batch, channels, ..] = gradient.shape;
        let is_fixed = format != Format::Float;
        let channel_words = saturating_product(gradient.spatial()).saturating_mul(format.words());
        let channel_bytes = channel_words.saturating_add(is_fixed.into()).saturating_mul(4);
        let fitting = (room / channel_bytes).max((batch * channels).div_ceil(SLAB_SHARE));
        let (images, channels) =
            (even_length(batch, fitting / channels), even_length(channels, fitting));

        let count = images * channels;
        let mut row = |words| schedule.workspace(Layout::row(words, u32::TYPE));
        let exponents = is_fixed.then(|| row(count)).transpose()?;
        let words = row(channel_words.saturating_mul(count))?;
        Ok(Self { format, images, channels, words, exponents })
    }

    /// A slab's sums, for so many points in each image. Their scales are cleared, and they are not.
    pub fn begin(
        &self,
        schedule: &mut Schedule,
        slab: &Layout,
        lane_axis: usize,
        points: usize,
    ) -> Result<SumsLayout> {
        self.exponents.iter().try_for_each(|words| clear(schedule, "clear", words))?;
        let exponents =
            self.exponents.map(|words| Exponents::new(words, slab.shape[CHANNEL], points));
        let strides = Layout::packed(slab.shape, lane_axis, u32::TYPE).strides;
        let words =
            self.words.with_axes(&slab.shape, &strides.map(|stride| stride * self.format.words()));
        Ok(SumsLayout { format: self.format, words, exponents })
    }

    pub fn clear(&self, schedule: &mut Schedule, slab: &Layout) -> Result<()> {
        let words = saturating_product(slab.shape) * self.format.words();
        clear(schedule, "clear", &self.words.with_axes(&[1, 1, words], &[0, 0, 1]))
    }
}

/// Rounds every sum into `grad_input`.
pub fn round_all(schedule: &mut Schedule, sums: SumsLayout, grad_input: Layout) -> Result<()> {
    let axis = grad_input.lane_axis();
    let width = grad_input.vector_width(axis, 4);
    let cells = CellGrid::new(grad_input.shape, axis).with_runs(axis, width);
    let tensors = [&grad_input, &sums.words];
    let dispatch = Dispatch::flat(schedule.device, cells.count(), tensors, 0)?;
    // SAFETY: the sums have the gradient's shape, and the width divides the gradient's layout.
    schedule.push("round the sums", dispatch, move |on| unsafe {
        launch!(round_sums, on;
            sums.format.words(),
            width,
            cells.arg(),
            sums.plain_arg(on),
            on.bind(&grad_input),
            axis,
            grad_input.dtype,
        );
    });
    Ok(())
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn round_sums<E: Numeric, Words: Size, N: Size>(
    cells: &Cells,
    totals: &Totals<Words>,
    grad_input: &mut Strided<E, N>,
    #[comptime] axis: usize,
    #[define(E)] _type: ElemType,
) {
    let cell = cells.claim();
    let first = totals.words.offset(&cell);
    let mut values = Vector::<f32, N>::empty();
    #[unroll]
    for lane in 0..N::value() {
        let channel = cell.channel + comptime![if axis == CHANNEL { lane } else { 0 }];
        let offset = first + lane * totals.words.stride(axis);
        values.insert(lane, totals.value(offset, totals.scale(cell.batch, channel)));
    }
    let offset = grad_input.offset(&cell);
    grad_input.write::<f32, N>(offset, 1usize, values);
}
