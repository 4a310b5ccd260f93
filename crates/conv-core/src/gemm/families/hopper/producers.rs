//! The TMA loads that fill one stage, for a gather and for a reduction.

use cubecl::prelude::{barrier::Barrier, *};
use cubecl_std::FastDivmod;

use super::pipeline::PANEL;
use crate::{
    gemm::{
        coordinates::{Gather, GatherLaunch, Row, Rows},
        parts::{
            operands::split_range,
            tile::{Extent, Tile},
            tiling::Reduction,
            weights::WeightMatrix,
        },
        tensor_maps::Im2colMap,
    },
    internal::{Bindings, Layout, unravel},
};

#[cube]
pub trait Producer<E: Numeric>: CubeType {
    fn steps(this: &Self, tile: &Tile) -> usize;

    /// Starts to fill `panels` for a step, and has `filled` count the bytes as they land.
    fn load(
        this: &Self,
        tile: &Tile,
        step: usize,
        filled: &Barrier,
        panels: &mut [Vector<E, Const<1>>],
        #[comptime] extent: Extent,
    );
}

/// An image behind an im2col map.
#[derive(CubeType, CubeLaunch)]
pub struct ImageLoader<E: Numeric> {
    map: TensorMap<E, Im2col>,
    /// For each of three axes: where the map's box starts, and the step from one row to the next.
    lower: Sequence<i32>,
    steps: Sequence<usize>,
    #[cube(comptime)]
    rank: usize,
}

impl<E: Numeric> ImageLoaderLaunch<E> {
    pub fn of(on: &Bindings, map: &Im2colMap, image: &Layout) -> Self {
        let ([lower, _], steps) = (map.corners(), map.steps());
        let lifted = |axis: usize| (axis + lower.len()).checked_sub(3);
        let corner = (0..3).map(|axis| lifted(axis).map_or(0, |axis| lower[axis]));
        let steps = (0..3).map(|axis| lifted(axis).map_or(1, |axis| steps[axis]));
        let first = on.handle(image).offset_start((image.start * image.dtype.size()) as u64);
        Self::new(map.arg(first), corner.collect(), steps.collect(), lower.len())
    }
}

#[cube]
impl<E: Numeric> ImageLoader<E> {
    /// Loads the rows from `row` on. `first_source` is what the first row of all would read.
    fn load(
        &self,
        row: &Row,
        channel: usize,
        first_source: &Sequence<usize>,
        filled: &Barrier,
        into: &mut [Vector<E, Const<1>>],
    ) {
        let mut at = Sequence::<i32>::new();
        let mut by = Sequence::<u16>::new();
        #[unroll]
        for axis in 0..3usize {
            at.push(self.lower[axis] + (row.position[axis] * self.steps[axis]) as i32);
            by.push((first_source[axis] as i32 - self.lower[axis]) as u16);
        }
        let (map, batch, channel) = (&self.map, row.batch as i32, channel as i32);
        if comptime![self.rank == 1] {
            filled.tma_load_im2col_3d(map, into, batch, at[2], channel, by[2]);
        } else if comptime![self.rank == 2] {
            filled.tma_load_im2col_4d(map, into, batch, at[1], at[2], channel, by[1], by[2]);
        } else {
            filled.tma_load_im2col_5d(
                map, into, batch, at[0], at[1], at[2], channel, by[0], by[1], by[2],
            );
        }
    }
}

/// Packed weights behind a tiled map, with each tap's channels padded to whole panels.
#[derive(CubeType, CubeLaunch)]
pub struct PanelWeights<E: Numeric> {
    map: TensorMap<E, Tiled>,
    group_rows: usize,
    tap_panels: usize,
}

