//! A few neighbouring taps in each unit, summed over every strip of its split.

use cubecl::prelude::*;
use cubecl_std::FastDivmod;

use super::strip::{StripShape, crosses_source, load_segment};
use crate::{
    gemm::parts::{accumulators::multiply_add, operands::ReductionOperands},
    internal::{BATCH, CHANNEL, Cells, Strided, unravel},
};

/// A cell's batch is its split, its position is its first tap, and its channel counts runs of
/// groups first, then a group's output channels, then its source channels.
///
/// Splits interleave where neighbouring units lie along them. Otherwise each is a range of strips, whose
/// windows overlap in the cache.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn depthwise_reduction<
    E: Numeric,
    A: Numeric,
    T: Numeric,
    Load: Size,
    OutputLoad: Size,
    R: Size,
>(
    cells: &Cells,
    shape: &DepthwiseShape,
    operands: &ReductionOperands<E, Load, OutputLoad>,
    target: &mut Strided<T, Const<1>>,
    #[comptime] strip: StripShape,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let (gather, source, output) = (&operands.gather, &operands.source, &operands.output);
    let cell = cells.claim();
    let digits = unravel(cell.channel, &shape.channel_digits);
    let (channel, column, group) = (digits[0], digits[1], digits[2] * R::value());
    let phase = gather.only_phase();
    let tap = gather.tap(&source.offsets, &phase, &cell.position);
    let (along, across) = (comptime![strip.axis + 2], operands.outputs * output.stride(CHANNEL));

    let mut accumulators = Array::<Vector<A, R>>::new(strip.taps);
    #[unroll]
    for step in 0..strip.taps {
        accumulators[step] = Vector::zero();
    }
    let start = cell.batch * shape.split_step;
    for index in range_stepped(
        start,
        min(start + operands.split_rows, operands.rows.spatial_tiles),
        shape.strip_step,
    ) {
        let first = operands.rows.corner(index);
        let patch = gather.patch(&source.offsets, group, &phase, &first);
        if crosses_source(gather, &patch, &tap, strip) {
            let segment =
                load_segment::<E, Load, A, R>(gather, source, &patch, &tap, channel, strip);
            let start = operands.output_offset(group, &first, column) / OutputLoad::value();
            let step = output.stride(along) / OutputLoad::value();
            #[unroll]
            for row in 0..strip.rows {
                if first.position[strip.axis] + row < shape.rows {
                    let gradient = output.read_indexed::<A, R>(start + row * step, across);
                    #[unroll]
                    for step in 0..strip.taps {
                        let values = segment[comptime![strip.slot(row, step)]];
                        accumulators[step] =
                            multiply_add::<A, R>(values, gradient, accumulators[step]);
                    }
                }
            }
        }
    }

    let filter = (cell.batch * shape.groups + group) * operands.outputs + column;
    let offset = target.channel_offset(filter, channel) + target.spatial_offset(&cell.position);
    let (tap_stride, group_stride) =
        (target.stride(along), operands.outputs * target.stride(BATCH));
    #[unroll]
    for step in 0..strip.taps {
        if cell.position[strip.axis] + step < phase.axes.index(strip.axis).taps {
            target.write::<A, R>(offset + step * tap_stride, group_stride, accumulators[step]);
        }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct DepthwiseShape {
    /// A group's output channels, and the runs of groups.
    channel_digits: Sequence<FastDivmod<usize>>,
    groups: usize,
    /// In strips: from one split to the next, and from one of its strips to the next.
    split_step: usize,
    strip_step: usize,
    /// Along the strip's axis.
    rows: usize,
}
