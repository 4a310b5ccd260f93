//! A strip of outputs in each unit, from weights packed with the groups as their columns.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::{Strip, along_strip, crosses_source, load_segment};
use crate::{
    gemm::{
        coordinates::Row,
        kernels::{epilogue::Epilogue, feed::GatherOperands, multiply::multiply_add},
    },
    internal::Cells,
};

/// A cell's channel counts runs of groups first, then the output channels of a group.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn depthwise_gather<E: Numeric, A: Numeric, Load: Size, R: Size, Store: Size>(
    cells: &Cells,
    by_group_runs: FastDivmod<usize>,
    operands: &GatherOperands<E, Load, A, R>,
    epilogue: &mut Epilogue<E, Store>,
    #[comptime] strip: Strip,
    #[define(E, A)] _types: [ElemType; 2],
) {
    let (gather, source, weights) = (&operands.gather, &operands.source, &operands.weights);
    let cell = cells.claim();
    let (column, group_run) = by_group_runs.div_mod(cell.channel);
    let group = group_run * R::value();
    let (strips, phase) = gather.row_and_phase(cell.batch, &cell.position);
    let first =
        Row { batch: cell.batch, position: along_strip(&strips.position, strip.rows, 0, strip) };
    let patch = gather.patch(&source.offsets, group, &phase, &first);

    let mut sums = Array::<Vector<A, R>>::new(strip.rows);
    #[unroll]
    for row in 0..strip.rows {
        sums[row] = Vector::zero();
    }
    let taps = phase.axes.index(strip.axis).taps;
    for outer in 0..phase.axes.index(comptime![strip.other_axis(0)]).taps {
        for inner in 0..phase.axes.index(comptime![strip.other_axis(1)]).taps {
            for first_tap in range_stepped(0, taps, strip.taps) {
                let counts = tap_counts(outer, inner, first_tap, strip);
                let tap = gather.tap(&source.offsets, &phase, &counts);
                let next = gather.tap(&source.offsets, &phase, &along_strip(&counts, 1, 1, strip));
                let weight_step = (next.index - tap.index) * weights.channels * weights.column_runs;
                let channels =
                    select(crosses_source(gather, &patch, &tap, strip), gather.channels, 0);
                for channel in 0..channels {
                    let segment =
                        load_segment::<E, Load, A, R>(gather, source, &patch, &tap, channel, strip);
                    let index =
                        weights.row(column, tap.index * weights.channels + channel) + group_run;
                    #[unroll]
                    for step in 0..strip.taps {
                        let exists = if comptime![strip.ragged] {
                            first_tap + step < taps
                        } else {
                            true.runtime()
                        };
                        if exists {
                            let weight = weights.runs[index + step * weight_step];
                            #[unroll]
                            for row in 0..strip.rows {
                                let values = segment[comptime![strip.slot(row, step)]];
                                sums[row] = multiply_add::<A, R>(values, weight, sums[row]);
                            }
                        }
                    }
                }
            }
        }
    }

    let columns = epilogue.columns::<A, R>(group, column, true);
    #[unroll]
    for row in 0..strip.rows {
        let place =
            Row { batch: cell.batch, position: along_strip(&first.position, 1, row, strip) };
        let line = epilogue.row(group, &phase, &place, true);
        epilogue.store::<A, R>(&line, &columns, sums[row]);
    }
}

/// Counts of taps in axis order, from those on the two other axes and on the strip's.
#[cube]
fn tap_counts(
    outer: usize,
    inner: usize,
    along: usize,
    #[comptime] strip: Strip,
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
