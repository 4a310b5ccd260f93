//! Where a tile's accumulators go: to the epilogue, or to workspace if the tile is split along K.
//!
//! A second launch adds the splits in order. Each of its warps takes a *piece* of 16 rows by 32 or 16
//! columns, which it reads as the first launch's units held it, so every access is 16 bytes wide.

use cubecl::prelude::*;

use super::{
    left::spread,
    pipeline::{Form, Pipeline},
    scheduler::{Scheduler, TileSchedule},
};
use crate::{
    Result,
    gemm::{
        coordinates::{Gather, GatherLaunch, RowGrid},
        parts::{
            epilogue::{Epilogue, EpilogueLaunch, OutputColumns},
            fragments::{Corner, WARP, store_fragments},
            tile::{Extent, Tile},
        },
        problem::Problem,
    },
    internal::{Bindings, Dispatch, Schedule, dividing_width, launch},
};

const WARPS: usize = 4;

fn piece_of(tile: Extent) -> Extent {
    Extent::new(16, dividing_width(tile.columns, 32))
}

#[derive(CubeType, CubeLaunch)]
pub struct Partials {
    /// By split, piece, fragment and unit.
    sums: Box<[Vector<f32, Const<4>>]>,
    #[cube(comptime)]
    tile: Extent,
}

impl TileSchedule {
    pub fn partials_arg(&self, on: &Bindings) -> ComptimeOptionArgs<Partials> {
        let sums = self.partials.map(|partials| on.buffer(&partials, partials.index_bound()));
        sums.map(|sums| PartialsLaunch::new(sums, self.pipeline.tile)).into()
    }
}

#[cube]
impl Partials {
    /// This unit's place in the fragment at a tile's `row` and `column`.
    fn index(&self, split: usize, row: usize, column: usize) -> usize {
        let tile = comptime![self.tile];
        (split * tile.rows + row) * comptime![tile.columns / 4]
            + column * 4
            + UNIT_POS as usize % WARP
    }

    pub fn write(
        &mut self,
        split: usize,
        pairs: &Sequence<Vector<f32, Const<2>>>,
        corner: &Corner,
    ) {
        let across = comptime![corner.extent.columns / 8];
        #[unroll]
        for fragment in 0..comptime![pairs.len() / 2] {
            let mut sums = Vector::<f32, Const<4>>::empty();
            #[unroll]
            for sum in 0..4usize {
                sums.insert(
                    sum,
                    pairs[comptime![2 * fragment + sum / 2]].extract(comptime![sum % 2]),
                );
            }
            let row = corner.row + comptime![fragment / across * corner.row_step];
            let index = self.index(split, row, comptime![fragment % across * 8].runtime());
            self.sums[index] = sums;
        }
    }
}

