//! Split-K: cutting a long sum into splits, and adding their partial sums in a fixed order.
//!
//! Partial sums are copies of the target, one after another along its axis 0. The kernel that adds
//! them has a unit for each element that it writes, and is bound by memory.

use cubecl::prelude::*;

use super::epilogue::{Finisher, FinisherLaunch};
use crate::{
    Result,
    gemm::{precision::accumulator_type, problem::Finish},
    internal::{
        BATCH, CellGrid, Cells, DeviceKind, Dispatch, Layout, Schedule, Strided, counted,
        dividing_width, launch, saturating_product,
    },
};

/// Splits that one unit adds where there are too few elements to fill a device.
const FAN_IN: usize = 64;

/// Orders of axes, from the fastest. A GEMM's columns are channels, and a depthwise unit's vectors
/// are filters.
pub const CHANNELS_FASTEST: [usize; 5] = [1, 4, 3, 2, 0];
pub const WIDTH_FASTEST: [usize; 5] = [4, 3, 2, 1, 0];
pub const FILTERS_FASTEST: [usize; 5] = [0, 1, 4, 3, 2];

/// How many splits a kernel would like, and how it would like their partial sums to lie.
pub struct SplitRequest {
    /// As many as fill the device.
    pub splits: usize,
    /// The loop iterations of a unit that had the whole sum to itself.
    pub iterations: usize,
    /// The fewest iterations that are worth a partial sum.
    pub least_iterations: usize,
    /// The target's axes from the fastest.
    pub order: [usize; 5],
}

/// The partial sums of one result, and the levels in which they are added up.
pub struct SplitK {
    /// 0 for a sum of nothing, and 1 where the kernel writes the target itself.
    pub count: usize,
    /// Each buffer of partial sums, and last the target.
    levels: Vec<Layout>,
}

impl SplitK {
    /// Takes the workspace for as many of the requested splits as the schedule has room for.
    pub fn new(schedule: &mut Schedule, request: &SplitRequest, target: Layout) -> Result<Self> {
        let (device, iterations) = (schedule.device, request.iterations);
        let elements = saturating_product(target.shape);
        let split_bytes = elements.saturating_mul(accumulator_type(target.dtype).size());
        // Later levels add less than a thirty-second to the first.
        let room = schedule.room() / 33 * 32 / split_bytes;
        let mut count = request.splits.min(iterations / request.least_iterations).min(room).max(1);
        while device.expect_loops_finish(iterations.div_ceil(count).saturating_add(2)).is_err() {
            count *= 2;
        }
        let count = count.min(iterations);

        let (mut levels, mut left) = (Vec::new(), count);
        while left != 1 {
            levels.push(schedule.workspace(partial(target, left, request.order))?);
            let wide =
                left <= FAN_IN || elements >= device.summing_units(&schedule.policy, count) / 8;
            left = if wide { 1 } else { left.div_ceil(FAN_IN) };
        }
        levels.push(target);
        Ok(Self { count, levels })
    }

    pub fn unsplit(target: Layout) -> Self {
        Self { count: 1, levels: vec![target] }
    }

    /// What the splits are written to.
    pub fn first(&self) -> Layout {
        self.levels[0]
    }

    /// Adds the partial sums in order, then applies `finish`.
    pub fn add_up(&self, schedule: &mut Schedule, finish: Finish) -> Result<()> {
        let target = self.levels[self.levels.len() - 1];
        for &[from, to] in self.levels.array_windows() {
            let finish = if to == target { finish } else { Finish::default() };
            let lane_axis = if from.strides[BATCH] == 1 { BATCH } else { from.lane_axis() };
            // A processor's thread finds each cell's place alone, so it takes a run of a wgrad's filters.
            let takes_runs = schedule.device.kind == DeviceKind::Processor
                && lane_axis == BATCH
                && finish == Finish::default();
            let widest = if takes_runs { schedule.device.register_lanes(from.dtype) } else { 1 };
            let run = dividing_width(target.shape[BATCH], widest);
            let cells = CellGrid::new(to.shape, lane_axis).with_runs(BATCH, run);
            let tensors = [&from, &to].into_iter().chain(&finish.bias).chain(&finish.residual);
            let dispatch = Dispatch::flat(schedule.device, cells.count(), tensors, 0)?;
            let job =
                format!("add {}", counted(from.shape[BATCH] / target.shape[BATCH], "partial sum"));
            // SAFETY: each partial was allocated for its layout, `Operands` checked the target, and
            // the kernel stops at the last split.
            schedule.push(job, dispatch, move |on| unsafe {
                launch!(add_partial_sums, on;
                    run,
                    cells.arg(),
                    on.bind(&from),
                    on.bind(&to),
                    FinisherLaunch::of(on, &finish, to.dtype),
                    from.shape[BATCH],
                    to.shape[BATCH],
                    [from.dtype, to.dtype],
                );
            });
        }
        Ok(())
    }
}

fn partial(target: Layout, splits: usize, order: [usize; 5]) -> Layout {
    let (mut shape, mut strides, mut stride) = (target.shape, [0; 5], 1usize);
    shape[BATCH] = shape[BATCH].saturating_mul(splits);
    for axis in order.into_iter().filter(|_| splits > 0) {
        strides[axis] = stride;
        stride = stride.saturating_mul(shape[axis]);
    }
    Layout::new(&shape, &strides, 0, accumulator_type(target.dtype))
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn add_partial_sums<A: Numeric, T: Numeric, R: Size>(
    cells: &Cells,
    from: &Strided<A, Const<1>>,
    to: &mut Strided<T, Const<1>>,
    finisher: &Finisher<T, Const<1>>,
    from_length: usize,
    to_length: usize,
    #[define(A, T)] _types: [ElemType; 2],
) {
    let cell = cells.claim();
    let within = from.channel_offset(0, cell.channel) + from.spatial_offset(&cell.position);
    let mut sums = Vector::<A, R>::zero();
    for index in range_stepped(cell.batch, from_length, to_length) {
        sums += from.read::<A, R>(within + index * from.stride(BATCH), 1);
    }
    let residual_offset = finisher.residual_offset(cell.batch, cell.channel, &cell.position);
    let (offset, step) = (to.offset(&cell), to.stride(BATCH));
    let biases = finisher.biases::<A, R>(cell.channel, 0);
    let residuals = finisher.residuals_for::<A, R>(&*to, offset, residual_offset);
    to.write::<A, R>(offset, step, finisher.apply::<A, R>(sums, biases, residuals));
}
