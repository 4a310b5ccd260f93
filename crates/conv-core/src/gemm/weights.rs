//! The right matrix: weights packed as `[group, tap, channel, column]`.
//!
//! Channels and columns are padded with zeros to the tile, and the elements already have the type
//! that the multiply takes, so the main loop loads whole vectors with no checks. The packing
//! kernel has a unit for each run of columns, and is bound by memory.

use cubecl::{prelude::*, server::Handle};
use cubecl_std::FastDivmod;

use super::{problem::Problem, tile::Blueprint};
use crate::{
    Result,
    internal::{BATCH, CHANNEL, CellGrid, Cells, Dispatch, Strided, StridedLaunch, expect_within},
    tensor::TensorHandle,
};

/// The plan for packing one weight.
#[derive(Clone, Debug)]
pub struct Packing {
    pub dtype: ElemType,
    pub bytes: usize,
    pub dispatch: Dispatch,
    channels: usize,
    column_runs: usize,
    run: usize,
    cells: CellGrid,
}

impl Packing {
    pub fn new(
        device: &DeviceProperties,
        problem: &Problem,
        blueprint: &Blueprint,
        dtype: ElemType,
    ) -> Result<Self> {
        let (depth, tile, run) = (blueprint.depth, blueprint.tile(), blueprint.run);
        let channels = problem.channels().div_ceil(depth).saturating_mul(depth);
        let column_runs =
            problem.columns().div_ceil(tile.columns).saturating_mul(tile.columns / run);

        let mut shape = problem.weight.shape;
        shape[BATCH] = column_runs.saturating_mul(problem.groups);
        shape[CHANNEL] = channels;
        // Units lie along the weight's own fastest axis, since reads move one element each.
        let lane_axis =
            if problem.weight.strides[BATCH] == 1 { BATCH } else { problem.weight.lane_axis() };
        let cells = CellGrid::new(shape, lane_axis);

        let elements = cells.count().saturating_mul(run);
        let bytes = elements.saturating_mul(dtype.size());
        expect_within("bytes in one buffer", bytes, device.memory.max_page_size)?;
        let dispatch = Dispatch::flat(device, cells.count(), [], elements.max(problem.reach()))?;
        Ok(Self { dtype, bytes, dispatch, channels, column_runs, run, cells })
    }

    pub fn elements(&self) -> usize {
        self.bytes / self.dtype.size()
    }

    pub fn launch(&self, client: &Client, problem: &Problem, weight: &TensorHandle) -> Handle {
        let packed = client.empty(self.bytes);
        let [columns, channels, _, height, width] = problem.weight.shape;
        let source = WeightShapeLaunch::new(
            columns,
            channels,
            height,
            width,
            problem.weight_group_stride,
            self.column_runs,
        );
        // SAFETY: `Operands` found the weight inside its buffer, the kernel reads only columns and
        // channels that exist, and `packed` has a run for every cell.
        unsafe {
            pack_weights::launch_unchecked(
                client,
                self.dispatch.count(),
                self.dispatch.dim(),
                self.dispatch.address,
                self.run,
                self.cells.arg(),
                StridedLaunch::bind(weight, &problem.weight),
                source,
                self.bind(problem, packed.clone()),
                [weight.dtype, self.dtype],
            );
        }
        packed
    }

    pub fn bind<S: Numeric, R: Size>(
        &self,
        problem: &Problem,
        packed: Handle,
    ) -> PackedWeightsLaunch<S, R> {
        // SAFETY: `launch` allocated this many elements.
        let runs = unsafe { BufferArg::from_raw_parts(packed, self.elements()) };
        PackedWeightsLaunch::new(runs, problem.kernel_taps(), self.channels, self.column_runs)
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct PackedWeights<S: Numeric, R: Size> {
    pub runs: Box<[Vector<S, R>]>,
    taps: usize,
    pub channels: usize,
    pub column_runs: usize,
}

#[cube]
impl<S: Numeric, R: Size> PackedWeights<S, R> {
    /// The index of the first run of one row of the matrix.
    pub fn row(&self, group: usize, tap: usize, channel: usize) -> usize {
        ((group * self.taps + tap) * self.channels + channel) * self.column_runs
    }
}

#[derive(CubeType, CubeLaunch)]
struct WeightShape {
    columns: usize,
    channels: usize,
    height: usize,
    width: usize,
    group_stride: usize,
    by_column_runs: FastDivmod<usize>,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn pack_weights<E: Numeric, S: Numeric, R: Size>(
    cells: &Cells,
    weight: &Strided<E, Const<1>>,
    shape: &WeightShape,
    packed: &mut PackedWeights<S, R>,
    #[define(E, S)] _types: [ElemType; 2],
) {
    let cell = cells.claim();
    let (group, column_run) = shape.by_column_runs.div_mod(cell.batch);
    let column = column_run * R::value();
    let exists = (column < shape.columns) & (cell.channel < shape.channels);
    let offset = group * shape.group_stride
        + weight.channel_offset(column, cell.channel)
        + weight.spatial_offset(&cell.position);
    let run = weight.read_first::<S, R>(
        offset,
        weight.stride(BATCH),
        select(exists, shape.columns - column, 0),
    );

    let tap = (cell.position[0] * shape.height + cell.position[1]) * shape.width + cell.position[2];
    let index = packed.row(group, tap, cell.channel) + column_run;
    packed.runs[index] = run;
}
