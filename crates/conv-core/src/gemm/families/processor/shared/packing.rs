//! Copying a tensor into panels, in the accumulators' type: weights, and awkward sources.
//!
//! An item is a chunk of the axis that is fastest in the tensor. The kernel is bound by memory.

use std::cmp::Reverse;

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{
    lines::{Line, Lines, Steps},
    microkernel::Microkernel,
};
use crate::{
    Result,
    gemm::problem::Problem,
    internal::{
        BATCH, CHANNEL, Layout, OffsetsLaunch, Schedule, Strided, StridedLaunch, WIDTH, launch,
        saturating_product,
        stretch::{Stretch, Stretches},
        unravel,
    },
};

/// The most rows in an item, so that a long axis can be shared among threads.
const MOST_ROWS: usize = 256;

/// How the last panel is filled, where too few columns are left for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastPanel {
    /// With padding, so that every column keeps its place.
    Padded,
    /// As `run_column` has it: its last vector overlaps the one before.
    VectorsOverlap,
    /// With the columns before it, if there are enough.
    Overlapping,
}

/// The vectors of one packed panel.
pub fn panel_size(problem: &Problem, microkernel: Microkernel) -> usize {
    saturating_product(problem.kernel()).saturating_mul(problem.channels() * microkernel.runs)
}

/// The panels of all groups, before they have a buffer.
pub fn packed_weight(problem: &Problem, microkernel: Microkernel) -> Layout {
    let (panels, size) = (microkernel.panels(problem.outputs()), panel_size(problem, microkernel));
    let elements = saturating_product([problem.groups, panels, size, microkernel.lanes]);
    Layout::row(elements, microkernel.dtype)
}

/// Packs a weight as `[group, panel, tap, channel, column]`, at the start of `packed`.
pub fn pack_weight(
    schedule: &mut Schedule,
    problem: &Problem,
    microkernel: Microkernel,
    last_panel: LastPanel,
    packed: Layout,
) -> Result<()> {
    let (weight, runs, panel) =
        (problem.weight, microkernel.runs, panel_size(problem, microkernel));
    let group = panel.saturating_mul(microkernel.panels(problem.outputs()));
    let groups =
        Loop { count: problem.groups, from: problem.weight_group_stride, to: group, ..Loop::ONCE };
    let rows = row_loops(&weight, [CHANNEL, WIDTH, 3, 2], runs);
    let copy = PanelCopy {
        tensor: weight,
        index_bound: problem.weight_index_bound(),
        column_axis: BATCH,
        rows,
        groups,
        panel,
        last_panel,
    };
    copy.schedule(
        schedule,
        format!("pack the weight as {}", microkernel.dtype),
        microkernel,
        packed,
    )
}

/// The channels in each block of a blocked source: a cache line of f32.
pub const BLOCK: usize = 16;

/// How a staged source keeps its channels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Staging {
    ChannelsLast,
    /// As `[block, batch, *position, channel]`, so that one block's positions are neighbours.
    Blocked,
}

/// A gather's problem, with its source staged where the microkernel would read it slowly.
pub fn stage_for_gather(schedule: &mut Schedule, problem: &Problem) -> Result<Problem> {
    // A broadcast is free only from the accumulators' type, and many channels that lie far apart
    // evict each other from the cache.
    let is_scattered = problem.source.lane_axis() != CHANNEL && problem.channels() > 8;
    if !is_scattered && problem.source.dtype == problem.accumulator_type() {
        return Ok(*problem);
    }
    let staged = stage_source(schedule, problem, Staging::ChannelsLast)?;
    Ok(staged.map_or(*problem, |(staged, _)| staged))
}

