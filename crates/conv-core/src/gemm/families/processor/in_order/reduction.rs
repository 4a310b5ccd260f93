//! A depthwise wgrad that reads both images in order, and keeps its few sums in the cache.
//!
//! An item is one split of the segments, in one chunk of groups.

use cubecl::prelude::*;

use super::{InOrder, Runs, SEGMENT, Segments};
use crate::{
    Result,
    gemm::{
        coordinates::TapCounter,
        families::processor::shared::{arrays::uninitialised, lines::run_column},
        parts::{
            accumulators::multiply_add,
            split_k::{FILTERS_FASTEST, SplitK, SplitRequest},
        },
        problem::{Finish, Problem},
    },
    internal::{
        BATCH, Schedule, Strided, WIDTH, counted, launch,
        stretch::{STRETCHES_A_THREAD, Stretch, Stretches},
    },
};

pub fn in_order_wgrad(schedule: &mut Schedule, problem: Problem, in_order: InOrder) -> Result<()> {
    let (device, vector, chunks) = (schedule.device, in_order.vector, in_order.chunks());
    let (segments, for_a_segment) =
        (in_order.segments.spatial_tiles(), 2 * in_order.work(&problem));
    let request = SplitRequest {
        splits: (STRETCHES_A_THREAD * schedule.summing_threads(problem.rows())).div_ceil(chunks),
        iterations: segments.saturating_mul(for_a_segment),
        least_iterations: for_a_segment,
        order: FILTERS_FASTEST,
    };
    device.expect_loops_finish(2 * for_a_segment)?;
    let split = SplitK::new(schedule, &request, problem.whole_weight())?;
    let (target, length) = (split.first(), segments.div_ceil(split.count.max(1)));
    let (tensors, index_bound) =
        (problem.tensors().chain([&target]), problem.index_bound_with([1, 1, SEGMENT]));
    let work = request.iterations.saturating_mul(chunks);
    let (stretches, dispatch) =
        Stretches::new(schedule, split.count.saturating_mul(chunks), work, tensors, index_bound)?;
    let job = format!("sum all taps of {} at a time, with no copy", counted(vector.lanes, "group"));
    // SAFETY: `Operands` found every tensor inside its buffer, the last vector of groups ends with the
    // last group, each load is tested against its line's ends, and the target has a place for each split.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(processor_in_order_reduction, on;
            vector.lanes,
            stretches.arg(),
            ItemsLaunch::new(chunks, length, in_order.capacity),
            in_order.arg(&problem),
            on.bind(&problem.source),
            on.bind(&problem.output),
            on.bind(&target),
            [problem.source.dtype, vector.dtype, target.dtype],
        );
    });
    split.add_up(schedule, Finish::default())
}

#[derive(CubeType, CubeLaunch)]
struct Items {
    chunks: usize,
    /// The segments in each split.
    length: usize,
    #[cube(comptime)]
    capacity: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn processor_in_order_reduction<E: Numeric, A: Numeric, T: Numeric, V: Size>(
    stretch: &Stretch,
    items: &Items,
    segments: &Segments,
    source: &Strided<E, Const<1>>,
    output: &Strided<E, Const<1>>,
    target: &mut Strided<T, Const<1>>,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let (strip, phase) = (comptime![segments.strip], segments.gather.only_phase());
    let (taps, width) = (phase.tap_count(), segments.gather.axes.index(2usize).source);
    let mut sums = uninitialised::<Vector<A, V>>(comptime![items.capacity]);
    let mut runs = Runs::new(comptime![items.capacity]);

    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let split = cursor.item / items.chunks;
        let (first_panel, end_panel) = segments.panels(cursor.item % items.chunks);
        for index in 0..(end_panel - first_panel) * taps {
            sums[index] = Vector::zero();
        }
        let end = min((split + 1) * items.length, segments.rows.spatial_tiles);
        for segment in split * items.length..end {
            let first = segments.rows.corner(segment);
            segments.find_runs(&source.offsets, &phase, &first, &mut runs);
            let line =
                output.channel_offset(first.batch, 0) + output.spatial_offset(&first.position);
            for x in 0..segments.length(&first) {
                let row = line + x * output.stride(WIDTH);
                for run in 0..runs.count {
                    let across = runs.across[run] + x * strip.row_step;
                    let offset = runs.offsets[run] + x * strip.row_step * source.stride(WIDTH);
                    let first_tap = runs.taps[run];
                    for panel in first_panel..end_panel {
                        let group = run_column::<V>(panel, segments.groups);
                        let gradient = output.read::<A, V>(row + group, 1);
                        #[unroll]
                        for tap in 0..strip.together {
                            let place = comptime![strip.place(0, tap)];
                            if across + place < width {
                                let at = offset + place * source.stride(WIDTH) + group;
                                let index = (panel - first_panel) * taps + first_tap + tap;
                                sums[index] = multiply_add::<A, V>(
                                    source.read::<A, V>(at, 1),
                                    gradient,
                                    sums[index],
                                );
                            }
                        }
                    }
                }
            }
        }
        for panel in first_panel..end_panel {
            let group = run_column::<V>(panel, segments.groups);
            let filter = target.channel_offset(split * segments.groups + group, 0);
            let mut counter = TapCounter::start();
            for tap in 0..taps {
                let offset = filter + target.spatial_offset(&counter.counts());
                target.write::<A, V>(
                    offset,
                    target.stride(BATCH),
                    sums[(panel - first_panel) * taps + tap],
                );
                counter.advance(&phase);
            }
        }
        stretch.advance(&mut cursor);
    }
}
