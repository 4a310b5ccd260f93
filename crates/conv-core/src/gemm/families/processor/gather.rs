//! A gather (fprop or dgrad) on the processor.
//!
//! An item is a block of positions by one panel of weights. The block's sums stay in the thread's
//! cache, and *sweeps* of the microkernel add to them: one for each tap over the border positions
//! that have it inside the source, then one over all taps for the interior. So padding is never
//! tested in the innermost loop, and never multiplied. The kernel is bound by its multiply-adds.

use cubecl::prelude::*;

use super::{
    block::{Places, Windows, block_capacity, last_tap},
    lines::{Destination, DestinationLaunch, Lines, Steps, store_width},
    microkernel::{Channels, Microkernel, Sums, Terms},
    panels::{Staging, stage_source},
    prefetch::{Bytes, Stream, Streams},
    stretch::{STRETCHES_A_THREAD, Stretch, Stretches, thread},
    unpacked::{Unpacked, UnpackedLaunch},
};
use crate::{
    Result,
    gemm::{
        coordinates::{Gather, GatherLaunch, RowGrid, Scatter, ScatterLaunch, TapCounter},
        parts::tile::{Extent, Tile, TileGrid, Tiles},
        problem::{Finish, Problem},
    },
    internal::{
        CHANNEL, Layout, Offsets, Schedule, Strided, WIDTH, dividing_width, launch,
        saturating_product,
    },
};

/// The most taps in one sweep. A larger kernel goes tap by tap.
const MOST_TAPS: usize = 256;
/// From this many channels on, a sweep for each tap costs little, and wastes fewer rows of tiles.
const LONG_TAP: usize = 256;
/// The vectors of weights in one turn of the innermost loop.
const TURN_VECTORS: usize = 16;
/// The turns of the innermost loop whose weights stay in the first-level cache.
const BLOCK_TURNS: usize = 16;
/// The stores of a block this short drain while the next is summed, which matters where K is short.
const SHORT_BLOCK: usize = 24;

/// Everything that selects a compiled kernel, apart from types and lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Blueprint {
    microkernel: Microkernel,
    capacity: usize,
    /// The steps in each turn of the innermost loop, and whether that is all of them.
    unrolled: usize,
    single_turn: bool,
    load_along_channels: bool,
    /// Whether sums start as the output, which is its own residual.
    in_place: bool,
}

