//! Splitting a long sum into splits, and adding their partial sums in a fixed order.
//!
//! Partial sums are copies of the target, one after another along its axis 0. The kernel that adds
//! them has a unit for each element that it writes, and is bound by memory.

use cubecl::prelude::*;

use super::epilogue::{Finish, Finisher};
use crate::{
    Result, Variant,
    gemm::problem::accumulator_type,
    internal::{
        BATCH, CellGrid, Cells, Dispatch, Layout, Strided, StridedLaunch, expect_loops_finish,
        expect_within, expect_workspace, is_software, launch, multiprocessors, saturating_product,
    },
    tensor::TensorHandle,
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
    pub variant: Variant,
    /// As many as fill the device.
    pub splits: usize,
    /// The loop iterations of a unit that had the whole sum to itself.
    pub iterations: usize,
    /// The fewest iterations that are worth a partial sum.
    pub least_iterations: usize,
    /// The target's axes from the fastest.
    pub order: [usize; 5],
}

/// A sum's way from its splits to its target.
#[derive(Clone, Debug)]
pub struct SplitK {
    /// 0 for a sum of nothing, and 1 where the kernel writes the target itself.
    pub count: usize,
    /// Each buffer of partial sums, and the launch that adds it into the next.
    levels: Vec<(Layout, Dispatch)>,
    target: Layout,
}

impl SplitK {
    pub fn new(
        device: &DeviceProperties,
        request: &SplitRequest,
        target: Layout,
        allowance: usize,
    ) -> Result<Self> {
        let elements = saturating_product(target.shape);
        let split_bytes = elements.saturating_mul(accumulator_type(target.dtype).size());
        // Later levels add less than a thirty-second to the first.
        let room = allowance.min(device.memory.max_page_size as usize) / 33 * 32 / split_bytes;
        let mut count =
            request.splits.min(request.iterations / request.least_iterations).min(room).max(1);
        while expect_loops_finish(device, request.iterations.div_ceil(count).saturating_add(2))
            .is_err()
        {
            count *= 2;
        }
        let count = count.min(request.iterations);

        let mut counts = vec![count];
        while let Some(&last @ (0 | 2..)) = counts.last() {
            let wide = last <= FAN_IN || elements >= busy_units(device) / 8;
            counts.push(if wide { 1 } else { last.div_ceil(FAN_IN) });
        }
        let layout =
            |count| if count == 1 { target } else { partial(target, count, request.order) };
        let level = |pair: &[usize]| {
            let (from, to) = (layout(pair[0]), layout(pair[1]));
            expect_within("bytes in one buffer", from.bytes(), device.memory.max_page_size)?;
            Ok((from, Dispatch::flat(device, saturating_product(to.shape), [&from, &to], 0)?))
        };
        let levels = counts.windows(2).map(level).collect::<Result<_>>()?;
        let splits = Self { count, levels, target };
        expect_workspace(request.variant, splits.workspace(), allowance).map(|()| splits)
    }

    /// What the splits are written to.
    pub fn first(&self) -> Layout {
        self.levels.first().map_or(self.target, |&(layout, _)| layout)
    }

    pub fn workspace(&self) -> usize {
        self.levels.iter().map(|(layout, _)| layout.bytes()).sum()
    }

    pub fn jobs(&self) -> impl Iterator<Item = (String, &Dispatch)> {
        self.levels.iter().map(|(layout, dispatch)| {
            (
                format!("add {} partial sums", layout.shape[BATCH] / self.target.shape[BATCH]),
                dispatch,
            )
        })
    }

    /// Lets `write_splits` fill a tensor laid out as [`Self::first`], and adds that into `target`.
    ///
    /// Whichever of the two writes the target is to `finish` it.
    pub fn launch(
        &self,
        client: &Client,
        target: &TensorHandle,
        finish: Finish,
        write_splits: impl FnOnce(&TensorHandle, Finish),
    ) {
        // With no split to read, any buffer that is not the target will do.
        let allocate = |layout: &Layout| {
            let handle = client.empty(layout.bytes().max(layout.dtype.size()));
            TensorHandle::new(handle, layout.shape, layout.strides, layout.dtype)
        };
        let partials = self.levels.iter().map(|(layout, _)| (allocate(layout), *layout));
        let tensors: Vec<_> = partials.chain([(target.clone(), self.target)]).collect();
        let finish_at = |level| if level == self.levels.len() { finish } else { Finish::default() };
        if self.count > 0 {
            write_splits(&tensors[0].0, finish_at(0));
        }
        for (level, (_, dispatch)) in self.levels.iter().enumerate() {
            let ((from, from_layout), (to, to_layout)) = (&tensors[level], &tensors[level + 1]);
            let lane_axis =
                if from_layout.strides[BATCH] == 1 { BATCH } else { from_layout.lane_axis() };
            // SAFETY: each partial was allocated for its layout, `Operands` checked the target, and
            // the kernel stops at the last split.
            unsafe {
                launch!(add_partial_sums, client, dispatch;
                    CellGrid::new(to_layout.shape, lane_axis).arg(),
                    StridedLaunch::bind(from, from_layout),
                    StridedLaunch::bind(to, to_layout),
                    finish_at(level + 1).arg(to.dtype),
                    from_layout.shape[BATCH],
                    to_layout.shape[BATCH],
                    [from.dtype, to.dtype],
                );
            }
        }
    }
}

/// Enough units to keep a device busy with short sums.
pub fn busy_units(device: &DeviceProperties) -> usize {
    if is_software(device) { 8192 } else { multiprocessors(device) * 1024 }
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
fn add_partial_sums<A: Numeric, T: Numeric>(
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
    let mut sum = A::zero();
    for index in range_stepped(cell.batch, from_length, to_length) {
        sum += from.element::<A>(within + index * from.stride(BATCH));
    }
    let residual_offset = finisher.residual_offset(cell.batch, cell.channel, &cell.position);
    let value = finisher.apply::<A>(
        Vector::new(sum),
        finisher.biases::<A>(cell.channel, 0),
        residual_offset,
    );
    let offset = to.offset(&cell);
    to.write::<A, Const<1>>(offset, 0, value);
}
