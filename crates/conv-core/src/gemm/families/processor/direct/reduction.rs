//! A reduction (wgrad) on the processor.
//!
//! An item is some taps and channels by some panels of output channels, over one split of the
//! positions. For each block of positions the thread copies each of the output's panels, and multiplies as a
//! gather does with the roles swapped: the sums' rows are taps and channels, and the terms are
//! positions. The kernel is bound by its multiply-adds.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::reduction_blocks::{Blueprint, ItemShape};
use crate::{
    Result,
    gemm::{
        coordinates::{Gather, GatherLaunch, Phase, RowGrid, Rows},
        families::processor::shared::{
            arrays::uninitialised,
            block::{Places, Windows, last_tap},
            destination::{Destination, DestinationLaunch},
            igemm::{Indirection, KBlocks, Product, Sums, Terms},
            lines::{Lines, Steps},
            microkernel::{KLoop, Microkernel},
            packing::{BLOCK, Staging, stage_source},
            prefetch::{Bytes, Prefetch, Prefetcher, Prefetches},
        },
        parts::split_k::{FILTERS_FASTEST, SplitK, SplitRequest},
        problem::{Finish, Problem},
    },
    internal::{
        BATCH, CHANNEL, OffsetsLaunch, Schedule, Strided, StridedLaunch, WIDTH, even_length,
        launch, saturating_product,
        stretch::{Stretch, Stretches},
        unravel,
    },
};

