//! The launches of a backward pass.
//!
//! The points' gradient is a gather, and the input's a scatter with atomics. An f32 gradient takes
//! float atomics directly. Any other is summed in workspace and rounded once, a slab of images or
//! of channels at a time if the workspace cannot hold them all.

mod kernel;
mod owned;
mod scales;
mod theta;
mod touched;
mod walk;

use conv_core::{
    Result, Variant,
    internal::{
        BATCH, CHANNEL, Device, Layout, Schedule, clear, dividing_width, not_offered, ranges,
        saturating_product, unavailable,
    },
    sampling::{Format, SumsLayout, SumsWorkspace, round_all},
    tensor::Element,
};

use self::{kernel::scatter_and_gather, theta::CUBE_UNITS, touched::visit_touched};
pub use self::{
    theta::{Moments, Partials},
    walk::{Walk, WalkShape},
};
use crate::{footprint::Geometry, points::Source};

/// The bytes that memory moves at a time, which the units that share a point fill together.
const SECTOR: usize = 32;
/// With this many pixels for each one read, visiting beats sweeping: `raft-lookup0` has 9.
const SPARSE: usize = 4;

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
                let walk = walk.with_long_shares(schedule, self.geometry.iterations());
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
            let sums = SumsLayout::of_floats(*grad_input);
            return scatter_and_gather(schedule, self, walk, Some(sums));
        }

        let workspace = SumsWorkspace::new(schedule, format, grad_input, schedule.room())?;
        let [batch, channels, ..] = grad_input.shape;
        let mut whole = *self;
        if workspace.channels < channels && self.grad_points.is_some() {
            // A point's gradient needs all channels at once.
            scatter_and_gather(schedule, self, walk, None)?;
            whole.grad_points = None;
        }
        for images in ranges(batch, workspace.images) {
            for channels in ranges(channels, workspace.channels) {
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
        workspace: &SumsWorkspace,
        walk: WalkShape,
        grad_input: &Layout,
    ) -> Result<()> {
        let (geometry, output) = (&self.geometry, &self.grad_output);
        let (walk, lanes) = (walk.over(output), walk.lanes);
        let points = saturating_product(output.spatial());
        let sums = workspace.begin(schedule, grad_input, grad_input.lane_axis(), points)?;
        sums.exponents
            .map(|exponents| scales::measure(schedule, exponents, *output, lanes))
            .transpose()?;

        if geometry.reads().saturating_mul(SPARSE) <= saturating_product(geometry.input_size) {
            let each_point = WalkShape::new(output, lanes);
            visit_touched(schedule, *geometry, each_point, sums, None)?;
            scatter_and_gather(schedule, self, walk, Some(sums))?;
            clear(schedule, "clear", grad_input)?;
            visit_touched(schedule, *geometry, each_point, sums, Some(*grad_input))
        } else {
            workspace.clear(schedule, grad_input)?;
            scatter_and_gather(schedule, self, walk, Some(sums))?;
            round_all(schedule, sums, *grad_input)
        }
    }
}
