//! Choosing a backward kernel, and what each of its units owns.

use conv_core::{
    Result, Variant,
    internal::{
        CHANNEL, CellGrid, Dispatch, Layout, Stencil, WIDTH, choose, expect_loops_finish,
        nested_iterations, repays_unrolling, widest_vector,
    },
};
use cubecl::prelude::DeviceProperties;

use super::kernel::Owned;
use crate::{
    block::{Block, Share},
    problem::Problem,
};

pub struct Schedule {
    pub variant: Variant,
    pub share: Share,
    pub owned: Owned,
    pub cells: CellGrid,
    pub dispatch: Dispatch,
}

impl Schedule {
    pub fn new(
        device: &DeviceProperties,
        problem: &Problem,
        grad_input: &Layout,
        others: &[Layout],
    ) -> Result<Self> {
        let order =
            [Variant::Unrolled, Variant::VectorWidth, Variant::VectorChannels, Variant::Scalar];
        let preferred = &order[usize::from(!repays_unrolling(grad_input))..];
        let widest = widest_vector(device, grad_input.dtype);
        choose(&problem.policy, preferred, |variant| {
            let single = CellGrid::new(grad_input.shape, grad_input.lane_axis());
            let (share, owned, cells) = if variant == Variant::Unrolled {
                let (block, share) = Block::plan(problem, grad_input, widest, Stencil::backward)?;
                (share, Owned::Block(block), block.cut(single))
            } else {
                let share = walking_share(variant, problem, grad_input, widest)?;
                expect_loops_finish(device, nested_iterations(windows_over(problem, &share)))?;
                (share, Owned::Strip(share.written), single.with_runs(WIDTH, share.written))
            };
            let cells = cells.with_runs(CHANNEL, share.run);
            let tensors = others.iter().chain([grad_input]);
            let dispatch = Dispatch::flat(device, cells.count(), tensors, problem.reach())?;
            Ok(Self { variant, share, owned, cells, dispatch })
        })
    }

    pub fn job(&self) -> String {
        let positions = match self.owned {
            Owned::Strip(count) => count,
            Owned::Block(block) => block.slots(),
        };
        format!("gather {} gradients a unit", positions * self.share.run)
    }
}

fn walking_share(
    variant: Variant,
    problem: &Problem,
    grad_input: &Layout,
    widest: usize,
) -> Result<Share> {
    if variant == Variant::VectorWidth {
        let share = Share::of_width(widest, grad_input.vector_width(WIDTH, widest), 1)?;
        return share.runs.expect_vectors(share.written).map(|_| share);
    }
    let share = Share::of_channels(variant, widest, grad_input.shape[CHANNEL])?;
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
        let axis = problem.axes[index];
        let per_position = if problem.adaptive { axis.output.div_ceil(axis.input) } else { 1 };
        let reached = axis.span().saturating_add(owned[index]).div_ceil(axis.stride);
        reached.saturating_mul(per_position).min(axis.output)
    })
}
