//! A depthwise wgrad. An item is one split of the spatial tiles, in one vector of groups and one
//! pair of their channels.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{HaloTiling, Halos};
use crate::{
    Result,
    gemm::{
        coordinates::TapCounter,
        families::processor::shared::{
            arrays::uninitialised,
            lines::{Line, Lines, Steps, run_column},
            microkernel::Microkernel,
            strip::STRIP,
        },
        parts::{
            accumulators::multiply_add,
            split_k::{FILTERS_FASTEST, SplitK, SplitRequest},
        },
        problem::{Finish, Problem},
    },
    internal::{
        BATCH, CHANNEL, Schedule, Strided, counted, launch, saturating_product,
        stretch::{STRETCHES_A_THREAD, Stretch, Stretches},
        unravel,
    },
};

/// The most taps that are summed at once. Each takes a general register for its address.
const MOST_AT_ONCE: usize = 10;

pub fn halo_wgrad(
    schedule: &mut Schedule,
    problem: Problem,
    tiling: HaloTiling,
    vector: Microkernel,
) -> Result<()> {
    let (device, taps) = (schedule.device, problem.phase_taps());
    let counts = [vector.panels(problem.groups), problem.outputs(), problem.channels()];
    let tiles = saturating_product(tiling.counts(&problem)).saturating_mul(problem.batch());
    // Channels-last, a split must stay in the cache until its last vector of groups is done.
    let cached = if problem.source.lane_axis() == CHANNEL { tiles } else { 0 };
    let request = SplitRequest {
        splits: (STRETCHES_A_THREAD * schedule.summing_threads(problem.rows()))
            .div_ceil(saturating_product(counts))
            .max(cached),
        iterations: tiles.saturating_mul(tiling.iterations(&problem)),
        least_iterations: tiling.iterations(&problem),
        order: FILTERS_FASTEST,
    };
    device.expect_loops_finish(2 * request.least_iterations)?;
    let split = SplitK::new(schedule, &request, problem.whole_weight())?;
    let (target, length) = (split.first(), tiles.div_ceil(split.count.max(1)));
    let items = saturating_product(counts).saturating_mul(split.count);
    let work = saturating_product([items, length, saturating_product(tiling.tile), taps + 8]);
    let (tensors, index_bound) = (
        problem.tensors().chain([&target]),
        problem.index_bound_with(tiling.tile.map(|side| side + STRIP)),
    );
    let (stretches, dispatch) = Stretches::new(schedule, items, work, tensors, index_bound)?;
    let at_once = taps.div_ceil(taps.div_ceil(MOST_AT_ONCE));
    let job =
        format!("sum {} of {} at a time", counted(at_once, "tap"), counted(vector.lanes, "group"));
    // SAFETY: `Operands` found every tensor inside its buffer, a halo loads only what is inside the
    // source, and the target has a place for each split.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(processor_halo_reduction, on;
            vector.lanes,
            stretches.arg(),
            ItemsLaunch::new(
                counts.into(),
                Steps::of(&problem.output, 1, problem.outputs()).arg(),
                tiles,
                length,
                problem.outputs(),
            ),
            tiling.arg(&problem),
            on.bind(&problem.source),
            on.bind(&problem.output),
            on.bind(&target),
            (tiling.capacity, at_once),
            [problem.source.dtype, vector.dtype, target.dtype],
        );
    });
    split.add_up(schedule, Finish::default())
}

#[derive(CubeType, CubeLaunch)]
struct Items {
    /// After the splits: the vectors of groups, and a group's output and source channels.
    counts: Sequence<FastDivmod<usize>>,
    lines: Lines,
    /// The tiles of the batch, and of one split.
    tiles: usize,
    length: usize,
    outputs: usize,
}

/// `shape` is the halo's capacity, and the taps that are summed at once.
#[cube(launch_unchecked, address_type = "dynamic")]
fn processor_halo_reduction<E: Numeric, A: Numeric, T: Numeric, V: Size>(
    stretch: &Stretch,
    items: &Items,
    halos: &Halos,
    source: &Strided<E, Const<1>>,
    output: &Strided<E, Const<1>>,
    target: &mut Strided<T, Const<1>>,
    #[comptime] shape: (usize, usize),
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let (capacity, at_once) = comptime![shape];
    let (gather, phase) = (&halos.gather, halos.gather.only_phase());
    let (taps, most_taps) = (phase.tap_count(), comptime![capacity + at_once]);
    let mut halo = uninitialised::<Vector<A, V>>(capacity);
    let mut gradients = uninitialised::<Vector<A, V>>(capacity);
    let mut sums = uninitialised::<Vector<A, V>>(most_taps);
    let mut shifts = uninitialised::<usize>(most_taps);

    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let digits = unravel(cursor.item, &items.counts);
        let (split, group, column, channel) =
            (digits[0], run_column::<V>(digits[1], halos.groups), digits[2], digits[3]);
        let columns = halos.groups - group;
        // Taps past the last start again from the first, and their sums are dropped.
        let mut counter = TapCounter::start();
        for index in 0..taps + at_once {
            shifts[index] = halos.tap(&gather.tap(&source.offsets, &phase, &counter.counts()));
            sums[index] = Vector::zero();
            counter.advance(&phase);
        }
        for index in split * items.length..min((split + 1) * items.length, items.tiles) {
            let tile = halos.tile(index);
            let rows = tile.rows[2];
            halos.load::<E, A, V>(source, &tile, &phase, group, channel, halo.as_mut_slice());
            for z in 0..tile.rows[0] {
                for y in 0..tile.rows[1] {
                    let row = tile.line(z, y);
                    let offset = output.channel_offset(row.batch, group * items.outputs + column)
                        + output.spatial_offset(&row.position);
                    let line = Line { rows, columns, offset, residual: 0, vector: 0, pitch: 1 };
                    items.lines.load::<E, A, V>(output, &line, gradients.as_mut_slice());
                    for first in range_stepped(0, taps, at_once) {
                        let mut partial = Array::<Vector<A, V>>::new(at_once);
                        let mut starts = Sequence::<usize>::new();
                        #[unroll]
                        for tap in 0..at_once {
                            partial[tap] = Vector::zero();
                            starts.push(halos.line(z, y) + shifts[first + tap]);
                        }
                        for x in 0..rows {
                            let (gradient, shift) = (gradients[x], x * halos.row_steps[2]);
                            #[unroll]
                            for tap in 0..at_once {
                                partial[tap] = multiply_add::<A, V>(
                                    halo[starts[tap] + shift],
                                    gradient,
                                    partial[tap],
                                );
                            }
                        }
                        #[unroll]
                        for tap in 0..at_once {
                            sums[first + tap] += partial[tap];
                        }
                    }
                }
            }
        }
        let filter =
            target.channel_offset((split * halos.groups + group) * items.outputs + column, channel);
        let step = items.outputs * target.stride(BATCH);
        let mut counter = TapCounter::start();
        for index in 0..taps {
            let offset = filter + target.spatial_offset(&counter.counts());
            target.write_first::<A, V>(offset, step, sums[index], columns);
            counter.advance(&phase);
        }
        stretch.advance(&mut cursor);
    }
}
