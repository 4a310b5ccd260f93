//! A reduction (wgrad) on the processor.
//!
//! An item is some taps and channels by some panels of output channels, over one split of the
//! positions. For each block of positions the thread copies each of the output's panels, and sweeps as a
//! gather does with the roles swapped: the sums' rows are taps and channels, and the terms are
//! positions. The kernel is bound by its multiply-adds.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{
    block::{Places, Windows, block_capacity, last_tap},
    lines::{Destination, DestinationLaunch, Lines, Steps},
    microkernel::{Channels, Microkernel, Sums, Terms},
    panels::{BLOCK, Staging, stage_source},
    prefetch::{Bytes, Stream, Streams},
    stretch::{Stretch, Stretches},
};
use crate::{
    Result,
    gemm::{
        coordinates::{Gather, GatherLaunch, RowGrid, Rows},
        parts::split_k::{FILTERS_FASTEST, SplitK, SplitRequest},
        problem::{Finish, Problem},
    },
    internal::{
        BATCH, CHANNEL, OffsetsLaunch, Schedule, Strided, StridedLaunch, WIDTH, launch,
        saturating_product, unravel,
    },
};

/// The positions in a block, whose panel must stay in the first-level cache.
const MOST_POSITIONS: usize = 120;
/// Enough for the threads to finish together. More would need more partial sums.
const ITEMS_A_THREAD: usize = 4;
/// From this many channels on, one tap's sums fill a sweep's tiles, so the interior needs none of its own.
const LONG_TAP: usize = 64;

pub fn schedule_reduction(
    schedule: &mut Schedule,
    problem: &Problem,
    microkernel: Microkernel,
) -> Result<()> {
    let (device, channels, taps) = (schedule.device, problem.channels(), problem.phase_taps());
    // A tile reads a few channels of each position, which the cache fetches ahead only if they are near.
    let pitch = problem.source.strides[WIDTH].saturating_mul(problem.axes[2].row_step * 4);
    let far = if problem.source.lane_axis() == CHANNEL { pitch >= 256 } else { channels > 8 };
    let stages = far || problem.source.dtype != microkernel.dtype;
    let staged = if stages { stage_source(schedule, problem, Staging::Blocked)? } else { None };
    let (problem, whole) = staged.unwrap_or((*problem, problem.source));
    let block_step = match staged {
        Some(_) => whole.reach() / (channels * problem.groups).div_ceil(BLOCK),
        None => problem.source.strides[CHANNEL].saturating_mul(BLOCK).min(whole.reach()),
    };

    // The sums of an item: all taps, unless that leaves too few channels to fill the tiles.
    let (positions, capacity) =
        (MOST_POSITIONS.min(block_capacity(device)), 2 * block_capacity(device));
    let even = |length: usize, most: usize| length.div_ceil(length.div_ceil(most));
    let item_taps = even(taps, capacity / channels.min(2 * microkernel.rows));
    let most_channels = capacity / item_taps;
    let item_channels = match most_channels / microkernel.rows * microkernel.rows {
        whole if channels > most_channels => {
            even(channels, whole).next_multiple_of(microkernel.rows)
        }
        _ => channels,
    };
    // With a short K, an item takes whole rows of a channels-last output, which are read in order.
    let (panels, held) = (microkernel.panels(problem.outputs()), 5 * block_capacity(device));
    let is_short = problem.output.lane_axis() == CHANNEL && 4 * problem.k() <= held;
    let item_panels = if is_short { even(panels, held / problem.k()) } else { 1 };
    let counts = [
        problem.groups,
        channels.div_ceil(item_channels),
        taps.div_ceil(item_taps),
        panels.div_ceil(item_panels),
    ];

    let rows = RowGrid::of(&problem, [1; 3]);
    let (blocks, items) = (rows.count().div_ceil(positions), saturating_product(counts));
    let for_a_block =
        item_panels * (positions + 8) * (capacity / microkernel.rows + 4 * item_taps + 8);
    let request = SplitRequest {
        splits: (ITEMS_A_THREAD * device.parallelism).div_ceil(items),
        iterations: blocks.saturating_mul(for_a_block),
        least_iterations: for_a_block,
        order: FILTERS_FASTEST,
    };
    let split = SplitK::new(schedule, &request, problem.whole_weight())?;
    let (target, split_rows) = (split.first(), rows.count().div_ceil(split.count.max(1)));
    let block_rows = even(split_rows.max(1), positions);

    let item_rows = item_taps * item_channels * item_panels;
    let work = saturating_product([items, rows.count(), item_rows, microkernel.runs]);
    let (tensors, reach) = (
        problem.tensors().chain([&target, &whole]),
        problem.reach().max(rows.count().saturating_mul(2)),
    );
    let (stretches, dispatch) =
        Stretches::new(schedule, items.saturating_mul(split.count), work, tensors, reach)?;
    // Sums lie in the target's order, so that they are stored in long lines.
    let taps_fastest = taps > 1 && target.lane_axis() != CHANNEL;
    let row = target.strides[if taps_fastest { WIDTH } else { CHANNEL }];
    let finds_interior = channels < LONG_TAP || !problem.leaves_source();
    let (turns, is_alone) = (item_rows as f32 / microkernel.rows as f32, problem.groups == 1);
    let source = Stream::source(&problem, turns).filter(|_| is_alone && staged.is_none());
    let output = Stream::output(&problem, turns).filter(|_| is_alone && item_panels == panels);
    let streams = Streams::new(&stretches, [source, output]);
    schedule.tile = Some([microkernel.columns(), microkernel.rows, 1]);
    let job = format!(
        "sum over positions in tiles of {}x{}x1{}",
        microkernel.columns(),
        microkernel.rows,
        streams.remark()
    );
    // SAFETY: `Operands` found every tensor inside its buffer, a sweep visits only taps inside the
    // source, and an item holds only taps and channels that the weight has.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(processor_reduction, on;
            microkernel.lanes,
            stretches.arg(on),
            ItemsLaunch::new(
                counts.into(),
                item_taps,
                item_channels,
                item_panels,
                taps_fastest.into(),
                block_rows,
                finds_interior.into(),
                problem.groups,
            ),
            streams.arg(on),
            ImagesLaunch::new(
                GatherLaunch::of(&problem),
                rows.arg(),
                problem.row_extents()[2],
                StridedLaunch::new(
                    on.buffer(&whole, whole.reach()),
                    OffsetsLaunch::of(&problem.source),
                ),
                block_step,
                on.bind(&problem.output),
                problem.outputs(),
                split_rows,
            ),
            Steps::of(&problem.output, 1, 1).arg(),
            Steps { row, column: target.strides[BATCH] }.arg(),
            DestinationLaunch::of(on, &target, &Finish::default()),
            Blueprint { microkernel, positions, capacity, held },
            [problem.source.dtype, problem.output.dtype, microkernel.dtype, target.dtype],
        );
    });
    split.add_up(schedule, Finish::default())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Blueprint {
    microkernel: Microkernel,
    /// The most positions in a block, and the most taps and channels in an item.
    positions: usize,
    capacity: usize,
    /// The most slots of all its panels.
    held: usize,
}