/// Without a `packed` weight, each thread packs the problem's own as it goes.
pub fn schedule_gather(
    schedule: &mut Schedule,
    problem: &Problem,
    microkernel: Microkernel,
    packed: Option<Layout>,
) -> Result<()> {
    let (device, channels, taps) = (schedule.device, problem.channels(), problem.phase_taps());
    // A broadcast is free only from the accumulators' type, and many channels that lie far apart
    // evict each other from the cache.
    let scattered = problem.source.lane_axis() != CHANNEL && channels > 8;
    let stages = scattered || problem.source.dtype != microkernel.dtype;
    let staged =
        if stages { stage_source(schedule, problem, Staging::ChannelsLast)? } else { None };
    let problem = staged.map_or(*problem, |(staged, _)| staged);
    // The width's phases are summed side by side, so that a channels-first line is stored whole.
    let (kernel, width) = (problem.kernel(), problem.axes[2]);
    let merges = problem.output.lane_axis() == WIDTH
        && width.phases * 2 * microkernel.rows <= block_capacity(device);
    let problem = problem.with_merged_phases([false, false, merges]);
    let merged = problem.axes[2].merged;
    let (step_vectors, step_channels) = microkernel.step();
    let steps = channels / step_channels;
    // A turn has about the same work in every tile, so that the loop's own instructions count for little.
    let most_unrolled = (TURN_VECTORS / step_vectors.next_power_of_two() / step_channels).max(4);
    let unrolled = if steps <= 4 { steps } else { dividing_width(steps, most_unrolled) };
    let blueprint = Blueprint {
        microkernel,
        capacity: block_capacity(device) * merged.min(2),
        unrolled,
        single_turn: steps == unrolled,
        load_along_channels: problem.source.strides[CHANNEL] == 1,
        in_place: problem.finish.in_place,
    };
    let finds_interior = taps <= MOST_TAPS && (channels < LONG_TAP || !problem.leaves_source());
    let turns = steps / blueprint.unrolled;
    let most_turns = if finds_interior && taps > 1 { turns } else { BLOCK_TURNS };
    let block_turns =
        (most_turns.div_ceil(2)..=most_turns).rfind(|&block| turns.is_multiple_of(block));
    let block_turns = block_turns.unwrap_or(turns);
    let for_each_tap = (blueprint.capacity + 2).saturating_mul(channels / microkernel.rows + 8);
    device.expect_loops_finish(saturating_product([2, taps, for_each_tap]).saturating_add(1024))?;

    let (rows, matrix) =
        (RowGrid::of(&problem, [1; 3]), Extent::new(problem.rows(), problem.outputs()));
    let grid = |rows| TileGrid::new(&problem, matrix, Extent::new(rows, microkernel.columns()));
    // Even blocks, and enough of them that no thread is left with much more than the others.
    let wanted = (STRETCHES_A_THREAD / 2 * device.parallelism)
        .div_ceil(grid(matrix.rows.max(1)).count().max(1));
    let most_rows = if problem.phase_taps() == 1 && problem.output.lane_axis() == CHANNEL {
        SHORT_BLOCK
    } else {
        blueprint.capacity / merged
    };
    let (most_rows, wanted) =
        if packed.is_some() { (most_rows, wanted) } else { (blueprint.capacity / merged, 1) };
    let blocks = matrix.rows.div_ceil(most_rows / microkernel.rows * microkernel.rows).max(wanted);
    let block_rows = matrix.rows.div_ceil(blocks).max(1).next_multiple_of(microkernel.rows);
    let tiles = grid(block_rows);

    let work = saturating_product([tiles.count(), block_rows * merged, taps, steps, step_vectors]);
    // A thread that sweeps tap by tap needs room for one tap alone.
    let held_taps = if packed.is_some() || finds_interior { saturating_product(kernel) } else { 1 };
    let panel_size = held_taps * steps * step_vectors;
    let (tap_size, panel_stride) = match microkernel.dots {
        Some(columns) => (columns, held_taps * columns),
        None => (steps * step_vectors, step_vectors),
    };
    let own_panels = |threads: usize| {
        saturating_product([threads.min(tiles.count()), panel_size, microkernel.lanes])
    };
    let panels_reach = packed.map_or(own_panels(usize::MAX), |packed| packed.reach());
    let reach = problem.reach().saturating_add(block_rows).max(panels_reach);
    let (stretches, dispatch) =
        Stretches::new(schedule, tiles.count(), work, problem.tensors(), reach)?;
    let own = Layout::row(own_panels(dispatch.cubes * dispatch.units), microkernel.dtype);
    let panels = packed.map_or_else(|| schedule.workspace(own), Ok)?;

    let (block_items, group_panels) =
        (grid(matrix.rows.max(1)).count(), microkernel.panels(matrix.columns));
    let item_turns = (taps * merged * steps / blueprint.unrolled) as f32 / microkernel.rows as f32;
    let row_turns = item_turns * block_items as f32;
    let weights = packed
        .filter(|_| problem.phases() == 1)
        .and_then(|packed| Stream::panels(packed, block_items, item_turns * block_rows as f32));
    let images = [Stream::source(&problem, row_turns), Stream::output(&problem, row_turns)];
    let streams = Streams::new(&stretches, images.into_iter().chain([weights]));
    let [tile_rows, tile_columns, tile_k] = *schedule.tile.insert([
        microkernel.rows,
        microkernel.dots.unwrap_or(microkernel.columns()),
        blueprint.unrolled * step_channels,
    ]);
    let job = format!(
        "{} in tiles of {tile_rows}x{tile_columns}x{tile_k}{}{}",
        if microkernel.dots.is_some() { "take dot products" } else { "multiply" },
        if packed.is_some() { "" } else { ", packing each tap on the way" },
        streams.remark(),
    );
    // SAFETY: `Operands` found every tensor inside its buffer, the weights are padded to whole panels,
    // a sweep visits only taps inside the source, and a block stores only what the output has.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(processor_gather, on;
            microkernel.lanes,
            store_width(&problem, problem.outputs(), microkernel.lanes),
            stretches.arg(on),
            BlocksLaunch::new(
                tiles.arg(),
                GatherLaunch::of(&problem),
                ScatterLaunch::output(&problem, rows),
                Steps::of_output(&problem, 1),
                block_rows,
                problem.row_extents()[2],
                problem.axes[2].phases,
                finds_interior.into(),
                merged,
                kernel.into(),
                group_panels,
                panel_size,
                tap_size,
                panel_stride,
                block_items,
                turns / block_turns,
                block_turns,
            ),
            streams.arg(on),
            on.bind(&problem.source),
            packed.is_none().then(|| UnpackedLaunch::of(on, &problem)).into(),
            on.buffer(&panels, panels.reach()),
            DestinationLaunch::of(on, &problem.output, &Finish { in_place: false, ..problem.finish }),
            blueprint,
            [problem.source.dtype, problem.weight.dtype, microkernel.dtype, problem.output.dtype],
        );
    });
    Ok(())
}

