//! Cutting the windows over a position into parts, where one unit would have too many to visit.
//!
//! Each part's sums go to an f32 image of their own. The images are stacked along the depth, where a
//! forward pool adds them up.

use conv_core::{
    Operand, Result,
    internal::{
        CHANNEL, Cell, Cells, Layout, Packed, Schedule, WindowAxis, moved, saturating_product,
        unravel,
    },
    tensor::{Element, MemoryOrder},
};
use cubecl::{prelude::*, std::FastDivmod};

use crate::{forward::Forward, problem::Problem};

/// A unit visits up to this many windows by itself.
const MOST_WINDOWS: usize = 4096;
/// The windows of a part, where there is workspace for so many parts.
const PART_WINDOWS: usize = 512;

#[derive(Clone, Copy)]
pub struct Split {
    /// A part's windows on each axis.
    pub lengths: [usize; 3],
    counts: [usize; 3],
    pub stack: Layout,
}

impl Split {
    /// The finest split of `windows` that the workspace has room for, if they need one.
    pub fn new(
        schedule: &mut Schedule,
        windows: [usize; 3],
        image: &Layout,
    ) -> Result<Option<Self>> {
        let total = saturating_product(windows);
        let image_bytes = saturating_product(image.shape).saturating_mul(size_of::<f32>());
        let sizes = std::iter::successors(Some(PART_WINDOWS), |size| size.checked_mul(2));
        let cut = |size: usize| {
            let inner =
                |axis: usize| windows[axis + 1..].iter().fold(size, |left, count| left / count);
            let lengths = [0, 1, 2].map(|axis| inner(axis).clamp(1, windows[axis]));
            (lengths, [0, 1, 2].map(|axis| windows[axis].div_ceil(lengths[axis])))
        };
        let mut cuts = sizes.take_while(|&size| total > size.max(MOST_WINDOWS)).map(cut);
        let fits =
            |counts| saturating_product(counts).saturating_mul(image_bytes) <= schedule.room();
        let Some((lengths, counts)) = cuts.find(|&(_, counts)| fits(counts)) else {
            return Ok(None);
        };

        let mut shape = image.shape;
        shape[2] *= saturating_product(counts);
        let order = match image.lane_axis() {
            CHANNEL => MemoryOrder::ChannelsLast,
            _ => MemoryOrder::ChannelsFirst,
        };
        let stack = Packed::new(schedule.device, Operand::GradInput, &shape, f32::TYPE, order)?;
        Ok(Some(Self { lengths, counts, stack: schedule.workspace(stack.layout())? }))
    }

    pub fn arg(&self) -> PartsLaunch {
        let depth = self.stack.shape[2] / saturating_product(self.counts);
        PartsLaunch::new(depth, [self.counts[1], self.counts[2]].into(), self.lengths.into())
    }

    pub fn add_up(&self, schedule: &mut Schedule, image: Layout) -> Result<()> {
        let parts = saturating_product(self.counts);
        let problem = Problem::sum_of_parts(parts, image.spatial(), schedule.policy);
        Forward::new(schedule.device, problem, self.stack, image, None).assist(schedule)
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Parts {
    by_depth: FastDivmod<usize>,
    inner_counts: Sequence<FastDivmod<usize>>,
    lengths: Sequence<usize>,
}

/// A unit's positions, and which of the windows over them it visits.
#[derive(CubeType)]
pub struct Part {
    pub cell: Cell,
    /// Where its image starts in the stack.
    pub depth: usize,
    /// The windows that it passes over on each axis, and that it then takes. Empty if it takes all.
    skipped: Sequence<usize>,
    taken: Sequence<usize>,
}

#[cube]
impl Part {
    pub fn claim(cells: &Cells, parts: &ComptimeOption<Parts>) -> Part {
        let cell = cells.claim();
        let mut skipped = Sequence::new();
        let mut taken = Sequence::new();
        #[comptime]
        match parts {
            ComptimeOption::Some(parts) => {
                let at = &cell.position;
                let (number, z) = parts.by_depth.div_mod(at[0]);
                let digits = unravel(number, &parts.inner_counts);
                #[unroll]
                for axis in 0..3usize {
                    skipped.push(digits[axis] * parts.lengths[axis]);
                    taken.push(parts.lengths[axis]);
                }
                Part { cell: moved(&cell, z, at[1], at[2]), depth: at[0] - z, skipped, taken }
            }
            ComptimeOption::None => Part { cell, depth: 0, skipped, taken },
        }
    }

    /// Its first window over `count` positions of spatial axis `index`, and the one after its last.
    pub fn windows_over(
        &self,
        axis: &WindowAxis,
        #[comptime] index: usize,
        count: usize,
    ) -> (usize, usize) {
        let (first, end) = axis.windows_over(self.cell.position[index], count);
        let axes = self.taken.len();
        if comptime![axes > 0] {
            let first = first + self.skipped[index];
            (first, min(end, first + self.taken[index]))
        } else {
            (first, end)
        }
    }
}
