//! A strip of outputs in each unit, from weights packed with the groups as their columns.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::strip::{StripShape, along_strip, crosses_source, load_segment};
use crate::{
    gemm::{
        coordinates::{Gather, Patch, Phase, Row},
        parts::{accumulators::multiply_add, epilogue::Epilogue, operands::GatherOperands},
    },
    internal::Cells,
};

/// A cell's channel counts runs of groups first, then the output channels of a group.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn depthwise_gather<E: Numeric, A: Numeric, T: Numeric, Load: Size, R: Size, Store: Size>(
    cells: &Cells,
    by_group_runs: FastDivmod<usize>,
    operands: &GatherOperands<E, Load, A, R>,
    epilogue: &mut Epilogue<T, Store>,
    #[comptime] strip: StripShape,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let (gather, source, weights) = (&operands.gather, &operands.source, &operands.weights);
    let cell = cells.claim();
    let (column, group_run) = by_group_runs.div_mod(cell.channel);
    let group = group_run * R::value();
    let (strips, phase) = gather.row_and_phase(cell.batch, &cell.position);
    let first =
        Row { batch: cell.batch, position: along_strip(&strips.position, strip.rows, 0, strip) };
    let patch = gather.patch(&source.offsets, group, &phase, &first);

    let mut accumulators = Array::<Vector<A, R>>::new(comptime![strip.rows * strip.merged]);
    #[unroll]
    for index in 0..comptime![strip.rows * strip.merged] {
        accumulators[index] = Vector::zero();
    }
    let taps = phase.axes.index(strip.axis).taps;
    let channels = if comptime![strip.single] { 1usize.runtime() } else { gather.channels };
    let (outer_axis, inner_axis) = comptime![(strip.other_axis(0), strip.other_axis(1))];
    let (first_outer, outer_end) = tried_taps(gather, &phase, &patch, outer_axis, strip);
    let (first_inner, inner_end) = tried_taps(gather, &phase, &patch, inner_axis, strip);
    let (start, end) = tried_taps(gather, &phase, &patch, comptime![strip.axis], strip);
    for outer in first_outer..outer_end {
        for inner in first_inner..inner_end {
            for first_tap in range_stepped(start, end, strip.taps) {
                let counts = tap_counts(outer, inner, first_tap, strip);
                let tap = gather.tap(&source.offsets, &phase, &counts);
                let next = gather.tap(&source.offsets, &phase, &along_strip(&counts, 1, 1, strip));
                let weight_step = (next.index - tap.index) * weights.channels * weights.column_runs;
                for channel in 0..select(crosses_source(gather, &patch, &tap, strip), channels, 0) {
                    let segment =
                        load_segment::<E, Load, A, R>(gather, source, &patch, &tap, channel, strip);
                    let index =
                        weights.row(column, tap.index * weights.channels + channel) + group_run;
                    #[unroll]
                    for turn in 0..strip.merged_taps {
                        let (step, merged) =
                            (comptime![turn / strip.merged], comptime![turn % strip.merged]);
                        let exists = if comptime![strip.ragged] {
                            first_tap + step < taps
                        } else {
                            true.runtime()
                        };
                        if exists {
                            let phase_runs = weights.column_runs / strip.merged;
                            let weight =
                                weights.runs[index + step * weight_step + merged * phase_runs];
                            #[unroll]
                            for row in 0..strip.rows {
                                let values = segment[comptime![strip.slot(row, step)]];
                                let sum = comptime![merged * strip.rows + row];
                                accumulators[sum] =
                                    multiply_add::<A, R>(values, weight, accumulators[sum]);
                            }
                        }
                    }
                }
            }
        }
    }
    store_strip::<T, A, R, Store>(&accumulators, epilogue, &first, &phase, (group, column), strip);
}

#[cube]
fn store_strip<E: Numeric, A: Numeric, R: Size, N: Size>(
    accumulators: &Array<Vector<A, R>>,
    epilogue: &mut Epilogue<E, N>,
    first: &Row,
    phase: &Phase,
    group_and_column: (usize, usize),
    #[comptime] strip: StripShape,
) {
    let (group, column) = group_and_column;
    #[unroll]
    for merged in 0..strip.merged {
        let columns = epilogue.columns::<A, R>(
            group,
            merged * epilogue.scatter.group_channels + column,
            true,
        );
        #[unroll]
        for row in 0..strip.rows {
            let place =
                Row { batch: first.batch, position: along_strip(&first.position, 1, row, strip) };
            let line = epilogue.row(group, phase, &place, true);
            epilogue.store::<A, R>(
                &line,
                &columns,
                accumulators[comptime![merged * strip.rows + row]],
            );
        }
    }
}

/// The range of a phase's taps on one axis that a strip tries. It starts with a whole segment.
#[cube]
fn tried_taps(
    gather: &Gather,
    phase: &Phase,
    patch: &Patch,
    #[comptime] axis: usize,
    #[comptime] strip: StripShape,
) -> (usize, usize) {
    let is_own = comptime![axis == strip.axis];
    if comptime![if is_own { strip.single } else { strip.one_line }] {
        (0usize.runtime(), 1usize.runtime())
    } else if comptime![strip.clipped] {
        let (span, at_once) = comptime![if is_own { (strip.span(), strip.taps) } else { (0, 1) }];
        let (first, end) = gather.taps_meeting(phase, patch, axis, span);
        (first - first % at_once, end)
    } else {
        (0usize.runtime(), phase.axes.index(axis).taps)
    }
}

/// Counts of taps in axis order, from those on the two other axes and on the strip's.
#[cube]
fn tap_counts(
    outer: usize,
    inner: usize,
    along: usize,
    #[comptime] strip: StripShape,
) -> Sequence<usize> {
    let mut counts = Sequence::new();
    #[unroll]
    for axis in 0..3usize {
        counts.push(if comptime![axis == strip.axis] {
            along
        } else if comptime![axis == strip.other_axis(0)] {
            outer
        } else {
            inner
        });
    }
    counts
}
