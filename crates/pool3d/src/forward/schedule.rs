//! Choosing a forward kernel, and how its units share the work.

use conv_core::{
    Plan, Result, Variant,
    internal::{
        CHANNEL, CellGrid, Dispatch, Layout, Stencil, WIDTH, choose, describe, dividing_width,
        expect_loops_finish, has_shared_memory, is_software, multiprocessors, nested_iterations,
        repays_unrolling, unavailable, widest_vector,
    },
};
use cubecl::prelude::DeviceProperties;

use super::{
    team::{Seating, TeamShape},
    walk::LOADS_IN_FLIGHT,
};
use crate::{
    block::{Block, Share},
    indices::IndexAccess,
    problem::{Problem, allowed_workspace},
};

/// Fewer accesses than this do not repay a member's coordinates and its part in the merge.
const FEWEST_ACCESSES: usize = 8;
/// More than this in one running sum would cost it precision.
const MOST_ACCESSES: usize = 4096;

pub struct Schedule {
    pub variant: Variant,
    pub share: Share,
    pub cells: CellGrid,
    pub dispatch: Dispatch,
    pub kernel: Kernel,
}

pub enum Kernel {
    Unrolled(Block),
    Walk { team: TeamShape, merge: Option<Merge> },
}

/// The second launch, where several cubes share a window.
pub struct Merge {
    pub team: TeamShape,
    pub dispatch: Dispatch,
    /// The partial totals, and as many indices if the call has any.
    pub partials: usize,
    workspace: usize,
}

/// What the choice depends on.
pub struct Planner<'a> {
    pub device: &'a DeviceProperties,
    pub problem: &'a Problem,
    pub input: &'a Layout,
    pub output: &'a Layout,
    pub indices: IndexAccess,
}

