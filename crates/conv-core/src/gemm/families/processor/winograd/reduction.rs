//! A reduction (wgrad) in Winograd's domain: the forward pass with its weight and output swapped.
//!
//! ```text
//! taps = Gᵀ · Σ over tiles ((A · gradients) ⊙ (Bᵀ · inputs))
//! ```
//!
//! An item is one split of the tiles by a share of the panels. For each block of tiles and each
//! point, a plain GEMM sums over the tiles. The kernel is bound by those GEMMs.

use cubecl::prelude::*;

use super::{
    choice::for_the_cores,
    fallback::{Share, add_taps},
    images::{Image, ImageLaunch},
    matrices::Role,
    outliers::Peaks,
    reduction_blocks::ReductionBlocks,
    tiling::{MOST_INPUTS, Tiles},
    transform::{Points, point_of, transform_axes},
};
use crate::{
    Result,
    gemm::{
        coordinates::place_in,
        families::processor::shared::{
            destination::{Destination, DestinationLaunch},
            gemm::{MatrixRows, PanelProduct, gemm},
            lines::{Line, Lines, Steps, run_column},
            microkernel::{KLoop, Microkernel},
            packing::{Staging, stage_source},
        },
        parts::split_k::{FILTERS_FASTEST, SplitK, SplitRequest},
        problem::{Finish, Problem},
    },
    internal::{
        BATCH, CHANNEL, Layout, Schedule, launch,
        stretch::{Stretch, Stretches, thread},
    },
};

/// The last transform magnifies the rounding of a long sum, so it comes after at most this many blocks.
const MOST_BLOCKS: usize = 32;

pub fn schedule_reduction(
    schedule: &mut Schedule,
    problem: &Problem,
    chosen: ReductionBlocks,
) -> Result<()> {
    let (tiling, microkernel) = (chosen.tiling, chosen.tiling.microkernel);
    let request = SplitRequest {
        splits: chosen.splits,
        iterations: tiling.tiles(),
        least_iterations: 1,
        order: FILTERS_FASTEST,
    };
    let split = SplitK::new(schedule, &request, problem.whole_weight())?;
    let blocks = |threads| ReductionBlocks::new(threads, problem, tiling, Some(split.count));
    let blocks = for_the_cores(schedule, blocks, ReductionBlocks::scratch);
    let ([sources, gradients, sums], target) =
        (blocks.scratch().map(|layout| schedule.workspace(layout)), split.first());
    let scratch = [sources?, gradients?, sums?];
    let (source, output) = (
        channels_last(schedule, problem, problem.source)?,
        channels_last(schedule, problem, problem.output)?,
    );
    let problem = Problem { source, output, ..*problem };
    let tensors = problem.tensors().chain(&scratch).chain([&target]);
    let (stretches, dispatch) = Stretches::among(
        blocks.threads,
        schedule,
        blocks.items(),
        blocks.work(),
        tensors,
        tiling.index_bound(),
    )?;
    schedule.tile = Some([microkernel.columns(), microkernel.lanes, tiling.transforms.outputs()]);
    let job = format!("sum {} over blocks of {} tiles", tiling.transforms, blocks.block_tiles());
    // SAFETY: `Operands` found every tensor inside its buffer, the scratch has room for each thread
    // that gets an item, loads test their positions, and the target has a place for each split.
    schedule.push(job, dispatch, move |on| unsafe {
        let [source_pitches, gradient_pitches] =
            blocks.pitches().map(|[tile, point]| PitchesLaunch::new(tile, point));
        let [sum_vectors, plain_vectors] = blocks.sum_vectors();
        let [sources, gradients, sums] =
            scratch.map(|layout| on.buffer(&layout, layout.index_bound()));
        launch!(winograd_reduction, on;
            microkernel.lanes,
            stretches.arg(),
            tiling.arg(&problem),
            ItemsLaunch::new(
                problem.groups,
                blocks.shares,
                blocks.split_tiles(),
                blocks.block_tiles(),
                source_pitches,
                gradient_pitches,
                blocks.sum_pitch(),
                sum_vectors,
                plain_vectors,
            ),
            ImageLaunch::of(on, &source, problem.channels(), microkernel.lanes),
            ImageLaunch::of(on, &output, problem.outputs(), microkernel.lanes),
            sources,
            gradients,
            sums,
            Steps { row: target.strides[CHANNEL], column: target.strides[BATCH] }.arg(),
            DestinationLaunch::of(on, &target, &Finish::default()),
            microkernel,
            [source.dtype, output.dtype, target.dtype],
        );
    });
    split.add_up(schedule, Finish::default())
}

