//! An fprop or a dgrad that reads the source where it lies.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{
    CACHED_BYTES, InOrder, Lanes, Runs, SEGMENT, Segments,
    sums::{Groups, GroupsLaunch, Panel, sum_strip},
};
use crate::{
    Result,
    gemm::{
        coordinates::{Scatter, ScatterLaunch},
        families::processor::shared::{
            arrays::uninitialised,
            destination::{Destination, DestinationLaunch},
            lines::{Lines, Steps},
            strip::StripLoads,
        },
        problem::Problem,
    },
    internal::{
        Layout, Schedule, Strided, WIDTH, counted,
        instructions::prefetch,
        launch, saturating_product,
        stretch::{Stretch, Stretches},
        unravel,
    },
};

pub fn in_order_fprop(
    schedule: &mut Schedule,
    problem: Problem,
    in_order: InOrder,
    packed: Layout,
) -> Result<()> {
    let (vector, work) = (in_order.vector, in_order.work(&problem));
    schedule.device.expect_loops_finish(work)?;
    let [first, second, third] = problem.axes.map(|axis| axis.phases);
    let counts = [in_order.chunks(), first, second, third];
    let items = saturating_product(counts).saturating_mul(in_order.segments.spatial_tiles());
    let (tensors, index_bound) =
        (problem.tensors().chain([&packed]), problem.index_bound_with([1, 1, SEGMENT]));
    let (stretches, dispatch) =
        Stretches::new(schedule, items, items.saturating_mul(work), tensors, index_bound)?;
    let prefetches = problem.source.bytes().saturating_add(problem.output.bytes()) > CACHED_BYTES;
    let job = format!(
        "sum {} of {} at a time, with no copy",
        counted(in_order.strip.rows, "output"),
        counted(if in_order.lanes == Lanes::Groups { vector.lanes } else { 1 }, "group")
    );
    // SAFETY: `Operands` found every tensor inside its buffer, a last vector ends with the last
    // output that it is for, and each load and store is tested against its line's ends.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(processor_in_order, on;
            vector.lanes,
            stretches.arg(),
            ItemsLaunch::new(
                counts.into(),
                ScatterLaunch::output(&problem, in_order.segments),
                Steps::of_output(&problem, 1),
                third,
                prefetches.into(),
                GroupsLaunch::new(
                    saturating_product(problem.kernel()),
                    problem.channels(),
                    problem.outputs(),
                    problem.outputs().div_ceil(vector.lanes),
                    in_order.lanes,
                ),
                in_order.capacity,
                in_order.long_strip,
            ),
            in_order.arg(&problem),
            on.bind(&problem.source),
            on.buffer(&packed, packed.index_bound()),
            DestinationLaunch::of(on, &problem.output, &problem.finish),
            [problem.source.dtype, vector.dtype, problem.output.dtype],
        );
    });
    Ok(())
}

