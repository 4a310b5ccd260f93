//! Choosing a forward kernel, and how its units share the work.

use conv_core::{
    Result, Variant,
    internal::{
        Bindings, CHANNEL, CellGrid, DeviceKind, Dispatch, Layout, Schedule, Stencil, WIDTH,
        counted, dividing_width, launch, nested_iterations, unavailable,
    },
    tensor::Element,
};
use cubecl::prelude::*;

use super::{
    Forward,
    lines::pool_lines,
    running::BLOCK_STEPS,
    team::{Seating, TeamShape},
    unrolled::pool_unrolled,
    walk::{LOADS_IN_FLIGHT, PartialsLaunch, pool_merge, pool_walk},
};
use crate::{
    block::{Block, Share},
    reduction::Reduction,
};

/// Fewer accesses than this do not repay a member's coordinates and its part in the merge.
const FEWEST_ACCESSES: usize = 8;
/// More than this in one unit would take long, and cost its sum precision.
const MOST_ACCESSES: usize = 4096;
/// With a longer stride or fewer windows, a line's vectors would hold little that is used.
const LONGEST_LINE_STRIDE: usize = 4;
const FEWEST_LINE_WINDOWS: usize = 4;

impl Forward {
    pub fn preferred(&self) -> Vec<Variant> {
        // Whole aligned vectors are shared among the windows of an unrolled block, and read only once.
        let is_aligned = self.input.vector_width(WIDTH, self.widest()) >= 8;
        let unrolls = is_aligned || !self.suits_lines();
        let wanted = |variant: &Variant| match variant {
            Variant::Cooperative => self.shared().is_ok_and(|share| self.members(&share) >= 4),
            Variant::Unrolled => unrolls && self.problem.repays_unrolling(&self.input),
            _ => true,
        };
        let order = [
            Variant::Cooperative,
            Variant::Unrolled,
            Variant::VectorWidth,
            Variant::VectorChannels,
            Variant::Scalar,
        ];
        order.into_iter().filter(wanted).collect()
    }

    /// Schedules it as a step of a backward pass, whose own kernel is what a plan names.
    pub fn assist(&self, schedule: &mut Schedule) -> Result<()> {
        let named = schedule.variant;
        schedule.first_of(&self.preferred(), |schedule| self.schedule(schedule))?;
        schedule.variant = named;
        Ok(())
    }

    pub fn schedule(&self, schedule: &mut Schedule) -> Result<()> {
        match schedule.variant {
            Variant::Unrolled => self.unrolled(schedule),
            Variant::Cooperative => {
                let share = self.shared()?;
                self.walk(schedule, share, self.members(&share).max(2))
            }
            Variant::VectorWidth if self.suits_lines() => self.lines(schedule),
            Variant::VectorWidth => self.walk(schedule, self.along_width()?, 1),
            variant => {
                let share = Share::of_channels(variant, self.device, &self.input)?;
                share.runs.expect_vectors(share.run)?;
                self.walk(schedule, share, 1)
            }
        }
    }

    fn unrolled(&self, schedule: &mut Schedule) -> Result<()> {
        let (block, share) =
            Block::plan(&self.problem, &self.input, self.device, Stencil::forward)?;
        let (pass, cells, [store, index_store]) =
            (self.clone(), block.cut(self.cells(&share)), self.store_widths(&share));
        let dispatch =
            Dispatch::flat(self.device, cells.count(), self.tensors(), self.problem.index_bound())?;
        let job = format!("pool {} a unit", counted(block.slots() * share.run, "window"));
        // SAFETY: `Operands` found every tensor inside its buffer, the access widths divide the
        // layouts, and the kernel masks what lies outside the input and the output.
        schedule.push(job, dispatch, move |on| unsafe {
            launch!(pool_unrolled, on;
                share.run,
                share.load_width(&pass.input),
                store,
                index_store,
                cells.arg(),
                pass.rule(),
                pass.windows(),
                on.bind(&pass.input),
                pass.results(on),
                block,
                pass.types(),
            );
        });
        Ok(())
    }

    fn suits_lines(&self) -> bool {
        let width = self.problem.axes[2];
        self.device.kind == DeviceKind::Processor
            && self.indices.layout.is_none()
            && !self.problem.adaptive
            && !self.is_long(self.problem.taps())
            && [self.input, self.output].iter().all(|image| image.strides[WIDTH] == 1)
            && width.stride <= LONGEST_LINE_STRIDE
            && width.output >= FEWEST_LINE_WINDOWS
    }