/// An image whose channels are neighbours, if it is one or there is room for such a copy.
fn channels_last(schedule: &mut Schedule, problem: &Problem, image: Layout) -> Result<Layout> {
    if image.strides[CHANNEL] <= 1 {
        return Ok(image);
    }
    let staged =
        stage_source(schedule, &Problem { source: image, ..*problem }, Staging::ChannelsLast)?;
    Ok(staged.map_or(image, |(staged, _)| staged.source))
}

#[derive(CubeType, CubeLaunch)]
struct Pitches {
    tile: usize,
    point: usize,
}

/// [`ReductionBlocks`] on the device.
#[derive(CubeType, CubeLaunch)]
struct Items {
    groups: usize,
    shares: usize,
    split_tiles: usize,
    block_tiles: usize,
    source: Pitches,
    gradient: Pitches,
    sum_pitch: usize,
    sum_vectors: usize,
    plain_vectors: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn winograd_reduction<E: Numeric, O: Numeric, T: Numeric, V: Size>(
    stretch: &Stretch,
    tiles: &Tiles,
    items: &Items,
    source: &Image<E>,
    output: &Image<O>,
    sources: &mut [Vector<f32, V>],
    gradients: &mut [Vector<f32, V>],
    sums: &mut [Vector<f32, V>],
    lines: &Lines,
    target: &mut Destination<T>,
    #[comptime] microkernel: Microkernel,
    #[define(E, O, T)] _types: [ElemType; 3],
) {
    let (transforms, runs) = comptime![(tiles.transforms, microkernel.runs)];
    let points = comptime![transforms.points()];
    let mut input_peaks = Peaks::<V>::new(MOST_INPUTS);
    let mut gradient_peaks = Peaks::<V>::new(comptime![transforms.outputs()]);
    let (k_vectors, all_panels) =
        (tiles.k_vectors(), tiles.columns.div_ceil(comptime![microkernel.columns()]));
    let (own_source, own_gradient) =
        (thread() * points * items.source.point, thread() * points * items.gradient.point);
    let own_sums = thread() * (items.sum_vectors + items.plain_vectors);

    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let (number, rest) = (cursor.item % items.shares, cursor.item / items.shares);
        let (group, split) = (rest % items.groups, rest / items.groups);
        // The last share is among the largest, so it has both of the vectors that overlap.
        let first_panel = number * all_panels / items.shares;
        let panels = (number + 1) * all_panels / items.shares - first_panel;
        let share = Share {
            group,
            first_vector: first_panel * runs,
            vectors: panels * runs,
            plain: own_sums + items.sum_vectors,
        };
        for index in 0..items.plain_vectors {
            sums[share.plain + index] = Vector::zero();
        }

        let (mut tile, end) =
            (split * items.split_tiles, min((split + 1) * items.split_tiles, tiles.count));
        let mut blocks = 0usize;
        while tile < end {
            let mut count = 0usize;
            while (tile < end) & (count < items.block_tiles) {
                let corner = tiles.corner(tile);
                let to = Points {
                    first: own_source + count * items.source.tile,
                    pitch: items.source.point,
                    vectors: k_vectors,
                };
                source.transform_source::<V>(tiles, &corner, group, &to, sources, &mut input_peaks);
                let to = Points {
                    first: own_gradient + count * items.gradient.tile,
                    pitch: items.gradient.point,
                    vectors: share.vectors,
                };
                output.transform_gradient::<V>(
                    tiles,
                    &corner,
                    (group, share.first_vector),
                    &to,
                    gradients,
                    &mut gradient_peaks,
                );
                if input_peaks.spoil_a_tap(&gradient_peaks, tiles, &corner) {
                    add_taps::<E, O, V>(tiles, &corner, &share, source, output, sums);
                } else {
                    count += 1;
                }
                tile += 1;
            }
            let k = KLoop {
                iterations: count,
                unroll: 1usize,
                left_stride: items.source.tile * V::value(),
                panel_stride: items.gradient.tile,
            };
            for point in 0..points.runtime() {
                for panel in 0..panels {
                    let product = PanelProduct {
                        rows: k_vectors * V::value(),
                        left: MatrixRows {
                            first: (own_source + point * items.source.point) * V::value(),
                            pitch: 1,
                        },
                        panel: own_gradient + point * items.gradient.point + panel * runs,
                        result: MatrixRows {
                            first: own_sums + (panel * points + point) * items.sum_pitch,
                            pitch: runs.runtime(),
                        },
                        overwrites: blocks == 0,
                        next_panel: 0,
                        prefetches: false,
                    };
                    gemm::<V>(
                        &product,
                        sources.with_vector_size::<Const<1>>(),
                        &*gradients,
                        sums,
                        &k,
                        microkernel,
                    );
                }
            }
            blocks += 1;
            if (blocks == MOST_BLOCKS) | (tile == end) {
                for panel in 0..panels {
                    let first = own_sums + panel * points * items.sum_pitch;
                    let plain = share.plain + panel * runs * tiles.taps() * tiles.channels;
                    transform_sums::<V>(tiles, (first, items.sum_pitch), plain, sums, runs);
                }
                blocks = 0;
            }
        }
        let filter = (split * items.groups + group) * tiles.columns;
        store::<T, V>(tiles, &share, filter, &*sums, lines, target);
        stretch.advance(&mut cursor);
    }
}