impl Planner<'_> {
    pub fn schedule(&self) -> Result<Schedule> {
        let wanted = |variant: &Variant| match variant {
            Variant::Cooperative => self.shared().is_ok_and(|share| self.members(&share) >= 4),
            Variant::Unrolled => repays_unrolling(self.input),
            _ => true,
        };
        let order = [
            Variant::Cooperative,
            Variant::Unrolled,
            Variant::VectorWidth,
            Variant::VectorChannels,
            Variant::Scalar,
        ];
        let preferred: Vec<_> = order.into_iter().filter(wanted).collect();
        choose(&self.problem.policy, &preferred, |variant| match variant {
            Variant::Unrolled => self.unrolled(),
            Variant::Cooperative => {
                let share = self.shared()?;
                self.walk(variant, share, self.members(&share).max(2))
            }
            Variant::VectorWidth => self.walk(variant, self.along_width()?, 1),
            _ => {
                let share = Share::of_channels(variant, self.widest(), self.input.shape[CHANNEL])?;
                share.runs.expect_vectors(share.run)?;
                self.walk(variant, share, 1)
            }
        })
    }

    fn unrolled(&self) -> Result<Schedule> {
        let (block, share) =
            Block::plan(self.problem, self.input, self.widest(), Stencil::forward)?;
        let cells = block.cut(self.cells(&share));
        let dispatch =
            Dispatch::flat(self.device, cells.count(), self.tensors(), self.problem.reach())?;
        let (variant, kernel) = (Variant::Unrolled, Kernel::Unrolled(block));
        Ok(Schedule { variant, share, cells, dispatch, kernel })
    }

    fn walk(&self, variant: Variant, share: Share, members: usize) -> Result<Schedule> {
        let cells = self.cells(&share);
        let seating = self.seating(&share, members);
        // A second launch is not worth a mere doubling of the cubes.
        let parts = (members / seating.size).min(self.affordable_parts(&cells, &share));
        let parts = if parts > 2 { parts } else { 1 };
        let [depth, height, width] = self.problem.axes.map(|axis| axis.kernel);
        let accesses = width.min(self.input.shape[WIDTH]).div_ceil(share.read);
        // Units side by side read a row together. Others each take a batch of loads from one.
        let (members, lines) = (seating.size * parts, depth.saturating_mul(height));
        let columns =
            if seating.side_by_side { accesses } else { accesses.div_ceil(LOADS_IN_FLIGHT) };
        let columns = columns.max(members / lines).min(members).next_power_of_two();
        let team = TeamShape { seating, parts, columns };
        let rows = depth.min(self.input.shape[2]).saturating_mul(height).div_ceil(team.rows());
        expect_loops_finish(self.device, nested_iterations([0, rows, accesses.div_ceil(columns)]))?;

        let dispatch = self.dispatch(&cells, &team)?;
        let merge = (parts > 1).then(|| self.merge(&share, &cells, team, &dispatch)).transpose()?;
        Ok(Schedule { variant, share, cells, dispatch, kernel: Kernel::Walk { team, merge } })
    }

    /// The most cubes, a power of two, whose partial results the workspace holds for every window.
    fn affordable_parts(&self, cells: &CellGrid, share: &Share) -> usize {
        let allowed = allowed_workspace(&self.problem.policy, self.tensors());
        let parts = allowed / (share.run * self.partial_bytes()) / cells.count().max(1);
        1 << parts.max(1).ilog2()
    }

    fn partial_bytes(&self) -> usize {
        size_of::<f32>() + self.indices.layout.map_or(0, |_| self.indices.held.size())
    }

    fn merge(
        &self,
        share: &Share,
        cells: &CellGrid,
        of: TeamShape,
        walk: &Dispatch,
    ) -> Result<Merge> {
        let partials = cells.count() * of.parts * share.run;
        let workspace = partials * self.partial_bytes();
        let size = self.team_size(of.parts, of.seating.units);
        expect_loops_finish(self.device, of.parts / size + 1)?;
        let seating = Seating { size, side_by_side: true, ..of.seating };
        let team = TeamShape { seating, parts: 1, columns: size };
        let mut dispatch = self.dispatch(cells, &team)?;
        // It has fewer units than the walk, and must reach all that the walk wrote.
        dispatch.address = walk.address;
        Ok(Merge { team, dispatch, partials, workspace })
    }

    /// Vectors inside each window, where every window starts and ends between two.
    fn along_width(&self) -> Result<Share> {
        let width = self.problem.axes[2];
        let stride = if width.output == 1 { 0 } else { width.stride };
        let vector = self.input.vector_width(WIDTH, self.widest());
        let vector = dividing_width(width.kernel | stride | width.before, vector);
        let uneven = self.problem.adaptive && !width.input.is_multiple_of(width.output);
        if vector == 1 || width.dilation > 1 || uneven {
            return unavailable(Variant::VectorWidth, "the windows are not whole aligned vectors");
        }
        Share::of_width(self.widest(), 1, vector)
    }

    /// What each member of a team takes.
    fn shared(&self) -> Result<Share> {
        let channels = self.input.shape[CHANNEL];
        self.along_width()
            .or_else(|_| Share::of_channels(Variant::VectorChannels, self.widest(), channels))
    }

    /// How many units should share a window: a power of two.
    fn members(&self, share: &Share) -> usize {
        let inside = self.problem.axes.iter().map(|axis| axis.kernel.min(axis.input));
        let accesses = inside.product::<usize>() / share.read;
        let to_fill = resident_units(self.device) / self.cells(share).count().max(1);
        // Units along the width read neighbours only if their windows start close together.
        let width = self.problem.axes[2];
        let apart = if width.output == 1 { width.kernel } else { width.stride } / share.read;
        let coalesces = self.input.lane_axis() == WIDTH && !is_software(self.device);
        let to_coalesce = if coalesces { apart.min(32) } else { 1 };
        let members = to_fill.max(to_coalesce).max(accesses / MOST_ACCESSES);
        1 << members.min(accesses / FEWEST_ACCESSES).max(1).ilog2()
    }

    fn seating(&self, share: &Share, members: usize) -> Seating {
        let hardware = &self.device.hardware;
        let units = 1 << hardware.max_units_per_cube.min(hardware.max_cube_dim.0).min(256).ilog2();
        let side_by_side = self.input.lane_axis() == WIDTH;
        // Channels-last, neighbouring units take up to four runs of one tap: two whole sectors.
        let runs = if side_by_side { 1 } else { self.input.shape[CHANNEL] / share.run };
        let size = self.team_size(members, units / runs.min(4).next_power_of_two().min(units));
        Seating { units, size, side_by_side: side_by_side || size == 1 }
    }

    /// Without shared memory each member is a team of its own.
    fn team_size(&self, members: usize, room: usize) -> usize {
        if has_shared_memory(self.device) { members.min(room) } else { 1 }
    }

    fn dispatch(&self, cells: &CellGrid, team: &TeamShape) -> Result<Dispatch> {
        let batch = LOADS_IN_FLIGHT * self.widest() * team.seating.size * team.parts;
        let reach = self.problem.reach().saturating_add(batch);
        Dispatch::new(self.device, team.cubes(cells), team.seating.units, self.tensors(), reach)
    }

    fn cells(&self, share: &Share) -> CellGrid {
        CellGrid::new(self.output.shape, self.input.lane_axis()).with_runs(CHANNEL, share.run)
    }

    fn widest(&self) -> usize {
        widest_vector(self.device, self.input.dtype)
    }

    fn tensors(&self) -> impl Iterator<Item = &Layout> {
        [self.input, self.output].into_iter().chain(&self.indices.layout)
    }
}

/// About how many units the device runs at once.
fn resident_units(device: &DeviceProperties) -> usize {
    2048 * if is_software(device) { 1 } else { multiprocessors(device) }
}

impl Schedule {
    pub fn workspace(&self) -> usize {
        self.merge().map_or(0, |merge| merge.workspace)
    }

    /// Each launch, with what it does.
    pub fn jobs(&self) -> Vec<(String, &Dispatch)> {
        let run = self.share.run;
        let job = match &self.kernel {
            Kernel::Unrolled(block) => format!("pool {} windows a unit", block.slots() * run),
            Kernel::Walk { team, .. } => match team.seating.size * team.parts {
                1 => format!("pool {run} windows a unit"),
                members => format!("pool {run} windows with each {members} units"),
            },
        };
        let merge = self.merge().map(|merge| ("merge the partial results".into(), &merge.dispatch));
        [(job, &self.dispatch)].into_iter().chain(merge).collect()
    }

    pub fn plan(&self) -> Plan {
        describe(self.variant, self.workspace(), self.jobs())
    }

    fn merge(&self) -> Option<&Merge> {
        if let Kernel::Walk { merge, .. } = &self.kernel { merge.as_ref() } else { None }
    }
}
