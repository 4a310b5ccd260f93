//! A gather (fprop or dgrad) in Winograd's domain.
//!
//! An item is a block of tiles by a share of the panels. A thread transforms the block's source into
//! its scratch, multiplies each point's matrix by that point's weights, and transforms each panel
//! of products back. The kernel is bound by those plain GEMMs.

use cubecl::prelude::*;

use super::{
    block::{Block, MOST_TILES},
    fallback::sum_outputs,
    gather_blocks::GatherBlocks,
    images::{Image, ImageLaunch},
    matrices::{Role, Transforms},
    outliers::{INFINITE, Peaks, largest_lane, magnitude},
    tiling::{MOST_INPUTS, Tiles},
    transform::{Points, point_of, transform_axes},
    weights::{WeightLayout, WeightPanels},
};
use crate::{
    Result,
    gemm::{
        families::processor::shared::{
            arrays::uninitialised,
            destination::{Destination, DestinationLaunch},
            gemm::{MatrixRows, PanelProduct, gemm},
            igemm::Sums,
            lines::{Lines, Steps},
            microkernel::{KLoop, Microkernel},
            packing::stage_for_gather,
        },
        problem::{Finish, Problem},
    },
    internal::{
        CHANNEL, Layout, Schedule, launch,
        stretch::{Stretch, Stretches, thread},
    },
};

pub fn schedule_gather(
    schedule: &mut Schedule,
    problem: &Problem,
    blocks: GatherBlocks,
    packed: Layout,
) -> Result<()> {
    let (tiling, microkernel) = (blocks.tiling, blocks.tiling.microkernel);
    let [source_scratch, result_scratch] = blocks.scratch();
    let (transformed, results) =
        (schedule.workspace(source_scratch)?, schedule.workspace(result_scratch)?);
    let is_channels_last = problem.source.strides[CHANNEL] == 1;
    let problem = if is_channels_last { *problem } else { stage_for_gather(schedule, problem)? };
    let tensors = problem.tensors().chain([&packed, &transformed, &results]);
    let (stretches, dispatch) = Stretches::among(
        blocks.threads,
        schedule,
        blocks.items(),
        blocks.work(),
        tensors,
        tiling.index_bound(),
    )?;
    schedule.tile = Some([
        microkernel.rows * tiling.transforms.outputs(),
        microkernel.columns(),
        microkernel.lanes,
    ]);
    let job = format!("multiply {} in blocks of {} tiles", tiling.transforms, blocks.tiles());
    // SAFETY: `Operands` found every tensor inside its buffer, the scratch has room for each thread
    // that gets an item, loads test their positions, and a block stores only what the output has.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(winograd_gather, on;
            microkernel.lanes,
            stretches.arg(),
            tiling.arg(&problem),
            ItemsLaunch::new(
                problem.groups,
                blocks.count,
                blocks.shares,
                blocks.pass,
                blocks.k_block,
                blocks.tiles(),
                blocks.tile_pitch(),
                blocks.point_pitch(),
                blocks.result_vectors(),
            ),
            WeightLayout::new(&problem, tiling).arg(),
            Steps::of_output(&problem, 1),
            ImageLaunch::of(on, &problem.source, problem.channels(), microkernel.lanes),
            on.buffer(&packed, packed.index_bound()),
            on.buffer(&transformed, transformed.index_bound()),
            on.buffer(&results, results.index_bound()),
            DestinationLaunch::of(on, &problem.output, &Finish { in_place: false, ..problem.finish }),
            (microkernel, problem.finish.in_place),
            [problem.source.dtype, problem.output.dtype],
        );
    });
    Ok(())
}

/// [`GatherBlocks`] on the device.
#[derive(CubeType, CubeLaunch)]
struct Items {
    groups: usize,
    blocks: usize,
    shares: usize,
    pass: usize,
    k_block: usize,
    most_tiles: usize,
    tile_pitch: usize,
    point_pitch: usize,
    result_vectors: usize,
}