/// Transforms a panel's sums, which have this first vector and pitch, and adds them to its plain ones.
#[cube]
fn transform_sums<V: Size>(
    tiles: &Tiles,
    layout: (usize, usize),
    plain: usize,
    sums: &mut [Vector<f32, V>],
    #[comptime] runs: usize,
) {
    let (first, pitch) = layout;
    let transforms = comptime![tiles.transforms];
    let size = comptime![transforms.0.map(|transform| transform.taps)];
    let (vectors, plain_rows) = (V::value() * runs, tiles.taps() * tiles.channels);
    for k_vector in 0..tiles.k_vectors() {
        let points = Points { first: first + k_vector * vectors, pitch, vectors };
        transform_axes::<V>(sums, &points, transforms, Role::WeightGradient, 3usize);
        let first_taps = tiles.first_taps(k_vector / tiles.vectors);
        for index in 0..comptime![size.iter().product::<usize>()].runtime() {
            let (tap, has_tap) = tiles.weight_tap(&first_taps, &place_in(index, size));
            let from = points.first + point_of(index, size, transforms) * pitch;
            for lane in 0..V::value() {
                let (channel, has_channel) = tiles.channel::<V>(k_vector % tiles.vectors, lane);
                if has_tap & has_channel {
                    #[unroll]
                    for run in 0..runs {
                        let sum = sums[from + lane * runs + run];
                        sums[plain + run * plain_rows + tap * tiles.channels + channel] += sum;
                    }
                }
            }
        }
    }
}

/// Stores an item's plain sums in a target, where its group's columns start at `filter`.
#[cube]
fn store<T: Numeric, V: Size>(
    tiles: &Tiles,
    share: &Share,
    filter: usize,
    sums: &[Vector<f32, V>],
    lines: &Lines,
    target: &mut Destination<T>,
) {
    let biases = target.biases::<f32, V>(0, 0, 1, 1usize);
    for vector in 0..min(share.vectors, tiles.columns.div_ceil(V::value()) - share.first_vector) {
        let column = run_column::<V>(share.first_vector + vector, tiles.columns);
        for tap in 0..tiles.taps() {
            let (offset, residual) = target.offsets(filter + column, 0, &tiles.tap(tap));
            let first_sum = share.plain + (vector * tiles.taps() + tap) * tiles.channels;
            let line = Line {
                rows: tiles.channels,
                columns: tiles.columns - column,
                offset,
                residual,
                vector: first_sum,
                pitch: 1,
            };
            target.store_line::<f32, V>(lines, &line, sums, &biases, 1usize);
        }
    }
}
