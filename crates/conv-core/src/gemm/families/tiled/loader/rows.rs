//! A reduction's loader: each step loads a few rows of the output and of the left matrix.
//!
//! A unit keeps its columns for the whole tile, and finds its rows anew in every step.

use cubecl::prelude::*;

use super::{Blocks, Loader, copy_run};
use crate::gemm::{
    coordinates::PatchColumn,
    families::tiled::{
        blueprint::{Block, Blueprint},
        prefetch::{Prefetch, Share, copies_directly},
    },
    parts::{
        operands::{ReductionOperands, read_run, run_columns},
        tile::Tile,
    },
};

fn share_of(blueprint: Blueprint, block: Block, along_channels: bool) -> Share {
    match blueprint.k_major {
        true => Share::transposing(block, blueprint.units(), along_channels, blueprint.run),
        false => Share::keeping_rows(block, blueprint.units(), along_channels),
    }
}

#[derive(CubeType)]
pub struct RowLoader<S: Numeric, R: Size> {
    outputs: Prefetch<S, R>,
    patches: Prefetch<S, R>,
    /// The columns of each of the unit's turns over the patches.
    columns: Sequence<Sequence<PatchColumn>>,
    #[cube(comptime)]
    tile_k: usize,
}

#[cube]
impl<S: Numeric, R: Size> RowLoader<S, R> {
    /// `span` neighbouring columns share a tap. `along_channels` says how the output lies in memory.
    pub fn new<E: Numeric, Load: Size, OutputLoad: Size>(
        operands: &ReductionOperands<E, Load, OutputLoad>,
        tile: &Tile,
        #[comptime] blueprint: Blueprint,
        #[comptime] span: usize,
        #[comptime] along_channels: bool,
    ) -> Self {
        let share = comptime![share_of(blueprint, blueprint.left(), along_channels)];
        let outputs = Prefetch::<S, R>::new(share, copies_directly::<E, OutputLoad, S>(blueprint));
        let share =
            comptime![share_of(blueprint, blueprint.right(), blueprint.load_along_channels)];
        let patches = Prefetch::<S, R>::new(share, copies_directly::<E, Load, S>(blueprint));
        let (gather, source) = (&operands.gather, &operands.source);
        let mut columns = Sequence::new();
        #[unroll]
        for turn in 0..patches.turns() {
            let (_, run) = patches.place(turn);
            let first = tile.first_column + run * R::value();
            columns.push(run_columns::<E, Load, R>(gather, source, &tile.phase, first, span));
        }
        RowLoader::<S, R> { outputs, patches, columns, tile_k: blueprint.tile_k }
    }
}

#[cube]
impl<E: Numeric, Load: Size, OutputLoad: Size, S: Numeric, R: Size>
    Loader<ReductionOperands<E, Load, OutputLoad>, S, R> for RowLoader<S, R>
{
    fn steps(this: &Self, operands: &ReductionOperands<E, Load, OutputLoad>, tile: &Tile) -> usize {
        let (first, end) = operands.split(tile);
        (end - first).div_ceil(comptime![this.tile_k])
    }

    fn fetch(
        this: &mut Self,
        operands: &ReductionOperands<E, Load, OutputLoad>,
        tile: &Tile,
        blocks: &mut Blocks<S, R>,
        step: usize,
    ) {
        let (gather, source) = (&operands.gather, &operands.source);
        let (first, end) = operands.split(tile);
        let first = first + step * this.tile_k;
        if this.outputs.takes_part() {
            #[unroll]
            for turn in 0..this.outputs.turns() {
                let (row, run) = this.outputs.place(turn);
                let channel = tile.first_row + run * R::value();
                let offset =
                    operands.output_offset(tile.group, &operands.rows.row(first + row), channel);
                let exists = (first + row < end) & (channel < operands.outputs);
                let count = select(exists, operands.outputs - channel, 0);
                this.outputs.load::<E, OutputLoad>(
                    &mut blocks.left,
                    (step, turn),
                    &operands.output,
                    offset,
                    count,
                );
            }
        }
        if this.patches.takes_part() {
            #[unroll]
            for turn in 0..this.patches.turns() {
                let (row, _) = this.patches.place(turn);
                let place = operands.rows.row(first + row);
                let patch = gather.patch(&source.offsets, tile.group, &tile.phase, &place);
                let (exists, columns) = (first + row < end, &this.columns[turn]);
                if comptime![this.patches.direct] {
                    let index = this.patches.destination(&blocks.right, step, turn);
                    copy_run::<E, Load, S, R>(
                        gather,
                        source,
                        &patch,
                        exists,
                        &columns[0],
                        &mut blocks.right,
                        index,
                    );
                } else {
                    this.patches.runs[turn] =
                        read_run::<E, Load, S, R>(gather, source, &patch, exists, columns);
                }
            }
        }
    }

    fn stage(
        this: &mut Self,
        _operands: &ReductionOperands<E, Load, OutputLoad>,
        _tile: &Tile,
        blocks: &mut Blocks<S, R>,
        step: usize,
    ) {
        this.outputs.stage(&mut blocks.left, step);
        this.patches.stage(&mut blocks.right, step);
    }
}
