//! The bias gradient on the processor. An item is one vector of channels over one split of the
//! positions, which it loads a line at a time. The kernel is bound by memory.

use cubecl::prelude::*;

use crate::{
    Result,
    gemm::{
        coordinates::{RowGrid, Rows},
        families::processor::shared::{
            arrays::uninitialised,
            lines::{Line, Lines, Steps},
        },
        parts::split_k::{FILTERS_FASTEST, SplitK, SplitRequest},
        precision::accumulator_type,
        problem::Finish,
    },
    internal::{
        BATCH, CHANNEL, Layout, Schedule, Strided, launch, saturating_product,
        stretch::{STRETCHES_A_THREAD, Stretch, Stretches},
    },
};

/// The most positions that are loaded at once.
const SEGMENT: usize = 128;
/// Independent sums, which hide the latency of an addition.
const CHAINS: usize = 4;

pub fn sum_channels(schedule: &mut Schedule, grad_output: Layout, grad_bias: Layout) -> Result<()> {
    let (device, image) = (schedule.device, grad_output.as_one_row().unwrap_or(grad_output));
    let ([batch, channels, .., width], dtype) = (image.shape, accumulator_type(image.dtype));
    let (lanes, segments) =
        (device.register_lanes(dtype), RowGrid::new(batch, image.spatial(), [1, 1, SEGMENT]));
    let vectors = channels.div_ceil(lanes);
    // Channels-last, a split must stay in the cache until its last vector of channels is done.
    let cached = if image.lane_axis() == CHANNEL { image.bytes() >> 18 } else { 0 };
    let threads =
        schedule.summing_threads(saturating_product(image.spatial()).saturating_mul(batch));
    let request = SplitRequest {
        splits: (STRETCHES_A_THREAD * threads).div_ceil(vectors).max(cached),
        iterations: segments.spatial_tiles().saturating_mul(2 * SEGMENT),
        least_iterations: 8 * SEGMENT,
        order: FILTERS_FASTEST,
    };
    let split = SplitK::new(schedule, &request, grad_bias)?;
    let (target, length) = (split.first(), segments.spatial_tiles().div_ceil(split.count.max(1)));
    let (items, work) = (split.count * vectors, saturating_product(image.shape) / 2);
    let (stretches, dispatch) =
        Stretches::new(schedule, items, work, [&image, &target], segments.count())?;
    // SAFETY: `Operands` found the gradient inside its buffer, the target has a place for each
    // split, and a line stops at the last position and channel.
    schedule.push(format!("sum runs of {lanes}"), dispatch, move |on| unsafe {
        launch!(processor_bias, on;
            lanes,
            stretches.arg(),
            SegmentsLaunch::new(segments.arg(), length, width, channels, vectors),
            Steps::of(&image, 1, 1).arg(),
            on.bind(&image),
            on.bind(&target),
            [image.dtype, dtype, target.dtype],
        );
    });
    split.add_up(schedule, Finish::default())
}

#[derive(CubeType, CubeLaunch)]
struct Segments {
    rows: Rows,
    /// The segments in each split.
    length: usize,
    width: usize,
    channels: usize,
    vectors: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn processor_bias<E: Numeric, A: Numeric, T: Numeric, V: Size>(
    stretch: &Stretch,
    segments: &Segments,
    lines: &Lines,
    image: &Strided<E, Const<1>>,
    target: &mut Strided<T, Const<1>>,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let mut values = uninitialised::<Vector<A, V>>(comptime![SEGMENT + CHAINS]);
    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let (split, channel) =
            (cursor.item / segments.vectors, cursor.item % segments.vectors * V::value());
        let (first, columns) = (split * segments.length, segments.channels - channel);
        let mut total = Vector::<A, V>::zero();
        for segment in first..min(first + segments.length, segments.rows.spatial_tiles) {
            let corner = segments.rows.corner(segment);
            let rows = min(segments.width - corner.position[2], SEGMENT);
            let offset = image.channel_offset(corner.batch, channel)
                + image.spatial_offset(&corner.position);
            let line = Line { rows, columns, offset, residual: 0, vector: 0, pitch: 1 };
            lines.load::<E, A, V>(image, &line, values.as_mut_slice());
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
            (target.channel_offset(split * segments.channels + channel, 0), target.stride(BATCH));
        target.write_first::<A, V>(offset, step, total, columns);
        stretch.advance(&mut cursor);
    }
}