/// `blueprint` is the microkernel, and whether the output is its own residual.
#[cube(launch_unchecked, address_type = "dynamic")]
fn winograd_gather<E: Numeric, T: Numeric, V: Size>(
    stretch: &Stretch,
    tiles: &Tiles,
    items: &Items,
    panels: &WeightPanels,
    lines: &Lines,
    source: &Image<E>,
    weights: &[Vector<f32, V>],
    transformed: &mut [Vector<f32, V>],
    results: &mut [Vector<f32, V>],
    output: &mut Destination<T>,
    #[comptime] blueprint: (Microkernel, bool),
    #[define(E, T)] _types: [ElemType; 2],
) {
    let (microkernel, in_place) = comptime![blueprint];
    let (transforms, runs) = comptime![(tiles.transforms, microkernel.runs)];
    let (points, outputs) = comptime![(transforms.points(), transforms.outputs())];
    let (width, columns) = comptime![(transforms.tile()[2], microkernel.columns())];
    let mut block = Block::new();
    let mut peaks = Peaks::<V>::new(MOST_INPUTS);
    let mut has_outlier = uninitialised::<u32>(MOST_TILES);
    let mut direct = Sums::<f32, V>::new(outputs, microkernel);
    // A thread's results are the sums of one panel, and then the products of each panel of a pass.
    let own_source = thread() * points * items.point_pitch;
    let own_sums = thread() * items.result_vectors;
    let own_products = own_sums + items.most_tiles * outputs * runs;
    let panel_products = items.most_tiles * points * runs;

    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let item = items.item(cursor.item, tiles, panels.in_a_group, microkernel.rows);
        let channel = item.group * tiles.columns;
        block.fill::<T>(tiles, item.first_tile, item.tiles, channel, lines, &*output);
        for tile in 0..item.tiles {
            let corner = tiles.corner(item.first_tile + tile);
            let first = own_source + tile * items.tile_pitch;
            let to = Points { first, pitch: items.point_pitch, vectors: tiles.k_vectors() };
            source.transform_source::<V>(tiles, &corner, item.group, &to, transformed, &mut peaks);
            has_outlier[tile] = u32::cast_from(peaks.spoil_an_output(tiles, &corner));
        }

        for first_panel in range_stepped(item.first_panel, item.end_panel, items.pass) {
            let pass = min(items.pass, item.end_panel - first_panel);
            let among_all = item.group * panels.in_a_group + first_panel;
            let pass_columns =
                (first_panel * columns, min((first_panel + pass) * columns, tiles.columns));
            for point in 0..points.runtime() {
                block.places.prefetch::<T>(lines, &output.tensor, pass_columns, point, points);
                for own in 0..pass {
                    let starts = (
                        own_source + point * items.point_pitch,
                        panels.first_transformed
                            + ((among_all + own) * points + point) * panels.point_pitch,
                        own_products + own * panel_products + point * runs,
                    );
                    // After the pass's last point comes the next pass's first.
                    let next = select(
                        own + 1 < pass,
                        (own + 1) * points + point,
                        select(point + 1 < points, point + 1, pass * points),
                    );
                    let next_panel =
                        panels.first_transformed + (among_all * points + next) * panels.point_pitch;
                    items.multiply::<V>(
                        tiles,
                        item.tiles,
                        starts,
                        next_panel,
                        &*transformed,
                        weights,
                        results,
                        microkernel,
                    );
                }
            }
            for own in 0..pass {
                let products = own_products + own * panel_products;
                for tile in 0..item.tiles {
                    let starts = (products + tile * points * runs, own_sums);
                    let is_finite =
                        transform_products::<V>(&block, tile, starts, results, transforms, runs);
                    if (has_outlier[tile] != 0) | !is_finite {
                        let corner = tiles.corner(item.first_tile + tile);
                        let at = (item.group, (among_all + own) * panels.plain_size);
                        sum_outputs::<E, V>(
                            tiles,
                            &corner,
                            at,
                            &source.tensor,
                            weights,
                            &mut direct,
                            runs,
                        );
                        for index in 0..comptime![outputs * runs].runtime() {
                            let (first_row, step) = block.line(tile, index / runs / width);
                            let row = first_row + index / runs % width * step;
                            results[own_sums + row * runs + index % runs] = direct.values[index];
                        }
                    }
                }
                let range = ((first_panel + own) * columns, tiles.columns);
                if in_place {
                    let residuals = &mut results[products..products + panel_products];
                    block.places.load::<T, f32, V>(lines, &output.tensor, range, residuals, runs);
                    for index in 0..block.places.rows * runs {
                        let residual = results[products + index];
                        results[own_sums + index] += residual;
                    }
                }
                let sums = &results[own_sums..own_products];
                block.places.store::<T, f32, V>(lines, output, range, channel, sums, runs);
            }
        }
        stretch.advance(&mut cursor);
    }
}

