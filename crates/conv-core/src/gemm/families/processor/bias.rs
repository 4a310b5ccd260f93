//! The bias gradient on the processor. An item is one vector of channels over one split of the
//! positions, which it loads a line at a time. The kernel is bound by memory.

use cubecl::prelude::*;

use super::{
    lines::{Line, Lines, Steps},
    stretch::{STRETCHES_A_THREAD, Stretch, Stretches},
};
use crate::{
    Result,
    gemm::{
        coordinates::{RowGrid, Rows},
        parts::split_k::{FILTERS_FASTEST, SplitK, SplitRequest},
        problem::{Finish, accumulator_type},
    },
    internal::{BATCH, CHANNEL, Layout, Schedule, Strided, launch, saturating_product},
};

/// The most positions in a line.
const PIECE: usize = 128;
/// Independent sums, which hide the latency of an addition.
const CHAINS: usize = 4;

pub fn sum_channels(schedule: &mut Schedule, grad_output: Layout, grad_bias: Layout) -> Result<()> {
    let (device, image) = (schedule.device, grad_output.as_one_row().unwrap_or(grad_output));
    let ([batch, channels, .., width], dtype) = (image.shape, accumulator_type(image.dtype));
    let (lanes, pieces) =
        (device.register_lanes(dtype), RowGrid::new(batch, image.spatial(), [1, 1, PIECE]));
    let vectors = channels.div_ceil(lanes);
    // Channels-last, a split must stay in the cache until its last vector of channels is done.
    let cached = if image.lane_axis() == CHANNEL { image.bytes() >> 18 } else { 0 };
    let request = SplitRequest {
        splits: (STRETCHES_A_THREAD * device.parallelism).div_ceil(vectors).max(cached),
        iterations: pieces.spatial_tiles().saturating_mul(2 * PIECE),
        least_iterations: 8 * PIECE,
        order: FILTERS_FASTEST,
    };
    let split = SplitK::new(schedule, &request, grad_bias)?;
    let (target, length) = (split.first(), pieces.spatial_tiles().div_ceil(split.count.max(1)));
    let (items, work) = (split.count * vectors, saturating_product(image.shape) / 2);
    let (stretches, dispatch) =
        Stretches::new(schedule, items, work, [&image, &target], pieces.count())?;
    // SAFETY: `Operands` found the gradient inside its buffer, the target has a place for each
    // split, and a line stops at the last position and channel.
    schedule.push(format!("sum runs of {lanes}"), dispatch, move |on| unsafe {
        launch!(processor_bias, on;
            lanes,
            stretches.arg(on),
            PiecesLaunch::new(pieces.arg(), length, width, channels, vectors),
            Steps::of(&image, 1, 1).arg(),
            on.bind(&image),
            on.bind(&target),
            [image.dtype, dtype, target.dtype],
        );
    });
    split.add_up(schedule, Finish::default())
}

#[derive(CubeType, CubeLaunch)]
struct Pieces {
    rows: Rows,
    /// The pieces in each split.
    length: usize,
    width: usize,
    channels: usize,
    vectors: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn processor_bias<E: Numeric, A: Numeric, T: Numeric, V: Size>(
    stretch: &Stretch,
    pieces: &Pieces,
    lines: &Lines,
    image: &Strided<E, Const<1>>,
    target: &mut Strided<T, Const<1>>,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let mut values = Array::<Vector<A, V>>::new(comptime![PIECE + CHAINS]);
    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let (split, channel) =
            (cursor.item / pieces.vectors, cursor.item % pieces.vectors * V::value());
        let (first, columns) = (split * pieces.length, pieces.channels - channel);
        let mut total = Vector::<A, V>::zero();
        for piece in first..min(first + pieces.length, pieces.rows.spatial_tiles) {
            let corner = pieces.rows.corner(piece);
            let rows = min(pieces.width - corner.position[2], PIECE);
            let offset = image.channel_offset(corner.batch, channel)
                + image.spatial_offset(&corner.position);
            let line = Line { rows, columns, offset, residual: 0, vector: 0, pitch: 1 };
            lines.load::<E, Const<1>, A, V>(image, &line, values.as_mut_slice());
            let mut chains = Array::<Vector<A, V>>::new(CHAINS);
            #[unroll]
            for chain in 0..CHAINS {
                values[rows + chain] = Vector::zero();
                chains[chain] = Vector::zero();
            }
            for row in range_stepped(0, rows, CHAINS) {
                #[unroll]
                for chain in 0..CHAINS {
                    chains[chain] += values[row + chain];
                }
            }
            #[unroll]
            for chain in 0..CHAINS {
                total += chains[chain];
            }
        }
        let (offset, step) =
            (target.channel_offset(split * pieces.channels + channel, 0), target.stride(BATCH));
        target.write_first::<A, V>(offset, step, total, columns);
        stretch.advance(&mut cursor);
    }
}