/// Schedules the sum of the split tiles, if there are any. `width` is that of the epilogue's accesses.
pub fn add_splits(
    schedule: &mut Schedule,
    problem: Problem,
    tiles: TileSchedule,
    first_launch: &Dispatch,
    width: usize,
) -> Result<()> {
    let pipeline = tiles.pipeline;
    let cubes = tiles.split_tiles * pipeline.tile.area() / piece_of(pipeline.tile).area() / WARPS;
    let mut dispatch = Dispatch::new(schedule.device, cubes, WARPS * WARP, [], 0)?;
    dispatch.address = first_launch.address;
    // SAFETY: the first launch wrote every split of each piece, and the epilogue is that launch's.
    schedule.push(format!("add {} partial sums", tiles.splits), dispatch, move |on| unsafe {
        launch!(add_split_tiles, on;
            width,
            tiles.arg(),
            GatherLaunch::of(&problem),
            tiles.partials_arg(on),
            match pipeline.form.is_reduction() {
                true => EpilogueLaunch::of_weight(on, &problem, &problem.whole_weight(), pipeline.k()),
                false => EpilogueLaunch::of(on, &problem, RowGrid::of(&problem, [1; 3])),
            },
            pipeline,
            problem.output.dtype,
        );
    });
    Ok(())
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn add_split_tiles<T: Numeric, N: Size>(
    scheduler: &Scheduler,
    gather: &Gather,
    partials: &ComptimeOption<Partials>,
    epilogue: &mut Epilogue<T, N>,
    #[comptime] pipeline: Pipeline,
    #[define(T)] _type: ElemType,
) {
    let partials = partials.as_ref().unwrap();
    let extent = comptime![piece_of(pipeline.tile)];
    let (across, pieces) =
        comptime![(pipeline.tile.columns / extent.columns, pipeline.tile.area() / extent.area())];
    // A unit holds four accumulators of each.
    let fragments = comptime![extent.columns / 8];
    let warp = CUBE_POS * WARPS + UNIT_POS as usize / WARP;
    let (number, piece) = (warp / pieces, warp % pieces);
    let (row, column) = (piece / across * 16, piece % across * extent.columns);

    let mut sums = Array::<Vector<f32, Const<4>>>::new(fragments);
    #[unroll]
    for fragment in 0..fragments {
        sums[fragment] = Vector::zero();
    }
    for split in number * scheduler.splits..(number + 1) * scheduler.splits {
        #[unroll]
        for fragment in 0..fragments {
            sums[fragment] += partials.sums[partials.index(split, row, column + fragment * 8)];
        }
    }
    let mut pairs = Sequence::new();
    #[unroll]
    for pair in 0..comptime![2 * fragments] {
        let mut values = Vector::<f32, Const<2>>::empty();
        values.insert(0usize, sums[comptime![pair / 2]].extract(comptime![pair % 2 * 2]));
        values.insert(1usize, sums[comptime![pair / 2]].extract(comptime![pair % 2 * 2 + 1]));
        pairs.push(values);
    }
    let corner = Corner { unit: UNIT_POS as usize, row, column, extent, row_step: 16usize };
    let tile = scheduler.tile(scheduler.whole_tiles + number, gather);
    store_tile::<T, N>(&pairs, &corner, &tile, epilogue, pipeline.form, WARPS);
}

/// Hands a warp's part of a tile to the epilogue. `warps` may do so at once.
#[cube]
pub fn store_tile<T: Numeric, N: Size>(
    pairs: &Sequence<Vector<f32, Const<2>>>,
    corner: &Corner,
    tile: &Tile,
    epilogue: &mut Epilogue<T, N>,
    #[comptime] form: Form,
    #[comptime] warps: usize,
) {
    match comptime![form.store] {
        Some(store) => {
            if comptime![form.run() == 8] {
                store_fragments::<f32, Const<8>, T, N>(
                    pairs, corner, tile, epilogue, store, warps, false,
                );
            } else {
                store_fragments::<f32, Const<4>, T, N>(
                    pairs, corner, tile, epilogue, store, warps, false,
                );
            }
        }
        None => store_transposed::<T, N>(
            pairs,
            corner,
            tile,
            epilogue,
            comptime![form.left_in_registers()],
        ),
    }
}

/// Stores a reduction's accumulators, whose rows are the result's columns.
#[cube]
fn store_transposed<T: Numeric, N: Size>(
    pairs: &Sequence<Vector<f32, Const<2>>>,
    corner: &Corner,
    tile: &Tile,
    epilogue: &mut Epilogue<T, N>,
    #[comptime] is_spread: bool,
) {
    let (lane, extent) = (corner.unit % WARP, comptime![corner.extent]);
    let mut channels = Sequence::<OutputColumns<f32, N>>::new();
    #[unroll]
    for half in 0..comptime![extent.rows / 8] {
        let row = corner.row + comptime![half / 2 * corner.row_step + half % 2 * 8] + lane / 4;
        let row = if is_spread { spread(row) } else { row };
        channels.push(epilogue.columns::<f32, N>(tile.group, tile.first_column + row, false));
    }
    #[unroll]
    for column in 0..comptime![extent.columns / 4] {
        let output = corner.column + comptime![column / 2 * 8 + column % 2] + lane % 4 * 2;
        let line = epilogue.filter_row(tile, output);
        #[unroll]
        for half in 0..channels.len() {
            let fragment = comptime![half / 2 * extent.columns / 8 + column / 2];
            let sum = pairs[comptime![2 * fragment + half % 2]].extract(comptime![column % 2]);
            epilogue.store::<f32, N>(&line, &channels[half], Vector::new(sum));
        }
    }
}