/// The problem with its source copied in the accumulators' type, and the layout of that whole
/// copy, if there is room for one.
pub fn stage_source(
    schedule: &mut Schedule,
    problem: &Problem,
    staging: Staging,
) -> Result<Option<(Problem, Layout)>> {
    let (source, vector) =
        (problem.source, Microkernel::one_vector(schedule.device, problem.accumulator_type()));
    let [batch, channels, depth, height, width] = source.shape;
    let (blocks, runs) = (channels.div_ceil(BLOCK), BLOCK / vector.lanes);
    // An odd count of cache lines spreads one channel's positions over all of the cache's sets.
    let pitch = if staging == Staging::Blocked {
        BLOCK
    } else if blocks > 4 {
        (blocks | 1) * BLOCK
    } else {
        blocks * BLOCK
    };
    let positions = saturating_product([batch, depth, height, width]);
    let block = if staging == Staging::Blocked { positions.saturating_mul(BLOCK) } else { BLOCK };
    let whole = Layout::row(positions.saturating_mul(pitch.max(blocks * BLOCK)), vector.dtype);
    if batch == 0 || whole.bytes() > schedule.room() {
        return Ok(None);
    }
    let whole = schedule.workspace(whole)?;
    let rows = row_loops(&source, [WIDTH, 3, 2, BATCH], pitch / vector.lanes);
    let panel = block / vector.lanes;
    let copy = PanelCopy {
        tensor: source,
        index_bound: source.index_bound(),
        column_axis: CHANNEL,
        rows,
        groups: Loop::ONCE,
        panel,
        last_panel: LastPanel::Padded,
    };
    let order = if staging == Staging::Blocked { "in blocks of channels" } else { "channels-last" };
    copy.schedule(
        schedule,
        format!("copy the source {order} as {}", vector.dtype),
        Microkernel { runs, ..vector },
        whole,
    )?;
    let strides = [depth * height * width * pitch, 1, height * width * pitch, width * pitch, pitch];
    let source = whole.with_axes(&[batch, channels.min(pitch), depth, height, width], &strides);
    Ok(Some((Problem { source, ..*problem }, whole)))
}

/// One loop of a copy, and how far each of its steps moves: in the tensor, in vectors of the
/// panels, and among the columns and the rows of an item.
#[derive(Clone, Copy)]
struct Loop {
    count: usize,
    from: usize,
    to: usize,
    columns: usize,
    rows: usize,
}

impl Loop {
    const ONCE: Self = Self { count: 1, from: 0, to: 0, columns: 0, rows: 0 };
}

/// The loops over these axes, from the fastest in the panels. Neighbours that step evenly become one.
fn row_loops(tensor: &Layout, axes: [usize; 4], mut to: usize) -> [Loop; 4] {
    let (mut loops, mut last) = ([Loop::ONCE; 4], 0);
    for axis in axes.into_iter().filter(|&axis| tensor.shape[axis] > 1) {
        let (count, from) = (tensor.shape[axis], tensor.strides[axis]);
        if loops[last].count > 1 && from == loops[last].count * loops[last].from {
            loops[last].count *= count;
        } else {
            last += usize::from(loops[last].count > 1);
            loops[last] = Loop { count, from, to, ..Loop::ONCE };
        }
        to *= count;
    }
    loops
}

struct PanelCopy {
    tensor: Layout,
    /// A bound on the offsets of all groups.
    index_bound: usize,
    column_axis: usize,
    rows: [Loop; 4],
    groups: Loop,
    /// Vectors from one panel to the next.
    panel: usize,
    last_panel: LastPanel,
}

