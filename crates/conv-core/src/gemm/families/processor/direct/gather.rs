//! A gather (fprop or dgrad) on the processor.
//!
//! An item is a block of positions by one panel of weights. The block's sums stay in the thread's
//! cache, and indirect GEMMs add to them: one for each tap over the border positions that have it
//! inside the source, then one over all taps for the interior. So padding is never tested in the
//! innermost loop, and never multiplied. The kernel is bound by its multiply-adds.

use cubecl::prelude::*;

use super::{
    gather_blocks::{self, MOST_TAPS, PanelLayout},
    pointwise::Matrices,
    unpacked::{Unpacked, UnpackedLaunch},
};
use crate::{
    Result,
    gemm::{
        coordinates::{Gather, GatherLaunch, RowGrid, Scatter, ScatterLaunch, TapCounter},
        families::processor::in_order::{InOrder, gather::in_order_fprop},
        families::processor::shared::{
            block::{Places, Windows, block_capacity, last_tap},
            destination::{Destination, DestinationLaunch},
            igemm::{Indirection, KBlocks, Product, Sums, Terms},
            lines::{Lines, Steps},
            microkernel::{KLoop, Microkernel},
            packing::stage_for_gather,
            prefetch::{Bytes, Prefetch, Prefetcher, Prefetches},
        },
        parts::tile::{Tile, Tiles},
        problem::{Finish, Problem},
    },
    internal::{
        CHANNEL, Layout, Offsets, Schedule, Strided, WIDTH, launch, saturating_product,
        stretch::{Stretch, Stretches, thread},
    },
};

/// Everything that selects a compiled kernel, apart from types and lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Blueprint {
    microkernel: Microkernel,
    capacity: usize,
    /// The steps in each iteration of the microkernel, and whether those are all of a tap's.
    unroll: usize,
    single_iteration: bool,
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
    let (device, kernel, taps) = (schedule.device, problem.kernel(), problem.phase_taps());
    let k = gather_blocks::k_blocks(problem, microkernel);
    let problem = stage_for_gather(schedule, problem)?;
    if let Some((matrices, packed)) = Matrices::of(device, &problem, microkernel).zip(packed) {
        return matrices.schedule(schedule, packed);
    }
    if let Some((in_order, packed)) = InOrder::narrow(device, &problem, microkernel).zip(packed) {
        return in_order_fprop(schedule, problem, in_order, packed);
    }
    // The width's phases are summed side by side, so that a channels-first line is stored whole.
    let merges = problem.output.lane_axis() == WIDTH
        && problem.axes[2].phases * 2 * microkernel.rows <= block_capacity(device);
    let problem = problem.with_merged_phases([false, false, merges]);
    let width = problem.axes[2];

    let blueprint = Blueprint {
        microkernel,
        capacity: gather_blocks::capacity(device, &problem),
        unroll: k.unroll,
        single_iteration: k.total == 1,
        load_along_channels: problem.source.strides[CHANNEL] == 1,
        in_place: problem.finish.in_place,
    };
    let for_a_tap =
        (blueprint.capacity + 2).saturating_mul(problem.channels() / microkernel.rows + 8);
    device.expect_loops_finish(saturating_product([2, taps, for_a_tap]).saturating_add(1024))?;

    let finds_interior = k.finds_interior;
    let block_rows = gather_blocks::block_rows(device, &problem, microkernel, packed.is_some());
    let tiles = gather_blocks::items(&problem, microkernel, block_rows);
    // A thread that goes tap by tap needs room for one tap alone.
    let held_taps = if packed.is_some() || finds_interior { saturating_product(kernel) } else { 1 };
    let panel = PanelLayout::new(&problem, microkernel, held_taps);
    let own_panels = |threads: usize| {
        saturating_product([threads.min(tiles.count()), panel.size, microkernel.lanes])
    };
    let panels_index_bound = packed.map_or(own_panels(usize::MAX), |packed| packed.index_bound());
    let index_bound = problem.index_bound().saturating_add(block_rows).max(panels_index_bound);
    let work = saturating_product([
        tiles.count(),
        block_rows * width.merged,
        taps,
        panel.size / held_taps,
    ]);
    let (stretches, dispatch) =
        Stretches::new(schedule, tiles.count(), work, problem.tensors(), index_bound)?;
    let own = Layout::row(own_panels(dispatch.cubes * dispatch.units), microkernel.dtype);
    let panels = packed.map_or_else(|| schedule.workspace(own), Ok)?;

    let block_items = gather_blocks::items(&problem, microkernel, problem.rows().max(1)).count();
    let for_a_row = (taps * width.merged * k.total) as f32 / microkernel.rows as f32;
    let for_an_image = for_a_row * block_items as f32;
    let weights = packed.filter(|_| problem.phases() == 1);
    let prefetches = Prefetches::new(
        device,
        [
            Prefetch::source(&problem, for_an_image),
            Prefetch::output(&problem, for_an_image),
            weights.and_then(|packed| {
                Prefetch::panels(packed, block_items, for_a_row * block_rows as f32)
            }),
        ],
    );

    let columns = microkernel.dots.unwrap_or(microkernel.columns());
    let (_, step_channels) = microkernel.step();
    schedule.tile = Some([microkernel.rows, columns, k.unroll * step_channels]);
    let job = format!(
        "{} in tiles of {}x{columns}x{}{}{}",
        if microkernel.dots.is_some() { "take dot products" } else { "multiply" },
        microkernel.rows,
        k.unroll * step_channels,
        if packed.is_some() { "" } else { ", packing each tap on the way" },
        prefetches.remark(),
    );
    // SAFETY: `Operands` found every tensor inside its buffer, the weights are padded to whole panels,
    // a product takes only taps inside the source, and a block stores only what the output has.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(processor_gather, on;
            microkernel.lanes,
            stretches.arg(),
            BlocksLaunch::new(
                tiles.arg(),
                GatherLaunch::comparing(&problem),
                ScatterLaunch::output(&problem, RowGrid::of(&problem, [1; 3])),
                Steps::of_output(&problem, 1),
                WidthLaunch::new(width.rows(), width.phases, width.merged),
                block_rows,
                block_items,
                finds_interior.into(),
            ),
            PanelsLaunch::new(
                kernel.into(),
                microkernel.panels(problem.outputs()),
                panel.size,
                panel.tap_stride,
                panel.step_stride,
                k.total,
                k.iterations,
                k.taps,
            ),
            prefetches.arg(on),
            on.bind(&problem.source),
            packed.is_none().then(|| UnpackedLaunch::of(on, &problem)).into(),
            on.buffer(&panels, panels.index_bound()),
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
    width: Width,
    /// The rows of a block, and the items that share it.
    rows: usize,
    items: usize,
    finds_interior: u32,
}