    fn lines(&self, schedule: &mut Schedule) -> Result<()> {
        let (pass, lanes) = (self.clone(), self.device.register_lanes(f32::TYPE));
        let cells = CellGrid::new(self.output.shape, WIDTH).with_runs(WIDTH, lanes);
        let dispatch =
            Dispatch::flat(self.device, cells.count(), self.tensors(), self.problem.index_bound())?;
        let [read, reduced, written, ..] = self.types();
        // SAFETY: `Operands` found both tensors inside their buffers, and the kernel masks what lies
        // outside their lines.
        schedule.push(format!("pool lines of {lanes} windows"), dispatch, move |on| unsafe {
            launch!(pool_lines, on;
                lanes,
                cells.arg(),
                pass.rule(),
                pass.windows(),
                on.bind(&pass.input),
                on.bind(&pass.output),
                pass.problem.axes[2].stride,
                [read, reduced, written],
            );
        });
        Ok(())
    }

    fn walk(&self, schedule: &mut Schedule, share: Share, members: usize) -> Result<()> {
        let (pass, cells, [store, index_store]) =
            (self.clone(), self.cells(&share), self.store_widths(&share));
        let seating = self.seating(&share, members);
        let index_bytes = self.indices.layout.map_or(0, |_| self.indices.held.size());
        let room = schedule.room() / (share.run * (size_of::<f32>() + index_bytes));
        let parts = (members / seating.size).min(1 << (room / cells.count().max(1)).max(1).ilog2());
        // A second launch is not worth a mere doubling of the cubes.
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
        self.device.expect_loops_finish(nested_iterations([
            0,
            rows,
            accesses.div_ceil(columns),
        ]))?;
        let is_long =
            self.is_long(rows.saturating_mul(accesses.div_ceil(columns * LOADS_IN_FLIGHT)));

        let dispatch = self.dispatch(&cells, &team)?;
        let (length, address) = (cells.count() * parts * share.run, dispatch.address);
        let partials = (parts > 1).then(|| Workspace::new(schedule, self, length)).transpose()?;
        let job = match members {
            1 => format!("pool {} a unit", counted(share.run, "window")),
            _ => format!("pool {} with each team of {members} units", counted(share.run, "window")),
        };
        // SAFETY: as for the unrolled kernel, and this one visits only taps inside the input. The
        // workspace has a place for each part of each cell.
        schedule.push(job, dispatch, move |on| unsafe {
            launch!(pool_walk, on;
                share.run,
                share.load_width(&pass.input),
                store,
                index_store,
                team.arg(&cells),
                pass.rule(),
                pass.windows(),
                height,
                on.bind(&pass.input),
                pass.results(on),
                partials.map(|partials| partials.bind(on)).into(),
                is_long,
                pass.types(),
            );
        });
        partials.map_or(Ok(()), |partials| self.merge(schedule, share, team, partials, address))
    }

    /// The second launch, where several cubes share a window.
    fn merge(
        &self,
        schedule: &mut Schedule,
        share: Share,
        of: TeamShape,
        partials: Workspace,
        address: AddressType,
    ) -> Result<()> {
        let (pass, cells, [store, index_store]) =
            (self.clone(), self.cells(&share), self.store_widths(&share));
        let size = self.team_size(of.parts, of.seating.units);
        self.device.expect_loops_finish(of.parts / size + 1)?;
        let seating = Seating { size, side_by_side: true, ..of.seating };
        let (team, [_, types @ ..]) =
            (TeamShape { seating, parts: 1, columns: size }, self.types());
        let (mut dispatch, is_long) =
            (self.dispatch(&cells, &team)?, self.is_long(of.parts / size));
        // It has fewer units than the walk, and must reach all that the walk wrote.
        dispatch.address = address;
        // SAFETY: as for the walk.
        schedule.push("merge the partial results", dispatch, move |on| unsafe {
            launch!(pool_merge, on;
                share.run,
                store,
                index_store,
                team.arg(&cells),
                pass.rule(),
                pass.windows(),
                partials.bind(on),
                of.parts,
                pass.results(on),
                is_long,
                types,
            );
        });
        Ok(())
    }

    /// Whether a unit that takes this many steps should add them in blocks.
    fn is_long(&self, steps: usize) -> bool {
        !Reduction::of(self.problem.kind, false).is_max() && steps > 2 * BLOCK_STEPS
    }