#[derive(CubeType, CubeLaunch)]
struct Blocks {
    tiles: Tiles,
    gather: Gather,
    scatter: Scatter,
    lines: Lines,
    rows: usize,
    /// The rows of a whole line, and the outputs from one of its slots to the next.
    width: usize,
    phases: usize,
    finds_interior: u32,
    /// The phases of the width that each row has, and the kernel before they were merged.
    merged: usize,
    kernel: Sequence<usize>,
    /// The panels of a group, and the vectors of a panel.
    panels: usize,
    panel_size: usize,
    /// In a panel, the vectors from one tap to the next, and from one step to the next.
    tap_size: usize,
    panel_stride: usize,
    /// The items that share a block.
    items: usize,
    /// The blocks of a tap's channels, and the turns of each.
    channel_blocks: usize,
    turns: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn processor_gather<E: Numeric, W: Numeric, A: Numeric, T: Numeric, V: Size, N: Size>(
    stretch: &Stretch,
    blocks: &Blocks,
    streams: &Sequence<Bytes>,
    source: &Strided<E, Const<1>>,
    unpacked: &ComptimeOption<Unpacked<W>>,
    weights: &mut [Vector<A, V>],
    output: &mut Destination<T, N>,
    #[comptime] blueprint: Blueprint,
    #[define(E, W, A, T)] _types: [ElemType; 4],
) {
    let (gather, scatter) = (&blocks.gather, &blocks.scatter);
    let (capacity, runs, width) = comptime![(
        blueprint.capacity,
        blueprint.microkernel.runs,
        blueprint.microkernel.columns()
    )];
    let mut windows = Windows::new(capacity);
    let mut places = Places::new(capacity);
    let mut sums = Sums::<A, V>::new(capacity, blueprint.microkernel);
    let mut taps = Terms { shifts: Array::new(MOST_TAPS), panel_rows: Array::new(MOST_TAPS) };
    let takes_dots = comptime![blueprint.microkernel.dots.is_some()];
    let channels = Channels {
        panel_stride: if takes_dots { blocks.panel_stride } else { runs.runtime() },
        stride: if blueprint.load_along_channels {
            1usize.runtime()
        } else {
            source.stride(CHANNEL)
        },
        blocks: if blueprint.single_turn { 1usize.runtime() } else { blocks.channel_blocks },
        turns: if blueprint.single_turn { 1usize.runtime() } else { blocks.turns },
        unrolled: blueprint.unrolled,
    };

    sums.spacing = blocks.merged;

    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let tile = blocks.tiles.tile(cursor.item, gather, blocks.rows, width);
        let first_channel = tile.group * scatter.group_channels;
        if cursor.starts() | (tile.first_column == 0) {
            blocks.fill::<T, N>(
                &tile,
                &source.offsets,
                &*output,
                &mut windows,
                &mut places,
                &mut sums.sources,
            );
        }
        let panel = (tile.group * blocks.panels + tile.first_column / width) * blocks.panel_size;
        let next_rows = (cursor.item + blocks.items) * blocks.rows / blocks.items;
        sums.prefetcher.seek(streams, next_rows, (cursor.item + 1) % blocks.items);
        let tap_count = tile.phase.tap_count();
        // Where one sweep reaches every slot, no stores need queue behind the last block's.
        let is_one_sweep = (windows.border == 0) & (tap_count > 0) & (blocks.merged == 1);
        sums.overwrites = is_one_sweep & comptime![!blueprint.in_place].runtime();
        sums.clear(select(sums.overwrites, 0, places.slots));
        if comptime![blueprint.in_place] {
            let (first, values) = (tile.first_column, sums.values.as_mut_slice());
            places.load::<T, N, A, V>(
                &blocks.lines,
                &output.tensor,
                first,
                scatter.channels,
                values,
                runs,
            );
        }
        for residue in 0..blocks.merged {
            sums.shift = residue;
            let mut counter = TapCounter::start();
            let mut listed = 0usize;
            for sweep in 0..tap_count + 1 {
                let mut first = 0usize;
                let mut count = 0usize;
                if sweep < tap_count {
                    let tap = gather.tap(&source.offsets, &tile.phase, &counter.counts());
                    counter.advance(&tile.phase);
                    let across = tap.position[2] * blocks.merged + residue;
                    if across < blocks.kernel[2] {
                        let index = (tap.position[0] * blocks.kernel[1] + tap.position[1])
                            * blocks.kernel[2]
                            + across;
                        first = listed % MOST_TAPS;
                        listed = first + 1;
                        taps.shifts[first] = tap.source_offset;
                        taps.panel_rows[first] = panel + index * blocks.tap_size;
                        #[comptime]
                        if let ComptimeOption::Some(unpacked) = unpacked {
                            let held = select(blocks.finds_interior != 0, index, 0);
                            let to = thread() * blocks.panel_size + held * blocks.tap_size;
                            let mut position = Sequence::<usize>::new();
                            position.push(tap.position[0]);
                            position.push(tap.position[1]);
                            position.push(across);
                            unpacked.pack::<A, V>(
                                tile.group,
                                tile.first_column,
                                &position,
                                weights,
                                to,
                                runs,
                            );
                            taps.panel_rows[first] = to;
                        }
                        count += windows.list_border(gather, &tap, &mut sums.listed);
                    }
                } else {
                    count += windows.list_interior(&mut sums.listed);
                }
                sums.sweep::<E>(
                    count,
                    source,
                    &*weights,
                    &taps,
                    (first, listed),
                    &channels,
                    streams,
                );
            }
        }
        let columns = (tile.first_column, scatter.channels);
        places.store::<T, N, A, V>(
            &blocks.lines,
            output,
            columns,
            first_channel,
            sums.values.as_slice(),
            runs,
        );
        stretch.advance(&mut cursor);
    }
    sums.prefetcher.finish(streams, stretch);
}