#[derive(CubeType, CubeLaunch)]
struct Width {
    /// The rows of a whole line.
    rows: usize,
    /// The phases that are items of their own, and those that lie side by side in each row.
    phases: usize,
    merged: usize,
}

/// A [`PanelLayout`] on the device, and the K blocks of each of its taps.
#[derive(CubeType, CubeLaunch)]
struct Panels {
    /// The kernel before any phases were merged.
    kernel: Sequence<usize>,
    in_a_group: usize,
    size: usize,
    tap_stride: usize,
    step_stride: usize,
    tap_iterations: usize,
    k_iterations: usize,
    k_taps: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn processor_gather<E: Numeric, W: Numeric, A: Numeric, T: Numeric, V: Size>(
    stretch: &Stretch,
    blocks: &Blocks,
    panels: &Panels,
    prefetched: &Sequence<Bytes>,
    source: &Strided<E, Const<1>>,
    unpacked: &ComptimeOption<Unpacked<W>>,
    weights: &mut [Vector<A, V>],
    output: &mut Destination<T>,
    #[comptime] blueprint: Blueprint,
    #[define(E, W, A, T)] _types: [ElemType; 4],
) {
    let (gather, scatter, merged) = (&blocks.gather, &blocks.scatter, blocks.width.merged);
    let (capacity, microkernel) = comptime![(blueprint.capacity, blueprint.microkernel)];
    let (runs, width) = comptime![(microkernel.runs, microkernel.columns())];
    let mut windows = Windows::new(capacity);
    let mut places = Places::new(capacity);
    let mut indirection = Indirection::new(capacity);
    let mut sums = Sums::<A, V>::new(capacity, microkernel);
    let mut taps = Terms::new(MOST_TAPS);
    let mut prefetcher = Prefetcher::new();
    let k = panels.k(&source.offsets, blueprint);

    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let tile = blocks.tiles.tile(cursor.item, gather, blocks.rows, width);
        if cursor.starts() | (tile.first_column == 0) {
            blocks.fill::<T>(
                &tile,
                &source.offsets,
                &*output,
                &mut windows,
                &mut places,
                &mut indirection.offsets,
            );
        }
        let panel = (tile.group * panels.in_a_group + tile.first_column / width) * panels.size;
        let next_rows = (cursor.item + blocks.items) * blocks.rows / blocks.items;
        prefetcher.seek(prefetched, next_rows, (cursor.item + 1) % blocks.items);
        let (tap_count, columns) = (tile.phase.tap_count(), (tile.first_column, scatter.channels));
        // Where one product gives every sum, no stores need queue behind the last block's.
        let is_one_product = (windows.border == 0) & (tap_count > 0) & (merged == 1);
        let overwrites = is_one_product & comptime![!blueprint.in_place].runtime();
        sums.clear(select(overwrites, 0, places.rows));
        if comptime![blueprint.in_place] {
            let values = sums.values.as_mut_slice();
            places.load::<T, A, V>(&blocks.lines, &output.tensor, columns, values, runs);
        }
        for residue in 0..merged {
            let mut counter = TapCounter::start();
            let mut end_term = 0usize;
            // The interior comes after the last tap, and shares the loop so that the GEMM is compiled once.
            for step in 0..tap_count + 1 {
                let mut first_term = 0usize;
                let mut rows = 0usize;
                if step < tap_count {
                    let tap = gather.tap(&source.offsets, &tile.phase, &counter.counts());
                    counter.advance(&tile.phase);
                    let mut position = Sequence::<usize>::new();
                    position.push(tap.position[0]);
                    position.push(tap.position[1]);
                    position.push(tap.position[2] * merged + residue);
                    if position[2] < panels.kernel[2] {
                        let offset = panels.tap_offset(&position);
                        first_term = end_term % MOST_TAPS;
                        end_term = first_term + 1;
                        taps.shifts[first_term] = tap.source_offset;
                        taps.panel_rows[first_term] = panel + offset;
                        #[comptime]
                        if let ComptimeOption::Some(unpacked) = unpacked {
                            let to = thread() * panels.size
                                + select(blocks.finds_interior != 0, offset, 0);
                            unpacked.pack::<A, V>(
                                tile.group,
                                tile.first_column,
                                &position,
                                weights,
                                to,
                                runs,
                            );
                            taps.panel_rows[first_term] = to;
                        }
                        rows += windows.list_border(gather, &tap, &mut indirection.selected);
                    }
                } else {
                    rows += windows.list_interior(&mut indirection.selected);
                }
                let product = Product {
                    rows,
                    first_term,
                    end_term,
                    first_sum: residue,
                    spacing: merged,
                    overwrites,
                };
                sums.add::<E>(
                    &product,
                    source,
                    &indirection,
                    &*weights,
                    &taps,
                    &k,
                    &mut prefetcher,
                    prefetched,
                );
            }
        }
        let (channel, values) = (tile.group * scatter.group_channels, sums.values.as_slice());
        places.store::<T, A, V>(&blocks.lines, output, columns, channel, values, runs);
        stretch.advance(&mut cursor);
    }
}