/// Enough for the threads to finish together. More would need more partial sums.
const ITEMS_A_THREAD: usize = 4;
/// From this many channels on, one tap's sums fill a product's tiles, so the interior needs none of its own.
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
        Some(_) => whole.index_bound() / (channels * problem.groups).div_ceil(BLOCK),
        None => problem.source.strides[CHANNEL].saturating_mul(BLOCK).min(whole.index_bound()),
    };

    let blueprint = Blueprint::new(device, microkernel);
    let Blueprint { positions, capacity, .. } = blueprint;
    let ItemShape { taps: item_taps, channels: item_channels, panels: item_panels } =
        ItemShape::new(&problem, blueprint);
    let panels = microkernel.panels(problem.outputs());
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
        splits: (ITEMS_A_THREAD * schedule.summing_threads(rows.count())).div_ceil(items),
        iterations: blocks.saturating_mul(for_a_block),
        least_iterations: for_a_block,
        order: FILTERS_FASTEST,
    };
    let split = SplitK::new(schedule, &request, problem.whole_weight())?;
    let (target, split_rows) = (split.first(), rows.count().div_ceil(split.count.max(1)));
    let block_rows = even_length(split_rows.max(1), positions);

    let item_rows = item_taps * item_channels * item_panels;
    let work = saturating_product([items, rows.count(), item_rows, microkernel.runs]);
    let (tensors, index_bound) = (
        problem.tensors().chain([&target, &whole]),
        problem.index_bound().max(rows.count().saturating_mul(2)),
    );
    let (stretches, dispatch) =
        Stretches::new(schedule, items.saturating_mul(split.count), work, tensors, index_bound)?;
    // Sums lie in the target's order, so that they are stored in long lines.
    let taps_fastest = taps > 1 && target.lane_axis() != CHANNEL;
    let row = target.strides[if taps_fastest { WIDTH } else { CHANNEL }];
    let finds_interior = channels < LONG_TAP || !problem.leaves_source();
    let (iterations, is_alone) = (item_rows as f32 / microkernel.rows as f32, problem.groups == 1);
    let source = Prefetch::source(&problem, iterations).filter(|_| is_alone && staged.is_none());
    let output =
        Prefetch::output(&problem, iterations).filter(|_| is_alone && item_panels == panels);
    let prefetches = Prefetches::new(device, [source, output]);
    schedule.tile = Some([microkernel.columns(), microkernel.rows, 1]);
    let job = format!(
        "sum over positions in tiles of {}x{}x1{}",
        microkernel.columns(),
        microkernel.rows,
        prefetches.remark()
    );
    // SAFETY: `Operands` found every tensor inside its buffer, a product takes only taps inside the
    // source, and an item holds only taps and channels that the weight has.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(processor_reduction, on;
            microkernel.lanes,
            stretches.arg(),
            ItemsLaunch::new(
                counts.into(),
                item_taps,
                item_channels,
                item_panels,
                taps_fastest.into(),
                block_rows,
                problem.groups,
            ),
            prefetches.arg(on),
            ImagesLaunch::new(
                GatherLaunch::comparing(&problem),
                rows.arg(),
                problem.row_extents()[2],
                StridedLaunch::new(
                    on.buffer(&whole, whole.index_bound()),
                    OffsetsLaunch::of(&problem.source),
                ),
                block_step,
                on.bind(&problem.output),
                problem.outputs(),
                Steps::of(&problem.output, 1, 1).arg(),
                split_rows,
                finds_interior.into(),
            ),
            Steps { row, column: target.strides[BATCH] }.arg(),
            DestinationLaunch::of(on, &target, &Finish::default()),
            blueprint,
            [problem.source.dtype, problem.output.dtype, microkernel.dtype, target.dtype],
        );
    });
    split.add_up(schedule, Finish::default())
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
    groups: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn processor_reduction<E: Numeric, O: Numeric, A: Numeric, T: Numeric, V: Size>(
    stretch: &Stretch,
    items: &Items,
    prefetched: &Sequence<Bytes>,
    images: &Images<E, O>,
    target_lines: &Lines,
    target: &mut Destination<T>,
    #[comptime] blueprint: Blueprint,
    #[define(E, O, A, T)] _types: [ElemType; 4],
) {
    let (gather, source) = (&images.gather, &images.source);
    let (positions, microkernel) = comptime![(blueprint.positions, blueprint.microkernel)];
    let (runs, width) = comptime![(microkernel.runs, microkernel.columns())];
    let mut sums = Sums::<A, V>::new(blueprint.held, microkernel);
    let mut indirection = Indirection::new(blueprint.capacity);
    let mut target_offsets = uninitialised::<usize>(blueprint.capacity);
    let mut filters = Places::new(blueprint.capacity);
    let mut windows = Windows::new(positions);
    let mut places = Places::new(positions);
    let mut patches = uninitialised::<usize>(positions);
    let mut listed = uninitialised::<usize>(positions);
    let mut panel = uninitialised::<Vector<A, V>>(comptime![positions * runs]);
    let mut terms = Terms::new(positions);
    let mut prefetcher = Prefetcher::new();
    let one_step = KLoop { iterations: 1, unroll: 1usize, left_stride: 0, panel_stride: 0 };
    let k = KBlocks { iterations: 1, terms: positions.runtime(), each: one_step };
    let phase = gather.only_phase();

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

        let filter = (split * items.groups + group) * images.outputs;
        for index in 0..taps {
            let tap = gather.tap(&source.offsets, &phase, &phase.counts(first_tap + index));
            let (offset, _) = target.offsets(filter, first_channel, &tap.position);
            for channel in 0..channels {
                let row = index * tap_pitch + channel * channel_pitch;
                let among_all = group * gather.channels + first_channel + channel;
                indirection.offsets[row] = tap.source_offset
                    + among_all / BLOCK * images.block_step
                    + among_all % BLOCK * source.stride(CHANNEL);
                target_offsets[row] = offset + channel * target.tensor.stride(CHANNEL);
            }
        }
        filters.clear();
        for row in 0..taps * channels {
            filters.push(target_lines, target_offsets[row], target_offsets[row], 1);
        }
        sums.clear(panels * filters.rows);

        let start = min(split * images.split_rows, images.rows.count);
        let end = min(start + images.split_rows, images.rows.count);
        for first in range_stepped(start, end, items.block_rows) {
            let last = min(first + items.block_rows, end);
            images.fill((first, last), group, &phase, &mut windows, &mut places, &mut patches);
            prefetcher.seek(prefetched, last, 0);
            for own in 0..panels {
                let (columns, values) =
                    ((first_column + own * width, images.outputs), panel.as_mut_slice());
                places.load::<O, A, V>(&images.lines, &images.output, columns, values, runs);

                // The interior comes after the last tap, and shares the loop so that the GEMM is compiled once.
                for step in 0..taps + 1 {
                    let mut end_term = 0usize;
                    if step < taps {
                        let tap =
                            gather.tap(&source.offsets, &phase, &phase.counts(first_tap + step));
                        end_term += windows.list_border(gather, &tap, &mut listed);
                    } else {
                        end_term += windows.list_interior(&mut listed);
                    }
                    for term in 0..end_term {
                        terms.shifts[term] = patches[listed[term]];
                        terms.panel_rows[term] = listed[term] * runs;
                    }
                    // A tile takes neighbouring channels, which share their cache lines in the source.
                    let first_chosen = select(step < taps, step, 0);
                    let chosen = select(end_term == 0, 0, select(step < taps, 1, taps));
                    for tap in 0..chosen {
                        for channel in 0..channels {
                            indirection.selected[tap * channels + channel] =
                                (first_chosen + tap) * tap_pitch + channel * channel_pitch;
                        }
                    }
                    let rows = chosen * channels;
                    let first_sum = own * filters.rows;
                    let product = Product {
                        rows,
                        first_term: 0,
                        end_term,
                        first_sum,
                        spacing: 1,
                        overwrites: false,
                    };
                    sums.add::<E>(
                        &product,
                        source,
                        &indirection,
                        panel.as_slice(),
                        &terms,
                        &k,
                        &mut prefetcher,
                        prefetched,
                    );
                }
            }
        }
        for own in 0..panels {
            let (columns, first) =
                ((first_column + own * width, images.outputs), own * filters.rows * runs);
            let values = &sums.values[first..first + filters.rows * runs];
            filters.store::<T, A, V>(target_lines, target, columns, 0, values, runs);
        }
        stretch.advance(&mut cursor);
    }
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
    lines: Lines,
    split_rows: usize,
    finds_interior: u32,
}

#[cube]
impl<E: Numeric, O: Numeric> Images<E, O> {
    /// Finds where a range of positions lies in the output, and where their patches start in the source.
    fn fill(
        &self,
        range: (usize, usize),
        group: usize,
        phase: &Phase,
        windows: &mut Windows,
        places: &mut Places,
        patches: &mut Array<usize>,
    ) {
        let (gather, source) = (&self.gather, &self.source.offsets);
        let (first, end) = range;
        let last_tap = last_tap(gather, source, phase);
        windows.clear();
        places.clear();
        let mut index = first;
        while index < end {
            let row = self.rows.row(index);
            let count = min(self.width - row.position[2], end - index);
            let patch = gather.patch(source, 0, phase, &row);
            let offset = self.output.channel_offset(row.batch, group * self.outputs)
                + self.output.spatial_offset(&row.position);
            windows.push_line(
                gather,
                source,
                &patch,
                count,
                &last_tap,
                self.finds_interior != 0,
                patches,
            );
            places.push(&self.lines, offset, offset, count);
            index += count;
        }
    }
}