    /// Of the output and of the indices.
    fn store_widths(&self, share: &Share) -> [usize; 2] {
        [Some(self.output), self.indices.layout]
            .map(|layout| layout.map_or(1, |layout| share.store_width(&layout)))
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
        Share::of_width(self.device, &self.input, 1, vector)
    }

    /// What each member of a team takes.
    fn shared(&self) -> Result<Share> {
        self.along_width()
            .or_else(|_| Share::of_channels(Variant::VectorChannels, self.device, &self.input))
    }

    /// How many units should share a window: a power of two.
    fn members(&self, share: &Share) -> usize {
        let inside = self.problem.axes.iter().map(|axis| axis.kernel.min(axis.input));
        let accesses = inside.product::<usize>() / share.read;
        // Loads hide a GPU's latency, while elsewhere each member adds barriers.
        let busy = match self.device.kind {
            DeviceKind::Gpu => 2 * self.device.busy_units(),
            DeviceKind::SoftwareDriver => self.device.busy_units() / 4,
            DeviceKind::Processor => {
                let fixed = self.device.fixed_threads(&self.problem.policy, accesses);
                4 * fixed.unwrap_or(Dispatch::units(self.device, self.input.index_bound()))
            }
        };
        let to_fill = busy / self.cells(share).count().max(1);
        // Units along the width read neighbours only if their windows start close together.
        let width = self.problem.axes[2];
        let apart = if width.output == 1 { width.kernel } else { width.stride } / share.read;
        let coalesces = self.input.lane_axis() == WIDTH && self.device.is_gpu();
        let to_coalesce = if coalesces { apart.min(32) } else { 1 };
        let members = to_fill.max(to_coalesce).max(accesses / MOST_ACCESSES);
        1 << members.min(accesses / FEWEST_ACCESSES).max(1).ilog2()
    }

    fn seating(&self, share: &Share, members: usize) -> Seating {
        let units = 1 << Dispatch::units(self.device, self.input.index_bound()).ilog2();
        let side_by_side = self.input.lane_axis() == WIDTH;
        // Channels-last, neighbouring units take up to four runs of one tap: two whole sectors.
        let runs = if side_by_side { 1 } else { self.input.shape[CHANNEL] / share.run };
        let size = self.team_size(members, units / runs.min(4).next_power_of_two().min(units));
        Seating { units, size, side_by_side: side_by_side || size == 1 }
    }

    /// Each member is a team of its own without shared memory, and where barriers spin.
    fn team_size(&self, members: usize, room: usize) -> usize {
        let spins = self.device.kind == DeviceKind::Processor;
        if self.device.quirks.shared_memory_crashes || spins { 1 } else { members.min(room) }
    }

    fn dispatch(&self, cells: &CellGrid, team: &TeamShape) -> Result<Dispatch> {
        let batch = LOADS_IN_FLIGHT * self.widest() * team.seating.size * team.parts;
        let index_bound = self.problem.index_bound().saturating_add(batch);
        Dispatch::new(
            self.device,
            team.cubes(cells),
            team.seating.units,
            self.tensors(),
            index_bound,
        )
    }

    fn cells(&self, share: &Share) -> CellGrid {
        CellGrid::new(self.output.shape, self.input.lane_axis()).with_runs(CHANNEL, share.run)
    }

    fn widest(&self) -> usize {
        self.device.widest_run(self.input.dtype)
    }

    fn tensors(&self) -> impl Iterator<Item = &Layout> {
        [&self.input, &self.output].into_iter().chain(&self.indices.layout)
    }
}

/// The partial results of windows that several cubes share.
#[derive(Clone, Copy)]
struct Workspace {
    totals: Layout,
    indices: Option<Layout>,
}

impl Workspace {
    fn new(schedule: &mut Schedule, pass: &Forward, length: usize) -> Result<Self> {
        let mut row = |dtype| schedule.workspace(Layout::row(length, dtype));
        let totals = row(f32::TYPE)?;
        Ok(Self {
            totals,
            indices: pass.indices.layout.map(|_| row(pass.indices.held)).transpose()?,
        })
    }

    fn bind<A: Float, P: Int, R: Size>(&self, on: &Bindings) -> PartialsLaunch<A, P, R> {
        let buffer = |layout: Layout| on.buffer(&layout, layout.index_bound());
        PartialsLaunch::new(buffer(self.totals), self.indices.map(buffer).into())
    }
}