#[cube]
impl Panels {
    /// A tap's K, with constants wherever the blueprint has them.
    fn k(&self, source: &Offsets, #[comptime] blueprint: Blueprint) -> KBlocks {
        let (runs, has_dots) =
            comptime![(blueprint.microkernel.runs, blueprint.microkernel.dots.is_some())];
        let each = KLoop {
            iterations: if blueprint.single_iteration {
                1usize.runtime()
            } else {
                self.k_iterations
            },
            unroll: blueprint.unroll,
            left_stride: if blueprint.load_along_channels {
                1usize.runtime()
            } else {
                source.stride(CHANNEL)
            },
            panel_stride: if has_dots { self.step_stride } else { runs.runtime() },
        };
        KBlocks {
            iterations: if blueprint.single_iteration {
                1usize.runtime()
            } else {
                self.tap_iterations
            },
            terms: self.k_taps,
            each,
        }
    }

    fn tap_offset(&self, position: &Sequence<usize>) -> usize {
        ((position[0] * self.kernel[1] + position[1]) * self.kernel[2] + position[2])
            * self.tap_stride
    }
}

#[cube]
impl Blocks {
    /// Finds where each of a tile's rows reads, and where each of their phases is stored.
    fn fill<T: Numeric>(
        &self,
        tile: &Tile,
        source: &Offsets,
        output: &Destination<T>,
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
            let count = min(self.width.rows - row.position[2], end - index);
            let patch = gather.patch(source, tile.group, &tile.phase, &row);
            let finds_interior = self.finds_interior != 0;
            windows.push_line(gather, source, &patch, count, &last_tap, finds_interior, sources);

            // The crop can remove a line's first outputs, and its last can lie past the output.
            let place = scatter.row(tile.group, &tile.phase, &row);
            let (offset, residual) = output.offsets(place.batch, channel, &place.position);
            let (across, outputs) = (place.position[2], count * self.width.merged);
            let cropped = select((self.width.merged > 1) & (row.position[2] == 0), 0 - across, 0);
            let room = scatter.axes.index(2usize).output + self.width.phases - 1 - across;
            let (kept, next) = (min(room / self.width.phases, outputs), places.rows + outputs);
            let on_line = (place.position[0] < scatter.axes.index(0usize).output)
                & (place.position[1] < scatter.axes.index(1usize).output);
            if on_line & (cropped < kept) {
                places.rows += cropped;
                places.push(
                    &self.lines,
                    offset + cropped * self.lines.row,
                    residual + cropped * self.lines.residual_row,
                    kept - cropped,
                );
            }
            places.rows = next;
            index += count;
        }
    }
}