#[derive(CubeType, CubeLaunch)]
struct Items {
    /// After the segments: the chunks of groups, and the phases of each axis.
    counts: Sequence<FastDivmod<usize>>,
    scatter: Scatter,
    lines: Lines,
    width_phases: usize,
    prefetches: u32,
    groups: Groups,
    #[cube(comptime)]
    capacity: usize,
    #[cube(comptime)]
    long_strip: Option<StripLoads>,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn processor_in_order<E: Numeric, A: Numeric, T: Numeric, V: Size>(
    stretch: &Stretch,
    items: &Items,
    segments: &Segments,
    source: &Strided<E, Const<1>>,
    weights: &[Vector<A, V>],
    output: &mut Destination<T>,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let (scatter, lines) = (&items.scatter, &items.lines);
    let mut biases = uninitialised::<Vector<A, V>>(comptime![items.capacity]);
    let strips = comptime![Vec::from_iter([segments.strip].into_iter().chain(items.long_strip))];
    let mut runs = Runs::new(comptime![items.capacity]);

    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let digits = unravel(cursor.item, &items.counts);
        let mut numbers = Sequence::<usize>::new();
        #[unroll]
        for axis in 2..5usize {
            numbers.push(digits[axis]);
        }
        let (first, phase) = (segments.rows.corner(digits[0]), segments.gather.phase(&numbers));
        segments.find_runs(&source.offsets, &phase, &first, &mut runs);
        let place = scatter.row(0, &phase, &first);
        let (offset, residual) = output.offsets(place.batch, 0, &place.position);
        let room =
            (scatter.axes.index(2usize).output - place.position[2]).div_ceil(items.width_phases);
        let exists = scatter.contains(&place.position, &place.position);
        let rows = select(exists, min(segments.length(&first), room), 0);

        let (first_panel, end_panel) = segments.panels(digits[1]);
        if cursor.starts() | (end_panel - first_panel < segments.all_panels) {
            for index in first_panel..end_panel {
                let panel = items.groups.panel::<V>(index, segments.groups);
                biases[index - first_panel] =
                    output.finisher.first_biases::<A, V>(panel.output, 1, panel.count);
            }
        }
        let mut x = 0usize;
        while x < rows {
            let chosen = choose_strip(rows - x, comptime![strips.clone()]);
            let line = StripLine {
                rows: rows - x,
                offset: offset + x * lines.row,
                residual: residual + x * lines.residual_row,
            };
            #[unroll]
            for choice in 0..comptime![strips.len()] {
                let (strip, groups) = (comptime![strips[choice]], &items.groups);
                if chosen == choice {
                    for index in first_panel..end_panel {
                        let panel = groups.panel::<V>(index, segments.groups);
                        if items.prefetches != 0 {
                            if comptime![groups.lanes == Lanes::Groups] {
                                prefetch_source::<E>(source, &runs, x + strip.rows, &panel, strip);
                            } else {
                                line.prefetch_next::<T>(&output.tensor, lines, &panel, strip.rows);
                            }
                        }
                        let sums = sum_strip::<E, A, V>(
                            segments, groups, &runs, source, weights, x, &panel, strip,
                        );
                        let biases = biases[index - first_panel];
                        line.store::<T, A, V>(output, lines, &panel, &sums, biases, strip.rows);
                    }
                    x += strip.rows;
                }
            }
        }
        stretch.advance(&mut cursor);
    }
}

/// 1 for the long strip, where there is one and it can take the place of two short ones in the `rows` that are left.
#[cube]
fn choose_strip(rows: usize, #[comptime] strips: Vec<StripLoads>) -> usize {
    let (short, long) = comptime![(strips[0].rows, strips[strips.len() - 1].rows)];
    usize::cast_from((rows > short) & ((rows - 1) % short + short < long))
}

/// Prefetches what the strip at `x` reads of the last run's line, which earlier segments have not read.
#[cube]
fn prefetch_source<E: Numeric>(
    source: &Strided<E, Const<1>>,
    runs: &Runs,
    x: usize,
    panel: &Panel,
    #[comptime] strip: StripLoads,
) {
    if runs.count > 0 {
        let line = runs.offsets[runs.count - 1] + panel.output;
        for place in x * strip.row_step..(x + strip.rows) * strip.row_step {
            prefetch::<Vector<E, Const<1>>>(source.vectors(), line + place * source.stride(WIDTH));
        }
    }
}

/// The rest of a segment from a strip on, and where it starts in the output and in the residual.
#[derive(CubeType)]
struct StripLine {
    rows: usize,
    offset: usize,
    residual: usize,
}

#[cube]
impl StripLine {
    /// Prefetches where the next strip will be stored.
    fn prefetch_next<T: Numeric>(
        &self,
        output: &Strided<T, Const<1>>,
        lines: &Lines,
        panel: &Panel,
        #[comptime] strip_rows: usize,
    ) {
        #[unroll]
        for row in strip_rows..comptime![2 * strip_rows] {
            let offset = self.offset + row * lines.row + panel.output;
            prefetch::<Vector<T, Const<1>>>(output.vectors(), offset);
        }
    }

    fn store<T: Numeric, A: Numeric, V: Size>(
        &self,
        output: &mut Destination<T>,
        lines: &Lines,
        panel: &Panel,
        sums: &Array<Vector<A, V>>,
        biases: Vector<A, V>,
        #[comptime] strip_rows: usize,
    ) {
        #[unroll]
        for row in 0..strip_rows {
            if row < self.rows {
                let offset = self.offset + row * lines.row + panel.output;
                let residual = self.residual + row * lines.residual_row + panel.output;
                output.store::<A, V>(offset, residual, panel.count, sums[row], biases);
            }
        }
    }
}
