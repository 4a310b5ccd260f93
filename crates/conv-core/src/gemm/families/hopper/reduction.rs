//! A reduction's launches and loads. A step is a block of positions.
//!
//! The left operand is the source, in *boxes* of a step's positions by as many channels of one tap.
//! The right one is the output, which a channels-first image already has along K.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{
    kernel::{Producer, persistent},
    left::{box_of, load_panel},
    lines::{LINE_PITCH, Lines, LinesLaunch, SharedLines},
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
            epilogue::{Epilogue, EpilogueLaunch},
            staging,
            tile::{Extent, Tile},
        },
        problem::Problem,
        tensor_maps::{Im2colMap, least_rank},
    },
    internal::{Layout, Schedule, launch, unavailable, unravel},
};

/// The output as a matrix for each image, with a row for each channel, and the length of those rows.
fn by_channel(output: Layout) -> Result<(Matrices, usize)> {
    let ([batch, channels, .., length], steps) = (output.shape, output.strides);
    let layout = output.with_axes(&[channels, length, batch], &[steps[1], steps[4], steps[0]]);
    Ok((Matrices::new(layout)?, length))
}

pub fn schedule_reduction(
    schedule: &mut Schedule,
    mut problem: Problem,
    dtype: ElemType,
) -> Result<()> {
    let (k, is_tf32, rank) = (stage_k(dtype), dtype.size() == 4, least_rank(&problem));
    if problem.groups > 1
        && !((problem.channels() | problem.outputs()) * dtype.size()).is_multiple_of(16)
    {
        return unavailable(Variant::Wgmma, "a group's channels start at no multiple of 16 bytes");
    }
    problem.source = mappable(schedule, &problem, "source", problem.source)?;

    // An image's last step may be ragged only where the units can mask the source, in their registers.
    let fills_steps = |&(_, length): &(Matrices, usize)| {
        if is_tf32 { length.div_ceil(k) * k * 3 <= length * 4 } else { length.is_multiple_of(k) }
    };
    let in_place = problem.output.as_one_row().and_then(|row| by_channel(row).ok());
    let matrices = match in_place.filter(fills_steps) {
        None if is_tf32 => {
            Some(by_channel(staging::channel_rows(schedule, "output", problem.output)?)?)
        }
        in_place => in_place,
    };
    let mut image = None;
    if matrices.is_none() {
        problem.output = mappable(schedule, &problem, "output", problem.output)?;
        image = Some(Im2colMap::whole(&problem.output, rank, load_of(k, dtype))?);
    }
    let rows = RowGrid::of(&problem, [1; 3]);
    let length = matrices.as_ref().map_or(rows.count(), |&(_, length)| length);
    let steps = rows.count() / length * length.div_ceil(k);

    let form = Form { dtype, store: None, right_transposed: image.is_some() };
    let tap_boxes = problem.channels().div_ceil(k);
    let boxes = problem.phase_taps().saturating_mul(tap_boxes);
    let matrix = Extent::new(problem.outputs(), boxes.saturating_mul(k));
    let tiles = TileSchedule::new(schedule, &problem, form, matrix, steps)?;
    let pipeline = tiles.pipeline;
    let lines = SharedLines::of(&problem, pipeline);
    let (loaded, box_rows) = lines.map_or((problem, k), |lines| (lines.problem, k + lines.span));
    let source = Im2colMap::source(&loaded, rank, load_of(box_rows, dtype))?;
    let dispatch = tiles.dispatch(schedule, &problem, matrix.columns.max(rows.count()))?;
    let job = pipeline.tiling().reduction_job(&problem)
        + lines.map_or("", |_| ", taps share their loads")
        + &tiles.remark();
    schedule.tile = Some(pipeline.tiling().sides());
    // SAFETY: `Operands` found every tensor inside its buffer, the maps fill what lies outside them
    // with zeros, and the epilogue masks every output, tap and channel past the last.
    schedule.push(job, dispatch.clone(), move |on| unsafe {
        let load = load_of(pipeline.tile.columns, dtype);
        launch!(warpgroup_reduction, on;
            tiles.arg(),
            GatherLaunch::of(&problem),
            OperandsLaunch::new(
                rows.arg(),
                ImageLoaderLaunch::of(on, &source, &problem.source),
                image.as_ref().map(|map| ImageLoaderLaunch::of(on, map, &problem.output)).into(),
                matrices.as_ref().map(|(matrices, _)| matrices.arg(on, load)).into(),
                problem.outputs(),
                steps,
                length,
                length.div_ceil(k),
                boxes,
                [loaded.kernel()[1], loaded.kernel()[2], tap_boxes].into(),
                box_rows,
                lines.map(|_| LinesLaunch::of(&problem)).into(),
                k,
            ),
            tiles.partials_arg(on),
            EpilogueLaunch::of_weight(on, &problem, &problem.whole_weight(), k),
            pipeline,
            [dtype, problem.weight.dtype],
        );
    });
    add_splits(schedule, problem, tiles, &dispatch, 1)
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn warpgroup_reduction<E: Numeric, T: Numeric>(
    scheduler: &Scheduler,
    gather: &Gather,
    operands: &Operands<E>,
    partials: &mut ComptimeOption<Partials>,
    epilogue: &mut Epilogue<T, Const<1>>,
    #[comptime] pipeline: Pipeline,
    #[define(E, T)] _types: [ElemType; 2],
) {
    persistent::<E, Operands<E>, T, Const<1>>(
        scheduler, gather, operands, partials, epilogue, pipeline,
    );
}

#[derive(CubeType, CubeLaunch)]
struct Operands<E: Numeric> {
    rows: Rows,
    source: ImageLoader<E>,
    /// The output, in one of two forms.
    by_position: ComptimeOption<ImageLoader<E>>,
    by_channel: ComptimeOption<MatrixLoader<E>>,
    /// The output channels of one group.
    outputs: usize,
    steps: usize,
    /// The positions and the steps of an image. A batch that is loaded as a whole counts as one image.
    image_rows: usize,
    by_image_steps: FastDivmod<usize>,
    /// The boxes of all taps.
    boxes: usize,
    /// Of the boxes that are loaded: the kernel's height, its width and the boxes of one tap.
    box_digits: Sequence<FastDivmod<usize>>,
    box_rows: usize,
    lines: ComptimeOption<Lines>,
    #[cube(comptime)]
    k: usize,
}

#[cube]
impl<E: Numeric> Producer<E> for Operands<E> {
    fn steps(this: &Self, _tile: &Tile) -> usize {
        this.steps
    }

    /// The warps take the boxes in turn. What lies past the last box or a group's last channel
    /// lands in rows and columns that are never stored.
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
        let (k, left, warps) = comptime![(this.k, pipeline.left_size(), pipeline.form.producers())];
        let mut first_box = tile.first_column / k;
        let mut end_box = min(first_box + comptime![pipeline.tile.rows / k], this.boxes);
        #[comptime]
        if let ComptimeOption::Some(lines) = &this.lines {
            first_box = lines.line(first_box) * lines.tap_boxes;
            end_box = (lines.line(end_box - 1) + 1) * lines.tap_boxes;
        }
        let (boxes, pitch) =
            (end_box - first_box, comptime![if this.lines.is_some() { LINE_PITCH } else { k }]);
        let output = tile.group * this.outputs + tile.first_row;
        // The last warp has the fewest boxes.
        let loads_output = warp == warps - 1;
        let own_rows = (boxes + warps - 1 - warp) / warps * this.box_rows
            + select(loads_output, comptime![pipeline.tile.columns], 0usize);
        for step in first..end {
            let (image, block) = this.by_image_steps.div_mod(step);
            let row = this.rows.row(image * this.image_rows + block * k);
            ring.acquire(own_rows);
            for index in range_stepped(warp, boxes, warps) {
                let digits = unravel(first_box + index, &this.box_digits);
                let channel = tile.group * gather.channels + digits[3] * k;
                let first_source = gather.first_source(&tile.phase, &digits);
                this.source.load(&row, channel, &first_source, ring, index * pitch * k);
            }
            if loads_output {
                #[comptime]
                if let ComptimeOption::Some(matrices) = &this.by_channel {
                    matrices.load(image, output, block * k, ring, left);
                }
                #[comptime]
                if let ComptimeOption::Some(positions) = &this.by_position {
                    let corner = TapCounter::start().counts();
                    #[unroll]
                    for index in 0..comptime![pipeline.tile.columns / k] {
                        positions.load(
                            &row,
                            output + index * k,
                            &corner,
                            ring,
                            left + index * k * k,
                        );
                    }
                }
            }
            ring.advance();
        }
    }

    fn load_registers(this: &Self, tile: &Tile, step: usize, warp: usize, ring: &Ring<E>) {
        let pipeline = comptime![ring.pipeline];
        if comptime![pipeline.form.left_in_registers()] {
            let (_, block) = this.by_image_steps.div_mod(step);
            #[unroll]
            for panel in 0..comptime![pipeline.tile.rows / 2 / PANEL] {
                let index = box_of(warp, panel, comptime![pipeline.tile.rows]);
                let mut row = index * this.k;
                #[comptime]
                if let ComptimeOption::Some(lines) = &this.lines {
                    let first = tile.first_column / this.k;
                    row = lines.row(first, min(first + index, this.boxes - 1));
                }
                let terms = this.image_rows - block * this.k;
                // Lines are shared only where steps fill them.
                load_panel::<E>(ring, warp, row, terms, comptime![this.lines.is_none()], panel);
            }
        }
    }
}