#[cube]
impl Blocks {
    /// Finds where each of a tile's rows reads, and where each of their phases is stored.
    fn fill<T: Numeric, N: Size>(
        &self,
        tile: &Tile,
        source: &Offsets,
        output: &Destination<T, N>,
        windows: &mut Windows,
        places: &mut Places,
        sources: &mut Array<usize>,
    ) {
        let (gather, scatter) = (&self.gather, &self.scatter);
        let (last_tap, channel) =
            (last_tap(gather, source, &tile.phase), tile.group * scatter.group_channels);
        windows.clear();
        places.clear();
        let end = min(tile.first_row + self.rows, scatter.rows.count);
        let mut index = tile.first_row;
        while index < end {
            let row = scatter.rows.row(index);
            let count = min(self.width - row.position[2], end - index);
            let patch = gather.patch(source, tile.group, &tile.phase, &row);
            let finds_interior = self.finds_interior != 0;
            windows.push_line(gather, source, &patch, count, &last_tap, finds_interior, sources);

            // The crop can remove a line's first slots, and its last can lie past the output.
            let place = scatter.row(tile.group, &tile.phase, &row);
            let (offset, residual) = output.offsets(place.batch, channel, &place.position);
            let (across, slots) = (place.position[2], count * self.merged);
            let cropped = select((self.merged > 1) & (row.position[2] == 0), 0 - across, 0);
            let room = scatter.axes.index(2usize).output + self.phases - 1 - across;
            let (kept, next) = (min(room / self.phases, slots), places.slots + slots);
            let on_line = (place.position[0] < scatter.axes.index(0usize).output)
                & (place.position[1] < scatter.axes.index(1usize).output);
            if on_line & (cropped < kept) {
                places.slots += cropped;
                places.push(
                    &self.lines,
                    offset + cropped * self.lines.row,
                    residual + cropped * self.lines.residual_row,
                    kept - cropped,
                );
            }
            places.slots = next;
            index += count;
        }
    }
}
