//! A gather's launches and loads. A step is one tap of a block of channels.

use cubecl::prelude::*;

use super::{
    kernel::{Producer, persistent},
    loaders::{ImageLoader, ImageLoaderLaunch, Matrices, MatrixLoader, load_of, mappable},
    pipeline::{Form, PANEL, Pipeline, stage_k},
    results::{Partials, add_splits},
    ring::Ring,
    scheduler::{Scheduler, TileSchedule},
};
use crate::{
    Result, Variant,
    gemm::{
        coordinates::{Gather, GatherLaunch, RowGrid, Rows, TapCounter},
        parts::{
            epilogue::{Epilogue, EpilogueLaunch, Store},
            fragments::EXCHANGED_RUN,
            tile::{Extent, Tile},
        },
        problem::Problem,
        tensor_maps::{Im2colMap, least_rank},
    },
    internal::{BATCH, CHANNEL, Layout, Schedule, launch, unavailable},
};

/// A weight as a matrix for each tap.
pub struct Weights {
    layout: Layout,
    /// Whether a matrix has a row for each channel, rather than for each column.
    transposed: bool,
    in_place: bool,
}

impl Weights {
    pub fn packed(layout: Layout) -> Self {
        Self { layout, transposed: false, in_place: false }
    }

    /// The problem's own weight, if TMA can read it where it lies.
    pub fn in_place(problem: &Problem, dtype: ElemType) -> Option<Self> {
        let mut layout = problem.weight.as_one_row().filter(|_| problem.groups == 1)?;
        let transposed = layout.strides[BATCH] == 1 && dtype.size() == 2;
        if transposed {
            layout.shape.swap(BATCH, CHANNEL);
            layout.strides.swap(BATCH, CHANNEL);
        }
        Matrices::new(layout).is_ok().then_some(Self { layout, transposed, in_place: true })
    }
}

pub fn schedule_gather(
    schedule: &mut Schedule,
    mut problem: Problem,
    weights: Weights,
    dtype: ElemType,
) -> Result<()> {
    let (device, k) = (schedule.device, stage_k(dtype));
    if problem.groups > 1 && !problem.channels().is_multiple_of(k) {
        // The next group's channels would meet zero weights, and could bring a NaN.
        return unavailable(Variant::Wgmma, "a group's channels are no multiple of 128 bytes");
    }
    problem.source = mappable(schedule, &problem, "source", problem.source)?;
    let (run, transposed) = (16 / dtype.size(), weights.transposed);
    let store = Store::of(&problem, run);
    let form = Form { dtype, store: Some(store), right_transposed: transposed };
    let (rows, tap_steps) = (RowGrid::of(&problem, [1; 3]), problem.channels().div_ceil(k));
    let (matrix, steps) = (
        Extent::new(rows.count(), problem.columns()),
        problem.phase_taps().saturating_mul(tap_steps),
    );
    let tiles = TileSchedule::new(schedule, &problem, form, matrix, steps)?;
    let pipeline @ Pipeline { tile, .. } = tiles.pipeline;

    let map = Im2colMap::source(&problem, least_rank(&problem), load_of(tile.rows, dtype))?;
    let matrices = Matrices::new(weights.layout)?;
    let weight_load = load_of(if transposed { k } else { tile.columns }, dtype);
    let width = match store {
        Store::RowRuns => store.width(device, &problem, run),
        Store::Columns => store.width(device, &problem, EXCHANGED_RUN),
        Store::Rows => 1,
    };
    let dispatch = tiles.dispatch(schedule, &problem, matrix.rows.max(problem.k()))?;
    let reading = if weights.in_place { ", reading the weight where it lies" } else { "" };
    let job = pipeline.tiling().job(&problem, None) + reading + &tiles.remark();
    schedule.tile = Some(pipeline.tiling().sides());
    // SAFETY: `Operands` found every tensor inside its buffer, the maps fill what lies outside them
    // with zeros, and the epilogue masks every row and column past the last.
    schedule.push(job, dispatch.clone(), move |on| unsafe {
        launch!(warpgroup_gather, on;
            width,
            tiles.arg(),
            GatherLaunch::of(&problem),
            OperandsLaunch::new(
                rows.arg(),
                ImageLoaderLaunch::of(on, &map, &problem.source),
                matrices.arg(on, weight_load),
                problem.columns(),
                tap_steps,
            ),
            tiles.partials_arg(on),
            EpilogueLaunch::of(on, &problem, rows),
            pipeline,
            [dtype, problem.output.dtype],
        );
    });
    add_splits(schedule, problem, tiles, &dispatch, width)
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn warpgroup_gather<E: Numeric, T: Numeric, N: Size>(
    scheduler: &Scheduler,
    gather: &Gather,
    operands: &Operands<E>,
    partials: &mut ComptimeOption<Partials>,
    epilogue: &mut Epilogue<T, N>,
    #[comptime] pipeline: Pipeline,
    #[define(E, T)] _types: [ElemType; 2],
) {
    persistent::<E, Operands<E>, T, N>(scheduler, gather, operands, partials, epilogue, pipeline);
}

#[derive(CubeType, CubeLaunch)]
struct Operands<E: Numeric> {
    rows: Rows,
    source: ImageLoader<E>,
    weights: MatrixLoader<E>,
    /// The columns of a group, and the steps of a tap.
    columns: usize,
    tap_steps: usize,
}

#[cube]
impl<E: Numeric> Producer<E> for Operands<E> {
    fn steps(this: &Self, tile: &Tile) -> usize {
        tile.phase.tap_count() * this.tap_steps
    }

    /// The first warp loads the source, and the second the weights.
    fn produce(
        this: &Self,
        gather: &Gather,
        tile: &Tile,
        steps: (usize, usize),
        warp: usize,
        ring: &mut Ring<E>,
    ) {
        let (first, end) = steps;
        let pipeline = comptime![ring.pipeline];
        let (k, left) = comptime![(pipeline.k(), pipeline.left_size())];
        let row = this.rows.row(tile.first_row);
        let mut taps = TapCounter::start();
        let mut block = first % this.tap_steps;
        if first > 0 {
            taps.move_to(&tile.phase.counts(first / this.tap_steps));
        }
        for _ in first..end {
            if warp == 0 {
                let first_source = gather.first_source(&tile.phase, &taps.counts());
                ring.acquire(comptime![pipeline.tile.rows].runtime());
                let channel = tile.group * gather.channels + block * k;
                this.source.load(&row, channel, &first_source, ring, 0);
            } else {
                let tap = gather.tap_index(&tile.phase, &taps.counts());
                let column = tile.group * this.columns + tile.first_column;
                ring.acquire(comptime![pipeline.tile.columns].runtime());
                if comptime![pipeline.form.right_transposed] {
                    #[unroll]
                    for panel in 0..comptime![pipeline.tile.columns / PANEL] {
                        let place = left + panel * PANEL * k;
                        this.weights.load(tap, block * k, column + panel * PANEL, ring, place);
                    }
                } else {
                    this.weights.load(tap, column, block * k, ring, left);
                }
            }
            ring.advance();
            block += 1;
            if block == this.tap_steps {
                block = 0;
                taps.advance(&tile.phase);
            }
        }
    }

    fn load_registers(_this: &Self, _tile: &Tile, _step: usize, _warp: usize, _ring: &Ring<E>) {}
}
