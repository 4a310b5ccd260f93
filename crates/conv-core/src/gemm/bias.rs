//! The bias gradient: `partial[split, c] = Σ grad_output[row, c]` over the rows of a split
//!
//! A unit loads runs along channels or along the width, and splits interleave, so neighbouring
//! units read neighbouring memory. The kernel is bound by memory.

use cubecl::prelude::*;

use crate::{
    Result, Strategy, Variant,
    gemm::{
        coordinates::{RowGrid, Rows},
        families::processor,
        parts::split_k::{FILTERS_FASTEST, SplitK, SplitRequest},
        precision::accumulator_type,
        problem::Finish,
    },
    internal::{
        BATCH, CHANNEL, CellGrid, Cells, DeviceKind, Dispatch, Layout, Schedule, Strided, convert,
        launch,
    },
};

/// No strategy changes its variant. Forcing the processor's takes that one's way through it.
pub fn bias_gradient(
    schedule: &mut Schedule,
    grad_output: Layout,
    grad_bias: Layout,
) -> Result<()> {
    let (device, axis, dtype) = (schedule.device, grad_output.lane_axis(), grad_output.dtype);
    if device.kind == DeviceKind::Processor
        || schedule.policy.strategy == Strategy::Force(Variant::Processor)
    {
        return processor::sum_channels(schedule, grad_output, grad_bias);
    }
    let run = grad_output.vector_width(axis, device.widest_vector(dtype));
    let (channel_run, width_run, lane_axis) =
        if axis == CHANNEL { (run, 1, CHANNEL) } else { (1, run, BATCH) };
    let [batch, channels, ..] = grad_output.shape;
    let rows = RowGrid::new(batch, grad_output.spatial(), [1, 1, width_run]);
    let request = SplitRequest {
        splits: device.busy_units() / (channels / channel_run),
        iterations: rows.spatial_tiles(),
        least_iterations: 8,
        order: FILTERS_FASTEST,
    };
    let split = SplitK::new(schedule, &request, grad_bias)?;
    let (splits, target) = (split.count, split.first());
    let cells =
        CellGrid::new([splits, channels, 1, 1, 1], lane_axis).with_runs(CHANNEL, channel_run);
    let dispatch = Dispatch::flat(device, cells.count(), [&grad_output, &target], rows.count())?;
    // SAFETY: `Operands` found the gradient inside its buffer, the target has a place for each cell,
    // the run divides the gradient's layout, and the kernel stops at the last row.
    schedule.push(format!("sum runs of {run}"), dispatch, move |on| unsafe {
        launch!(sum_rows, on;
            run,
            cells.arg(),
            BiasShapeLaunch::new(rows.arg(), splits, channels, axis == CHANNEL),
            on.bind(&grad_output),
            on.bind(&target),
            [dtype, accumulator_type(dtype), target.dtype],
        );
    });
    split.add_up(schedule, Finish::default())
}

#[derive(CubeType, CubeLaunch)]
struct BiasShape {
    rows: Rows,
    splits: usize,
    channels: usize,
    #[cube(comptime)]
    along_channels: bool,
}

/// A cell's batch is its split.
#[cube(launch_unchecked, address_type = "dynamic")]
fn sum_rows<E: Numeric, A: Numeric, T: Numeric, R: Size>(
    cells: &Cells,
    shape: &BiasShape,
    grad_output: &Strided<E, R>,
    target: &mut Strided<T, Const<1>>,
    #[define(E, A, T)] _types: [ElemType; 3],
) {
    let cell = cells.claim();
    let mut sums = Vector::<A, R>::zero();
    for index in range_stepped(cell.batch, shape.rows.spatial_tiles, shape.splits) {
        let row = shape.rows.corner(index);
        let offset = grad_output.channel_offset(row.batch, cell.channel)
            + grad_output.spatial_offset(&row.position);
        sums += convert::<E, A, R>(grad_output.load(offset));
    }

    let offset = target.channel_offset(cell.batch * shape.channels + cell.channel, 0);
    if comptime![shape.along_channels] {
        let step = target.stride(BATCH);
        target.write::<A, R>(offset, step, sums);
    } else {
        let mut sum = A::zero();
        #[unroll]
        for lane in 0..R::value() {
            sum += sums.extract(lane);
        }
        target.write::<A, Const<1>>(offset, 0, Vector::new(sum));
    }
}
