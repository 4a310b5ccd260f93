//! The launches of a backward pass.
//!
//! The points' gradient is a gather, and the input's a scatter with atomics. An f32 gradient takes
//! float atomics directly. Any other is summed in workspace and rounded once, a slab of images or
//! of channels at a time if the workspace cannot hold them all.

mod finish;
mod fixed_point;
mod kernel;
mod owned;
mod reduction;
mod sums;
mod theta;
mod walk;

use std::ops::Range;

use conv_core::{
    Operand, Result, Variant,
    internal::{
        BATCH, CHANNEL, Device, Layout, Packed, Schedule, clear, dividing_width, not_offered,
        saturating_product, unavailable,
    },
    tensor::{Element, MemoryOrder},
};

use self::{
    finish::{round_all, visit_touched},
    fixed_point::Exponents,
    kernel::scatter_and_gather,
    sums::{Format, SumsLayout},
    theta::CUBE_UNITS,
};
pub use self::{
    theta::{Moments, Partials},
    walk::{Walk, WalkShape},
};
use crate::{footprint::Geometry, points::Source};

/// The bytes that memory moves at a time, which the units that share a point fill together.
const SECTOR: usize = 32;
/// With this many pixels for each one read, visiting beats sweeping: `raft-lookup0` has 9.
const SPARSE: usize = 4;
/// Each slab takes several launches, so a workspace must hold one in this many of all channels.
const SLAB_SHARE: usize = 4096;

/// The checked tensors of a backward pass, or of a slab of one.
#[derive(Clone, Copy)]
pub struct Backward {
    pub geometry: Geometry,
    pub grad_output: Layout,
    pub input: Option<Layout>,
    pub grad_input: Option<Layout>,
    pub grad_points: Option<Layout>,
}

impl Backward {
    pub fn schedule(&self, schedule: &mut Schedule) -> Result<()> {
        let mut lanes = self.lanes(schedule.device, schedule.variant)?;
        if self.grad_input.is_some() && schedule.device.quirks.atomics_end_loops {
            // Each unit scatters one channel, and does nothing else.
            if self.grad_points.is_some() {
                Self { grad_points: None, ..*self }.schedule(schedule)?;
                return Self { grad_input: None, ..*self }.schedule(schedule);
            }
            lanes = self.grad_output.shape[CHANNEL];
        }
        let walk = WalkShape::new(&self.grad_output, lanes);
        match &self.grad_points {
            _ if walk.batch() == 0 => Ok(()),
            Some(grad_theta) if self.geometry.source == Source::Theta => {
                let walk = walk.with_long_shares(schedule.device, self.geometry.iterations());
                let partials = Partials::new(schedule, &walk, self.geometry.rank)?;
                Self { grad_points: Some(partials.layout), ..*self }.passes(schedule, walk)?;
                partials.sum_into(schedule, *grad_theta)
            }
            _ => self.passes(schedule, walk),
        }
    }

    /// The units that share a point. They divide a cube, so that they can meet in shared memory.
    fn lanes(&self, device: &Device, variant: Variant) -> Result<usize> {
        let leading = self.grad_input.as_ref().or(self.input.as_ref());
        let layout = leading.unwrap_or(&self.grad_output);
        let units = CUBE_UNITS.min(device.hardware.max_units_per_cube as usize);
        let (most, channels) =
            (dividing_width(units, SECTOR / layout.dtype.size()), layout.shape[CHANNEL]);
        let lanes = if channels >= most { most } else { dividing_width(channels, most) };
        match variant {
            Variant::Scalar => Ok(1),
            Variant::VectorChannels if lanes > 1 && layout.lane_axis() == CHANNEL => {
                device.expect_shared_memory_works(variant).map(|()| lanes)
            }
            Variant::VectorChannels => {
                unavailable(variant, "the input is not channels-last with channels to split")
            }
            _ => not_offered(variant),
        }
    }

