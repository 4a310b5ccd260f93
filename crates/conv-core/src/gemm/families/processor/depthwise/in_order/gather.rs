//! A depthwise fprop or dgrad that reads the source where it lies.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{InOrder, Runs, SEGMENT, Segments};
use crate::{
    Result,
    gemm::{
        coordinates::{Scatter, ScatterLaunch},
        families::processor::{
            depthwise::{first_group, strip::add_products},
            shared::{
                arrays::uninitialised,
                destination::{Destination, DestinationLaunch},
                lines::{Lines, Steps},
            },
        },
        problem::Problem,
    },
    internal::{
        Layout, Schedule, Strided, WIDTH, counted, launch, saturating_product,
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
    let counts = [in_order.chunks(&problem), first, second, third];
    let items = saturating_product(counts).saturating_mul(in_order.segments.spatial_tiles());
    let (tensors, index_bound) =
        (problem.tensors().chain([&packed]), problem.index_bound_with([1, 1, SEGMENT]));
    let (stretches, dispatch) =
        Stretches::new(schedule, items, items.saturating_mul(work), tensors, index_bound)?;
    let job = format!(
        "sum {} of {} at a time, with no copy",
        counted(in_order.strip.rows, "output"),
        counted(vector.lanes, "group")
    );
    // SAFETY: `Operands` found every tensor inside its buffer, the last vector of groups ends with the
    // last group, and each load and store is tested against its line's ends.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(processor_in_order, on;
            vector.lanes,
            stretches.arg(on),
            ItemsLaunch::new(
                counts.into(),
                ScatterLaunch::output(&problem, in_order.segments),
                Steps::of_output(&problem, 1),
                third,
                saturating_product(problem.kernel()),
                in_order.capacity,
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
    kernel_taps: usize,
    #[cube(comptime)]
    capacity: usize,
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
    let strip_rows = comptime![segments.strip.rows];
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

        let (first_panel, end_panel) = segments.panels::<V>(digits[1]);
        if cursor.starts() | (end_panel - first_panel < segments.groups.div_ceil(V::value())) {
            for panel in first_panel..end_panel {
                let group = first_group::<V>(panel, segments.groups);
                biases[panel - first_panel] =
                    output.finisher.first_biases::<A, V>(group, 1, V::value().runtime());
            }
        }
        for x in range_stepped(0, rows, strip_rows) {
            for panel in first_panel..end_panel {
                let group = first_group::<V>(panel, segments.groups);
                let at = (x, group, panel * items.kernel_taps);
                let sums = sum_strip::<E, A, V>(segments, &runs, source, weights, at);
                let biases = biases[panel - first_panel];
                #[unroll]
                for row in 0..strip_rows {
                    if x + row < rows {
                        let residual = residual + (x + row) * lines.residual_row + group;
                        let offset = offset + (x + row) * lines.row + group;
                        output.store::<A, V>(
                            offset,
                            residual,
                            V::value().runtime(),
                            sums[row],
                            biases,
                        );
                    }
                }
            }
        }
        stretch.advance(&mut cursor);
    }
}

/// `at` is the strip's first row in its segment, its first group, and their first weights.
#[cube]
fn sum_strip<E: Numeric, A: Numeric, V: Size>(
    segments: &Segments,
    runs: &Runs,
    source: &Strided<E, Const<1>>,
    weights: &[Vector<A, V>],
    at: (usize, usize, usize),
) -> Array<Vector<A, V>> {
    let (x, group, panel) = at;
    let (strip, places) = comptime![(segments.strip, segments.strip.products())];
    let (width, pitch) = (segments.gather.axes.index(2usize).source, source.stride(WIDTH));
    let mut sums = Array::<Vector<A, V>>::new(strip.rows);
    #[unroll]
    for row in 0..strip.rows {
        sums[row] = Vector::zero();
    }
    for run in 0..runs.count {
        let across = runs.across[run] + x * strip.row_step;
        let offset = runs.offsets[run] + x * strip.row_step * pitch + group;
        let mut taps = Sequence::<Vector<A, V>>::new();
        #[unroll]
        for tap in 0..strip.together {
            taps.push(weights[panel + runs.taps[run] + tap]);
        }
        let last = comptime![places.iter().map(|(place, _)| *place).max().unwrap_or(0)];
        // Away from a line's ends, no place needs a test.
        if (across < width) & (across + last < width) {
            #[unroll]
            for index in 0..comptime![places.len()] {
                let (place, products) = comptime![places[index].clone()];
                let value = source.read::<A, V>(offset + place * pitch, 1);
                add_products::<A, V>(&mut sums, value, &taps, products);
            }
        } else {
            #[unroll]
            for index in 0..comptime![places.len()] {
                let (place, products) = comptime![places[index].clone()];
                if across + place < width {
                    let value = source.read::<A, V>(offset + place * pitch, 1);
                    add_products::<A, V>(&mut sums, value, &taps, products);
                }
            }
        }
    }
    sums
}