impl<E: Numeric> PanelWeightsLaunch<E> {
    pub fn of(on: &Bindings, matrix: &WeightMatrix, packed: &Layout) -> Self {
        let WeightMatrix { groups, rows, columns, channels, dtype, .. } = *matrix;
        let (strides, shape) = ([columns, 1].into(), [groups * rows, columns].into());
        // SAFETY: packing allocated this matrix.
        let tensor = unsafe { TensorArg::from_raw_parts(on.handle(packed), strides, shape) };
        let map = TensorMapArg::new(TiledArgs { tile_size: [PANEL; 2].into() }, tensor, dtype);
        Self::new(map.with_swizzle(TensorMapSwizzle::B128), rows, channels / PANEL)
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct TmaGather<E: Numeric> {
    pub gather: Gather,
    rows: Rows,
    source: ImageLoader<E>,
    weights: PanelWeights<E>,
}

#[cube]
impl<E: Numeric> Producer<E> for TmaGather<E> {
    fn steps(this: &Self, tile: &Tile) -> usize {
        tile.phase.tap_count() * this.weights.tap_panels
    }

    fn load(
        this: &Self,
        tile: &Tile,
        step: usize,
        filled: &Barrier,
        panels: &mut [Vector<E, Const<1>>],
        #[comptime] extent: Extent,
    ) {
        // One unit divides here, while the warpgroups multiply the stages before.
        let (tap, panel) = (step / this.weights.tap_panels, step % this.weights.tap_panels);
        let counts = tile.phase.counts(tap);
        let left = comptime![extent.rows * PANEL];
        let channel = tile.group * this.gather.channels + panel * PANEL;
        let first_source = this.gather.first_source(&tile.phase, &counts);
        this.source.load(
            &this.rows.row(tile.first_row),
            channel,
            &first_source,
            filled,
            &mut panels[0..left],
        );

        let tap_row = this.gather.tap_index(&tile.phase, &counts) * this.weights.tap_panels + panel;
        let row = tile.group * this.weights.group_rows + tap_row * PANEL;
        #[unroll]
        for panel in 0..comptime![extent.columns / PANEL] {
            let into = &mut panels[comptime![left + panel * PANEL * PANEL]
                ..comptime![left + (panel + 1) * PANEL * PANEL]];
            filled.tma_load_2d(
                &this.weights.map,
                into,
                row as i32,
                (tile.first_column + panel * PANEL) as i32,
            );
        }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct TmaReduction<E: Numeric> {
    pub gather: Gather,
    rows: Rows,
    source: ImageLoader<E>,
    output: ImageLoader<E>,
    /// The output channels of one group.
    outputs: usize,
    split_rows: usize,
    /// The panels of all taps, and the kernel's height, its width and the panels of one tap.
    panels: usize,
    panel_digits: Sequence<FastDivmod<usize>>,
}

impl<E: Numeric> TmaReductionLaunch<E> {
    pub fn of(on: &Bindings, reduction: &Reduction, [source, output]: &[Im2colMap; 2]) -> Self {
        let problem = &reduction.problem;
        let ([_, height, width], tap_panels) =
            (problem.kernel(), problem.channels().div_ceil(PANEL));
        Self::new(
            GatherLaunch::of(problem),
            reduction.rows.arg(),
            ImageLoaderLaunch::of(on, source, &problem.source),
            ImageLoaderLaunch::of(on, output, &problem.output),
            problem.outputs(),
            reduction.split_rows,
            problem.phase_taps() * tap_panels,
            [height, width, tap_panels].into(),
        )
    }
}

#[cube]
impl<E: Numeric> Producer<E> for TmaReduction<E> {
    fn steps(this: &Self, tile: &Tile) -> usize {
        let (first, end) = split_range(tile, this.split_rows, this.rows.count);
        (end - first).div_ceil(PANEL)
    }

    /// Channels past a group's last land in rows and columns that are never stored.
    fn load(
        this: &Self,
        tile: &Tile,
        step: usize,
        filled: &Barrier,
        panels: &mut [Vector<E, Const<1>>],
        #[comptime] extent: Extent,
    ) {
        let row = this.rows.row(tile.split * this.split_rows + step * PANEL);
        let left = comptime![extent.rows / PANEL];
        #[unroll]
        for panel in 0..comptime![left + extent.columns / PANEL] {
            let into = &mut panels
                [comptime![panel * PANEL * PANEL]..comptime![(panel + 1) * PANEL * PANEL]];
            if comptime![panel < left] {
                let channel = tile.group * this.outputs + tile.first_row + panel * PANEL;
                this.output.load(&row, channel, &tile.phase.counts(0), filled, into);
            } else {
                let index =
                    min(tile.first_column / PANEL + comptime![panel - left], this.panels - 1);
                let digits = unravel(index, &this.panel_digits);
                let channel = tile.group * this.gather.channels + digits[3] * PANEL;
                this.source.load(
                    &row,
                    channel,
                    &this.gather.first_source(&tile.phase, &digits),
                    filled,
                    into,
                );
            }
        }
    }
}
