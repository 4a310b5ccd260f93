//! The kernels that use no shared memory and no barrier.
//!
//! The units of a cube stand in a line, so all of them read one operand at the same place, and each
//! gathers its own part of the left matrix. They are bound by loads: rows + columns of them for
//! rows × columns multiply-adds.
//!
//! Mesa 26 runs a loop's body once more with every unit off, and still loads what is the same for
//! all of them. Such loads are clamped into their buffers.

use cubecl::prelude::*;

use crate::{
    gemm::{
        coordinates::{Patch, Tap, TapCounter},
        parts::{
            accumulators::{Accumulators, lanes},
            epilogue::Epilogue,
            operands::{GatherOperands, ReductionOperands, read_run, run_columns},
            tile::{Extent, Tile, Tiles},
        },
    },
    internal::CHANNEL,
};

/// The steps of a tap that a long sum adds up apart.
pub const BLOCK_STEPS: usize = 64;

/// Each unit sums a few rows by all the tile's columns.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn register_gather<E: Numeric, A: Numeric, T: Numeric, Load: Size, R: Size, Store: Size>(
    tiles: &Tiles,
    operands: &GatherOperands<E, Load, A, R>,
    epilogue: &mut Epilogue<T, Store>,
    #[comptime] units: Extent,
    #[comptime] extent: Extent,
    #[comptime] in_blocks: bool,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let gather = &operands.gather;
    let tile = tiles.claim(gather, comptime![units.times(extent)]);

    let mut patches = Sequence::<Patch>::new();
    #[unroll]
    for row in 0..extent.rows {
        patches.push(operands.patch(&tile, row * units.rows + UNIT_POS as usize));
    }

    let steps = gather.channels / Load::value();
    let mut accumulators = Accumulators::<A, R>::zeros(extent);
    let mut counter = TapCounter::start();
    for _ in 0..tile.phase.tap_count() {
        let tap = gather.tap(&operands.source.offsets, &tile.phase, &counter.counts());
        if in_blocks {
            for first in range_stepped(0, steps, BLOCK_STEPS) {
                let mut block = Accumulators::<A, R>::zeros(extent);
                let end = min(first + BLOCK_STEPS, steps);
                add_steps::<E, A, Load, R>(&mut block, operands, &tile, &patches, &tap, first, end);
                accumulators.add_all(&block);
            }
        } else {
            add_steps::<E, A, Load, R>(
                &mut accumulators,
                operands,
                &tile,
                &patches,
                &tap,
                0,
                steps,
            );
        }
        counter.advance(&tile.phase);
    }
    accumulators.store::<T, Store>(&tile, epilogue, (UNIT_POS as usize, 0), units, 1usize);
}

/// Adds a range of one tap's steps, each of which is one load of channels for each patch.
#[cube]
fn add_steps<E: Numeric, A: Numeric, Load: Size, R: Size>(
    accumulators: &mut Accumulators<A, R>,
    operands: &GatherOperands<E, Load, A, R>,
    tile: &Tile,
    patches: &Sequence<Patch>,
    tap: &Tap,
    first_step: usize,
    end_step: usize,
) {
    let (gather, source, weights) = (&operands.gather, &operands.source, &operands.weights);
    let (runs, first_channel) = (comptime![accumulators.runs], first_step * Load::value());
    let last_step = weights.runs.len() - (Load::value() - 1) * weights.column_runs - runs;
    let mut source_offset = tap.source_offset + first_channel * source.stride(CHANNEL);
    let mut weight_row = weights.row(tile.group, tap.index * weights.channels + first_channel)
        + tile.first_column / R::value();
    for _ in first_step..end_step {
        let mut left = Sequence::<Vector<A, Load>>::new();
        #[unroll]
        for row in 0..patches.len() {
            let offset = patches.index(row).offset + source_offset;
            let inside = gather.inside(&patches[row], tap);
            left.push(source.read_or::<A, Load>(offset, 0, inside, A::zero()));
        }
        let first = min(weight_row, last_step);
        #[unroll]
        for channel in 0..Load::value() {
            let column = lanes::<A, Load>(&left, channel);
            #[unroll]
            for run in 0..runs {
                let right = weights.runs[first + channel * weights.column_runs + run];
                accumulators.add_products(&column, run, right);
            }
        }
        weight_row += Load::value() * weights.column_runs;
        source_offset += Load::value() * source.stride(CHANNEL);
    }
}

/// Each unit sums all the tile's output channels by a run of taps and channels.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn register_reduction<
    E: Numeric,
    A: Numeric,
    T: Numeric,
    Load: Size,
    OutputLoad: Size,
    R: Size,
    Store: Size,
>(
    tiles: &Tiles,
    operands: &ReductionOperands<E, Load, OutputLoad>,
    epilogue: &mut Epilogue<T, Store>,
    #[comptime] units: Extent,
    #[comptime] extent: Extent,
    #[comptime] span: usize,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let (gather, source) = (&operands.gather, &operands.source);
    let width = OutputLoad::value();
    let tile = tiles.claim(gather, comptime![units.times(extent)]);
    let first_column = tile.first_column + UNIT_POS as usize * R::value();
    if first_column >= gather.k.count {
        terminate!();
    }
    let columns = run_columns::<E, Load, R>(gather, source, &tile.phase, first_column, span);

    let mut accumulators = Accumulators::<A, R>::zeros(extent);
    let (first, end) = operands.split(&tile);
    for index in first..end {
        let row = operands.rows.row(index);
        let mut left = Sequence::<A>::new();
        #[unroll]
        for access in 0..comptime![extent.rows / width] {
            let channel = min(tile.first_row + access * width, operands.outputs - width);
            let offset = operands.output_offset(tile.group, &row, channel);
            let values = operands.output.read::<A, OutputLoad>(offset, 0);
            #[unroll]
            for lane in 0..width {
                left.push(values.extract(lane));
            }
        }
        let patch = gather.patch(&source.offsets, tile.group, &tile.phase, &row);
        let right = read_run::<E, Load, A, R>(gather, source, &patch, true, &columns);
        accumulators.add_products(&left, 0usize, right);
    }
    accumulators.store::<T, Store>(&tile, epilogue, (0, UNIT_POS as usize), units, 1usize);
}
