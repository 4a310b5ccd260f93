//! Sharing an output's points and channels among units, none of which leaves before a barrier.
//!
//! Each image has `slots × lanes` units. Slot `s` takes points `s`, `s + slots` and so on, and
//! lane `l` takes channels `l`, `l + lanes` and so on, so neighbouring units read side by side.

use conv_core::{
    Result,
    internal::{BATCH, CHANNEL, Device, Dispatch, Layout, Schedule, flat_index, unravel},
};
use cubecl::{prelude::*, std::FastDivmod};

/// The most points in a share, which keeps a plain f32 sum of them accurate.
const LONGEST_SHARE: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct WalkShape {
    shape: [usize; 5],
    pub lanes: usize,
    /// The points of each unit, if that can be more than one.
    steps: Option<usize>,
}

impl WalkShape {
    /// One point for each group of `lanes` units.
    pub fn new(output: &Layout, lanes: usize) -> Self {
        Self { shape: output.shape, lanes, steps: None }
    }

    /// Several points for each, so that a reduction leaves few results to combine.
    ///
    /// Each channel of each point takes `iterations` of a loop.
    pub fn with_long_shares(self, schedule: &Schedule, iterations: usize) -> Self {
        let device = schedule.device;
        let busy = device.summing_units(&schedule.policy, self.units());
        let longest = device.quirks.most_iterations / self.point_iterations(iterations);
        let steps = self.units().div_ceil(busy).min(longest.saturating_sub(1));
        let steps = steps.clamp(1, LONGEST_SHARE);
        Self { steps: Some(steps), ..self }
    }

    /// The same shares over a part of the batch or of the channels.
    pub fn over(self, output: &Layout) -> Self {
        Self { shape: output.shape, ..self }
    }

    pub fn batch(&self) -> usize {
        self.shape[BATCH]
    }

    pub fn units_of_an_image(&self) -> usize {
        self.slots().saturating_mul(self.lanes)
    }

    /// A launch in which each channel of each point takes `iterations` of a loop.
    pub fn dispatch<'a>(
        &self,
        device: &Device,
        iterations: usize,
        tensors: impl IntoIterator<Item = &'a Layout>,
    ) -> Result<Dispatch> {
        let steps = self.steps.map_or(1, |steps| steps + 1);
        device.expect_loops_finish(self.point_iterations(iterations).saturating_mul(steps))?;
        let index_bound = self.points().saturating_add(LONGEST_SHARE);
        if self.lanes == 1 {
            return Dispatch::flat(device, self.units(), tensors, index_bound);
        }
        let units = Dispatch::units(device, usize::MAX);
        Dispatch::new(device, self.units().div_ceil(units), units, tensors, index_bound)
    }

    pub fn arg(&self) -> WalkLaunch {
        let [_, channels, _, height, width] = self.shape;
        WalkLaunch::new(
            self.units(),
            [self.slots(), self.lanes].into(),
            self.slots(),
            self.lanes,
            channels,
            self.points(),
            [height, width].into(),
            self.steps.unwrap_or(1),
            self.steps.is_none(),
            self.lanes > 1,
        )
    }

    fn point_iterations(&self, iterations: usize) -> usize {
        let channels = self.shape[CHANNEL].div_ceil(self.lanes).saturating_add(self.lanes + 1);
        channels.saturating_mul(iterations)
    }

    fn points(&self) -> usize {
        self.shape[2..].iter().product()
    }

    fn slots(&self) -> usize {
        self.points().div_ceil(self.steps.unwrap_or(1))
    }

    fn units(&self) -> usize {
        self.batch().saturating_mul(self.units_of_an_image())
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Walk {
    units: usize,
    unit_extents: Sequence<FastDivmod<usize>>,
    slots: usize,
    pub lanes: usize,
    pub channels: usize,
    points: usize,
    point_extents: Sequence<FastDivmod<usize>>,
    step_count: usize,
    #[cube(comptime)]
    pub has_one_step: bool,
    #[cube(comptime)]
    pub splits_channels: bool,
}

/// One unit's part of a [`Walk`]. A unit past the last has the last one's, and does not exist.
#[derive(CubeType)]
pub struct Share {
    pub batch: usize,
    slot: usize,
    pub lane: usize,
    /// Its index among the image's units.
    pub unit: usize,
    pub exists: bool,
}

#[cube]
impl Walk {
    pub fn claim(&self) -> Share {
        // Units that meet in shared memory must be neighbours in their cube.
        let index = if comptime![self.splits_channels] {
            CUBE_POS * CUBE_DIM as usize + UNIT_POS as usize
        } else {
            flat_index()
        };
        let digits = unravel(min(index, self.units - 1), &self.unit_extents);
        let (batch, slot, lane) = (digits[0], digits[1], digits[2]);
        Share { batch, slot, lane, unit: slot * self.lanes + lane, exists: index < self.units }
    }

    pub fn steps(&self) -> usize {
        if comptime![self.has_one_step] { 1usize.runtime() } else { self.step_count }
    }

    /// The position of a share's point, which can be read even if the point does not exist.
    pub fn point(&self, share: &Share, step: usize) -> (Sequence<usize>, bool) {
        let point = share.slot + step * self.slots;
        let position = unravel(min(point, self.points - 1), &self.point_extents);
        (position, share.exists & (point < self.points))
    }
}