    fn passes(&self, schedule: &mut Schedule, walk: WalkShape) -> Result<()> {
        let Some(grad_input) = &self.grad_input else {
            return scatter_and_gather(schedule, self, walk, None);
        };
        let format = Format::choose(schedule.device, schedule.is_deterministic());
        if format == Format::Float && grad_input.dtype == f32::TYPE {
            clear(schedule, "clear", grad_input)?;
            let sums = SumsLayout { format, words: *grad_input, exponents: None };
            return scatter_and_gather(schedule, self, walk, Some(sums));
        }

        let workspace = Workspace::new(schedule, format, grad_input)?;
        let [batch, channels, ..] = grad_input.shape;
        let mut whole = *self;
        if workspace.channels < channels && self.grad_points.is_some() {
            // A point's gradient needs all channels at once.
            scatter_and_gather(schedule, self, walk, None)?;
            whole.grad_points = None;
        }
        for images in slabs(batch, workspace.images) {
            for channels in slabs(channels, workspace.channels) {
                let narrow =
                    |tensor: &Layout| tensor.narrow(BATCH, &images).narrow(CHANNEL, &channels);
                let points = self.geometry.points.narrow(BATCH, &images);
                let slab = Self {
                    geometry: Geometry { points, ..self.geometry },
                    grad_output: narrow(&self.grad_output),
                    input: self.input.as_ref().map(narrow),
                    grad_points: whole.grad_points.map(|all| all.narrow(BATCH, &images)),
                    ..whole
                };
                slab.sum_in(schedule, &workspace, walk, &narrow(grad_input))?;
            }
        }
        Ok(())
    }

    fn sum_in(
        &self,
        schedule: &mut Schedule,
        workspace: &Workspace,
        walk: WalkShape,
        grad_input: &Layout,
    ) -> Result<()> {
        let (geometry, output) = (&self.geometry, &self.grad_output);
        let (walk, lanes) = (walk.over(output), walk.lanes);
        let measure = |words| Exponents::measure(schedule, words, self.grad_output, lanes);
        let exponents = workspace.exponents.map(measure).transpose()?;
        let words = workspace.words_for(schedule.device, grad_input)?;
        let sums = SumsLayout { format: workspace.format, words, exponents };

        if geometry.reads().saturating_mul(SPARSE) <= saturating_product(geometry.input_size) {
            let each_point = WalkShape::new(output, lanes);
            visit_touched(schedule, *geometry, each_point, sums, None)?;
            scatter_and_gather(schedule, self, walk, Some(sums))?;
            clear(schedule, "clear", grad_input)?;
            visit_touched(schedule, *geometry, each_point, sums, Some(*grad_input))
        } else {
            clear(schedule, "clear", &workspace.words)?;
            scatter_and_gather(schedule, self, walk, Some(sums))?;
            round_all(schedule, sums, *grad_input)
        }
    }
}

/// Room for the sums of one slab: several whole images, or some channels of one.
struct Workspace {
    format: Format,
    images: usize,
    channels: usize,
    words: Layout,
    exponents: Option<Layout>,
}

impl Workspace {
    fn new(schedule: &mut Schedule, format: Format, grad_input: &Layout) -> Result<Self> {
        let [batch, channels, ..] = grad_input.shape;
        let is_fixed = format != Format::Float;
        let channel_words = saturating_product(grad_input.spatial()).saturating_mul(format.words());
        let channel_bytes = channel_words.saturating_add(is_fixed.into()).saturating_mul(4);
        let fitting =
            (schedule.room() / channel_bytes).max((batch * channels).div_ceil(SLAB_SHARE));
        let (images, channels) =
            (even_slab(batch, fitting / channels), even_slab(channels, fitting));

        let count = images * channels;
        let mut row = |words| schedule.workspace(Layout::row(words, u32::TYPE));
        let exponents = is_fixed.then(|| row(count)).transpose()?;
        let words = row(channel_words.saturating_mul(count))?;
        Ok(Self { format, images, channels, words, exponents })
    }

    /// The sums of a slab, packed in its memory order.
    fn words_for(&self, device: &Device, slab: &Layout) -> Result<Layout> {
        let order = match slab.lane_axis() {
            CHANNEL => MemoryOrder::ChannelsLast,
            _ => MemoryOrder::ChannelsFirst,
        };
        let packed =
            Packed::new(device, Operand::GradInput, &slab.shape, u32::TYPE, order)?.layout();
        let strides = packed.strides.map(|stride| stride * self.format.words());
        Ok(Layout { strides, buffer: self.words.buffer, ..packed })
    }
}

/// The length that cuts `total` into the fewest even slabs of at most `most`, or of 1.
fn even_slab(total: usize, most: usize) -> usize {
    total.div_ceil(total.div_ceil(most.max(1)))
}

fn slabs(total: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..total).step_by(length).map(move |start| start..total.min(start + length))
}
