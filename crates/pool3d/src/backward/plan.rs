//! Choosing a backward kernel, and what each of its units owns.

use conv_core::{
    Result, Variant,
    internal::{
        CHANNEL, CellGrid, Device, Layout, Stencil, WIDTH, nested_iterations, repays_unrolling,
        saturating_product,
    },
};
use num_integer::Integer;

use super::kernel::{Owned, Walk};
use crate::{
    block::{Block, Share},
    problem::Problem,
};

/// Up to this many windows over a strip are visited without loops: 2×2×2 for an adaptive pool.
const MOST_TRIPS: usize = 8;

pub fn preferred(problem: &Problem, grad_input: &Layout) -> &'static [Variant] {
    let order =
        &[Variant::Unrolled, Variant::VectorWidth, Variant::VectorChannels, Variant::Scalar];
    let unrolls = repays_unrolling(grad_input) && !block_stores_apart(problem, grad_input);
    &order[usize::from(!unrolls)..]
}

/// What a unit of this variant owns, and the cells of one channel.
pub fn share(
    device: &Device,
    variant: Variant,
    problem: &Problem,
    grad_input: &Layout,
) -> Result<(Share, Owned, CellGrid)> {
    let single = CellGrid::new(grad_input.shape, grad_input.lane_axis());
    if variant == Variant::Unrolled {
        let (block, share) = Block::plan(problem, grad_input, device, Stencil::backward)?;
        return Ok((share, Owned::Block(block), block.cut(single)));
    }
    let share = walking_share(variant, problem, grad_input, device)?;
    let (count, trips) = (share.written, windows_over(problem, &share));
    device.expect_loops_finish(nested_iterations(trips))?;
    let trips = (saturating_product(trips) <= MOST_TRIPS).then_some(trips);
    Ok((share, Owned::Strip(Walk { count, trips }), single.with_runs(WIDTH, count)))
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