#[derive(CubeType)]
struct Item {
    group: usize,
    first_tile: usize,
    tiles: usize,
    first_panel: usize,
    end_panel: usize,
}

#[cube]
impl Items {
    /// Blocks are as even as whole tiles of the microkernel, of so many `rows`, can make them.
    fn item(&self, index: usize, tiles: &Tiles, panels: usize, #[comptime] rows: usize) -> Item {
        let (share, rest) = (index % self.shares, index / self.shares);
        let (block, tile_rows) = (rest / self.groups, tiles.count.div_ceil(rows));
        let first_tile = block * tile_rows / self.blocks * rows;
        Item {
            group: rest % self.groups,
            first_tile,
            tiles: min((block + 1) * tile_rows / self.blocks * rows, tiles.count) - first_tile,
            first_panel: share * panels / self.shares,
            end_panel: (share + 1) * panels / self.shares,
        }
    }

    /// One point's GEMM for one panel. `starts` are its first vectors in the three buffers.
    #[allow(clippy::too_many_arguments, reason = "a struct in a kernel cannot borrow a buffer")]
    fn multiply<V: Size>(
        &self,
        tiles: &Tiles,
        rows: usize,
        starts: (usize, usize, usize),
        next_panel: usize,
        transformed: &[Vector<f32, V>],
        weights: &[Vector<f32, V>],
        results: &mut [Vector<f32, V>],
        #[comptime] microkernel: Microkernel,
    ) {
        let (left, panel, result) = starts;
        let (runs, lanes, unroll) =
            comptime![(microkernel.runs, microkernel.lanes, microkernel.unroll())];
        let pitch = comptime![tiles.transforms.points() * runs].runtime();
        for vector in range_stepped(0, tiles.k_vectors(), self.k_block) {
            let product = PanelProduct {
                rows,
                left: MatrixRows { first: (left + vector) * lanes, pitch: self.tile_pitch * lanes },
                panel: panel + vector * lanes * runs,
                result: MatrixRows { first: result, pitch },
                overwrites: vector == 0,
                next_panel: select(
                    vector + self.k_block < tiles.k_vectors(),
                    panel + (vector + self.k_block) * lanes * runs,
                    next_panel,
                ),
                prefetches: true,
            };
            let iterations = min(self.k_block, tiles.k_vectors() - vector) * lanes / unroll;
            let k = KLoop { iterations, unroll, left_stride: 1, panel_stride: runs.runtime() };
            gemm::<V>(
                &product,
                transformed.with_vector_size::<Const<1>>(),
                weights,
                results,
                &k,
                microkernel,
            );
        }
    }
}

/// Turns a tile's products into its rows of the block's sums, and says whether all are finite.
/// `starts` are the first vectors of both.
#[cube]
fn transform_products<V: Size>(
    block: &Block,
    tile: usize,
    starts: (usize, usize),
    results: &mut [Vector<f32, V>],
    #[comptime] transforms: Transforms,
    #[comptime] runs: usize,
) -> bool {
    let (products, sums) = starts;
    let points = Points { first: products, pitch: runs.runtime(), vectors: runs.runtime() };
    transform_axes::<V>(results, &points, transforms, Role::Output, 3usize);
    let (size, outputs) = comptime![(transforms.tile(), transforms.outputs())];
    let width = comptime![size[2]];
    let mut largest = Vector::<u32, V>::zero();
    for line in 0..comptime![outputs / width].runtime() {
        let from = products + point_of(line * width, size, transforms) * runs;
        let (first_row, step) = block.line(tile, line);
        #[unroll]
        for index in 0..comptime![width * runs] {
            let values = results[from + index];
            largest = max(largest, magnitude::<V>(values));
            results[sums + (first_row + index / runs * step) * runs + index % runs] = values;
        }
    }
    largest_lane::<V>(largest) < INFINITE
}