#[derive(CubeType, CubeLaunch)]
struct Items {
    /// After the splits: the groups, and the runs of channels, of taps and of panels.
    counts: Sequence<FastDivmod<usize>>,
    taps: usize,
    channels: usize,
    panels: usize,
    taps_fastest: u32,
    block_rows: usize,
    finds_interior: u32,
    groups: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn processor_reduction<E: Numeric, O: Numeric, A: Numeric, T: Numeric, V: Size>(
    stretch: &Stretch,
    items: &Items,
    streams: &Sequence<Bytes>,
    images: &Images<E, O>,
    output_lines: &Lines,
    target_lines: &Lines,
    target: &mut Destination<T, Const<1>>,
    #[comptime] blueprint: Blueprint,
    #[define(E, O, A, T)] _types: [ElemType; 4],
) {
    let (gather, source) = (&images.gather, &images.source);
    let (positions, runs, width) = comptime![(
        blueprint.positions,
        blueprint.microkernel.runs,
        blueprint.microkernel.columns()
    )];
    let mut sums = Sums::<A, V>::new(blueprint.held, blueprint.microkernel);
    let mut filters = Places::new(blueprint.capacity);
    let mut windows = Windows::new(positions);
    let mut places = Places::new(positions);
    let mut patches = Array::<usize>::new(positions);
    let mut panel = Array::<Vector<A, V>>::new(comptime![positions * runs]);
    let mut terms = Terms { shifts: Array::new(positions), panel_rows: Array::new(positions) };
    let single = Channels { stride: 0, panel_stride: 0, blocks: 1, turns: 1, unrolled: 1usize };
    let phase = gather.only_phase();
    let last_tap = last_tap(gather, &source.offsets, &phase);

    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let digits = unravel(cursor.item, &items.counts);
        let (split, group, first_column) = (digits[0], digits[1], digits[4] * items.panels * width);
        let panels = min((images.outputs - first_column).div_ceil(width), items.panels);
        let (first_channel, first_tap) = (digits[2] * items.channels, digits[3] * items.taps);
        let channels = min(gather.channels - first_channel, items.channels);
        let taps = min(phase.tap_count() - first_tap, items.taps);
        let taps_fastest = items.taps_fastest != 0;
        let (tap_pitch, channel_pitch) =
            (select(taps_fastest, 1, channels), select(taps_fastest, taps, 1));

        // Each slot's offset in the source, and for now its offset in the target in the list's place.
        let filter = (split * items.groups + group) * images.outputs;
        for index in 0..taps {
            let tap = gather.tap(&source.offsets, &phase, &phase.counts(first_tap + index));
            let (offset, _) = target.offsets(filter, first_channel, &tap.position);
            for channel in 0..channels {
                let slot = index * tap_pitch + channel * channel_pitch;
                let among_all = group * gather.channels + first_channel + channel;
                sums.sources[slot] = tap.source_offset
                    + among_all / BLOCK * images.block_step
                    + among_all % BLOCK * source.stride(CHANNEL);
                sums.listed[slot] = offset + channel * target.tensor.stride(CHANNEL);
            }
        }
        filters.clear();
        for slot in 0..taps * channels {
            filters.push(target_lines, sums.listed[slot], sums.listed[slot], 1);
        }
        sums.clear(panels * filters.slots);

        let start = min(split * images.split_rows, images.rows.count);
        let end = min(start + images.split_rows, images.rows.count);
        for first in range_stepped(start, end, items.block_rows) {
            windows.clear();
            places.clear();
            let last = min(first + items.block_rows, end);
            let mut index = first;
            while index < last {
                let row = images.rows.row(index);
                let count = min(images.width - row.position[2], last - index);
                let patch = gather.patch(&source.offsets, 0, &phase, &row);
                let offset = images.output.channel_offset(row.batch, group * images.outputs)
                    + images.output.spatial_offset(&row.position);
                windows.push_line(
                    gather,
                    &source.offsets,
                    &patch,
                    count,
                    &last_tap,
                    items.finds_interior != 0,
                    &mut patches,
                );
                places.push(output_lines, offset, offset, count);
                index += count;
            }
            sums.prefetcher.seek(streams, last, 0);
            for own in 0..panels {
                sums.shift = own * filters.slots;
                places.load::<O, Const<1>, A, V>(
                    output_lines,
                    &images.output,
                    first_column + own * width,
                    images.outputs,
                    panel.as_mut_slice(),
                    runs,
                );

                for sweep in 0..taps + 1 {
                    let mut count = 0usize;
                    if sweep < taps {
                        let tap =
                            gather.tap(&source.offsets, &phase, &phase.counts(first_tap + sweep));
                        count += windows.list_border(gather, &tap, &mut terms.panel_rows);
                    } else {
                        count += windows.list_interior(&mut terms.panel_rows);
                    }
                    for term in 0..count {
                        terms.shifts[term] = patches[terms.panel_rows[term]];
                        terms.panel_rows[term] *= runs;
                    }
                    let slots =
                        select(count == 0, 0, select(sweep < taps, channels, filters.slots));
                    for index in 0..slots {
                        sums.listed[index] =
                            select(sweep < taps, sweep * tap_pitch + index * channel_pitch, index);
                    }
                    sums.sweep::<E>(
                        slots,
                        source,
                        panel.as_slice(),
                        &terms,
                        (0, count),
                        &single,
                        streams,
                    );
                }
            }
        }
        for own in 0..panels {
            let first = own * filters.slots * runs;
            filters.store::<T, Const<1>, A, V>(
                target_lines,
                target,
                (first_column + own * width, images.outputs),
                0,
                &sums.values[first..first + filters.slots * runs],
                runs,
            );
        }
        stretch.advance(&mut cursor);
    }
    sums.prefetcher.finish(streams, stretch);
}

/// A convolution's source, which may have been staged in another type, and its output.
#[derive(CubeType, CubeLaunch)]
struct Images<E: Numeric, O: Numeric> {
    gather: Gather,
    rows: Rows,
    /// The rows of a whole line.
    width: usize,
    source: Strided<E, Const<1>>,
    /// From one block of the source's channels to the next.
    block_step: usize,
    output: Strided<O, Const<1>>,
    /// The output channels of one group.
    outputs: usize,
    split_rows: usize,
}