impl PanelCopy {
    fn schedule(
        self,
        schedule: &mut Schedule,
        job: String,
        microkernel: Microkernel,
        packed: Layout,
    ) -> Result<()> {
        let Self { tensor, index_bound, column_axis, mut rows, groups, panel, last_panel } = self;
        let (columns, column_step) = (tensor.shape[column_axis], tensor.strides[column_axis]);
        let fastest =
            (0..4).min_by_key(|&index| (rows[index].count == 1, rows[index].from)).unwrap_or(0);
        let (inner, chunk) = (rows[fastest], MOST_ROWS.min(rows[fastest].count));
        let (from, to) = (chunk * inner.from, chunk * inner.to);
        rows[fastest] =
            Loop { count: inner.count.div_ceil(chunk), from, to, columns: 0, rows: chunk };
        let width = microkernel.columns();
        let from = width.min(columns) * column_step;
        let panels =
            Loop { count: microkernel.panels(columns), from, to: panel, columns: width, rows: 0 };
        let overlaps = last_panel == LastPanel::Overlapping;
        let latest_start = if overlaps { columns.saturating_sub(width) } else { columns };
        let mut loops = [rows[0], rows[1], rows[2], rows[3], panels, groups];
        // Neighbouring items are neighbours in whichever of the two tensors they come closer in.
        loops.sort_by_key(|each| Reverse(each.from.min(each.to * microkernel.lanes)));

        let (items, vectors) = (
            saturating_product(loops.map(|each| each.count)),
            packed.index_bound() / microkernel.lanes,
        );
        let (stretches, dispatch) = Stretches::new(
            schedule,
            items,
            4 * vectors,
            [&packed],
            index_bound.saturating_add(from),
        )?;
        // SAFETY: `Operands` found the tensor inside its buffer, a line reads nothing past its last
        // column, and the panels have a place for every row of every item.
        schedule.push(job, dispatch, move |on| unsafe {
            let steps = |step: fn(Loop) -> usize| loops.map(step).into();
            launch!(pack_panels, on;
                microkernel.lanes,
                stretches.arg(),
                PanelLoopsLaunch::new(
                    loops[1..].iter().map(|each| each.count).collect(),
                    steps(|each| each.from),
                    steps(|each| each.to),
                    steps(|each| each.columns),
                    steps(|each| each.rows),
                    inner.count,
                    inner.to,
                    columns,
                    latest_start,
                    (last_panel == LastPanel::VectorsOverlap).into(),
                    microkernel.runs,
                ),
                Steps { row: inner.from, column: column_step }.arg(),
                StridedLaunch::new(on.buffer(&tensor, index_bound), OffsetsLaunch::of(&tensor)),
                on.buffer(&packed, packed.index_bound()),
                [tensor.dtype, microkernel.dtype],
            );
        });
        Ok(())
    }
}

#[derive(CubeType, CubeLaunch)]
struct PanelLoops {
    /// Of the loops over items, apart from the first.
    counts: Sequence<FastDivmod<usize>>,
    from: Sequence<usize>,
    to: Sequence<usize>,
    first_column: Sequence<usize>,
    first_row: Sequence<usize>,
    /// The length of the axis that is cut into chunks, and its step in the panels.
    rows: usize,
    pitch: usize,
    columns: usize,
    /// No panel starts after this column.
    latest_start: usize,
    vectors_overlap: u32,
    runs: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn pack_panels<E: Numeric, A: Numeric, V: Size>(
    stretch: &Stretch,
    loops: &PanelLoops,
    lines: &Lines,
    tensor: &Strided<E, Const<1>>,
    panels: &mut [Vector<A, V>],
    #[define(E, A)] _types: [ElemType; 2],
) {
    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let digits = unravel(cursor.item, &loops.counts);
        let (from, to) =
            (tensor.channel_offset(0, 0) + dot(&digits, &loops.from), dot(&digits, &loops.to));
        let rows = min(loops.rows - dot(&digits, &loops.first_row), MOST_ROWS);
        let first_column = dot(&digits, &loops.first_column);
        let start = min(first_column, loops.latest_start);
        let (from, columns) = (from - (first_column - start) * lines.column, loops.columns - start);
        let line =
            Line { rows, columns, offset: from, residual: 0, vector: to, pitch: loops.pitch };
        lines.load_panel::<E, A, V>(tensor, &line, loops.runs, loops.vectors_overlap != 0, panels);
        stretch.advance(&mut cursor);
    }
}

#[cube]
fn dot(digits: &Sequence<usize>, steps: &Sequence<usize>) -> usize {
    let mut sum = 0;
    #[unroll]
    for index in 0..digits.len() {
        sum += digits[index] * steps[index];
    }
    sum
}
