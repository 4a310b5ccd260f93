//! Choosing a backward kernel, and what each of its units owns.

use conv_core::{
    Result, Variant,
    internal::{
        CHANNEL, CellGrid, Device, Layout, Schedule, Stencil, WIDTH, nested_iterations,
        saturating_product,
    },
};
use num_integer::Integer;

use super::{
    kernel::{Owned, Walk},
    parts::Split,
};
use crate::{
    block::{Block, Share},
    problem::Problem,
};

/// Up to this many windows over a strip are visited without loops: 2×2×2 for an adaptive pool.
const MOST_TRIPS: usize = 8;

pub fn preferred(problem: &Problem, grad_input: &Layout) -> &'static [Variant] {
    let order =
        &[Variant::Unrolled, Variant::VectorWidth, Variant::VectorChannels, Variant::Scalar];
    let unrolls = problem.repays_unrolling(grad_input) && !block_stores_apart(problem, grad_input);
    &order[usize::from(!unrolls)..]
}

/// How the units of a gather divide the work.
pub struct Division {
    pub share: Share,
    pub owned: Owned,
    /// Those of one channel.
    pub cells: CellGrid,
    pub split: Option<Split>,
}

pub fn divide(schedule: &mut Schedule, problem: &Problem, grad_input: &Layout) -> Result<Division> {
    let (device, variant) = (schedule.device, schedule.variant);
    let single = |image: &Layout| CellGrid::new(image.shape, grad_input.lane_axis());
    if variant == Variant::Unrolled {
        let (block, share) = Block::plan(problem, grad_input, device, Stencil::backward)?;
        let cells = block.cut(single(grad_input));
        return Ok(Division { share, owned: Owned::Block(block), cells, split: None });
    }
    let share = walking_share(variant, problem, grad_input, device)?;
    let (count, trips) = (share.written, windows_over(problem, &share));
    let split = Split::new(schedule, trips, grad_input)?;
    device.expect_loops_finish(nested_iterations(split.map_or(trips, |split| split.lengths)))?;
    let trips = (saturating_product(trips) <= MOST_TRIPS).then_some(trips);
    let cells = single(&split.map_or(*grad_input, |split| split.stack)).with_runs(WIDTH, count);
    Ok(Division { share, owned: Owned::Strip(Walk { count, trips }), cells, split })
}

/// Whether blocks would store single elements far apart, where runs of channels can do better.
fn block_stores_apart(problem: &Problem, grad_input: &Layout) -> bool {
    grad_input.lane_axis() == WIDTH
        && grad_input.vector_width(WIDTH, 2) == 1
        && problem.axes[2].stride > 2
        && grad_input.shape[CHANNEL].is_multiple_of(4)
}

fn walking_share(
    variant: Variant,
    problem: &Problem,
    grad_input: &Layout,
    device: &Device,
) -> Result<Share> {
    if variant == Variant::VectorWidth {
        let written = grad_input.vector_width(WIDTH, device.widest_run(grad_input.dtype));
        let share = Share::of_width(device, grad_input, written, 1)?;
        return share.runs.expect_vectors(share.written).map(|_| share);
    }
    let share = Share::of_channels(variant, device, grad_input)?;
    share.runs.expect_vectors(share.run)?;
    // Neighbours under a long window share its load, as in `resnet3d-head`. Their stores stay
    // whole sectors only if the units beside them take other channels.
    let shares_windows = variant == Variant::VectorChannels
        && problem.axes[2].kernel >= 4
        && grad_input.lane_axis() == CHANNEL
        && grad_input.shape[CHANNEL] >= 2 * share.run;
    Ok(Share { written: if shares_windows { 4 } else { 1 }, ..share })
}

/// The most windows that a unit visits on each axis.
fn windows_over(problem: &Problem, share: &Share) -> [usize; 3] {
    let owned = [1, 1, share.written];
    [0, 1, 2].map(|index| {
        let (axis, count) = (problem.axes[index], owned[index]);
        let windows = if problem.adaptive {
            count.saturating_mul(axis.output).div_ceil(axis.input).saturating_add(1)
        } else {
            // Windows start in a range as long as the span and the strip, less what alignment rules out.
            let step = count.gcd(&axis.stride);
            let unreached = ((axis.span() - 1) % step + step - axis.before % step) % step;
            (axis.span().saturating_add(count) - 1 - unreached).div_ceil(axis.stride)
        };
        windows.min(axis.output)
    })
}
