//! The right matrix: weights packed as `[group, (tap, channel), (merged phase, column)]`.
//!
//! Rows and columns are padded with zeros to the tile, and the elements already have the type that
//! the multiply takes, so the main loop loads whole vectors with no checks. The packing kernel has
//! a unit for each run of columns, and is bound by memory.

use cubecl::{prelude::*, server::Handle};
use cubecl_std::FastDivmod;

use super::fragments::unshuffled;
use crate::{
    Result,
    gemm::{
        coordinates::{Interleaved, InterleavedLaunch},
        problem::Problem,
    },
    internal::{
        BATCH, CHANNEL, CellGrid, Cells, Dispatch, Strided, StridedLaunch, expect_within,
        is_software, launch, saturating_product,
    },
    tensor::TensorHandle,
};

/// A weight where the caller keeps it, seen as one group's `[columns, channels, *kernel]`.
#[derive(CubeType, CubeLaunch)]
pub struct WeightInPlace<E: Numeric> {
    pub values: Strided<E, Const<1>>,
    pub group_stride: usize,
}

impl<E: Numeric> WeightInPlaceLaunch<E> {
    pub fn bind(weight: &TensorHandle, problem: &Problem) -> Self {
        Self::new(StridedLaunch::bind(weight, &problem.weight), problem.weight_group_stride)
    }
}

/// All that decides a packed weight's bytes, apart from the weight itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    pub dtype: ElemType,
    pub merged: [usize; 3],
    pub width_block: usize,
    /// Whether columns lie in the order that makes runs of NVIDIA's fragments.
    pub shuffled: bool,
    groups: usize,
    /// Rows for each tap, and in each group.
    pub channels: usize,
    rows: usize,
    column_runs: usize,
    run: usize,
}

impl Format {
    /// Pads each tap's channels, all rows, and the columns, to multiples of `to`.
    pub fn new(problem: &Problem, to: [usize; 3], run: usize, dtype: ElemType) -> Self {
        let pad = |count: usize, to: usize| count.div_ceil(to).saturating_mul(to);
        let channels = pad(problem.channels(), to[0]);
        let rows = pad(saturating_product(problem.kernel()).saturating_mul(channels), to[1]);
        let column_runs = pad(problem.columns(), to[2]) / run;
        Self {
            dtype,
            merged: problem.merged(),
            width_block: problem.width_block,
            shuffled: false,
            groups: problem.groups,
            channels,
            rows,
            column_runs,
            run,
        }
    }

    pub fn elements(&self) -> usize {
        saturating_product([self.groups, self.rows, self.column_runs, self.run])
    }

    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.dtype.size())
    }

    /// The rows and columns of all groups' matrices, one under another.
    pub fn shape(&self) -> [usize; 2] {
        [self.groups * self.rows, self.column_runs * self.run]
    }

    pub fn group_rows(&self) -> usize {
        self.rows
    }

    pub fn bind<S: Numeric, R: Size>(&self, packed: Handle) -> PackedWeightsLaunch<S, R> {
        // SAFETY: a `Packing` of this format allocated this many elements.
        let runs = unsafe { BufferArg::from_raw_parts(packed, self.elements()) };
        PackedWeightsLaunch::new(runs, self.rows, self.channels, self.column_runs)
    }
}

/// The plan for packing the weight of one problem.
#[derive(Clone, Debug)]
pub struct Packing {
    pub format: Format,
    pub dispatch: Dispatch,
    problem: Problem,
    cells: CellGrid,
}

impl Packing {
    pub fn new(device: &DeviceProperties, problem: Problem, format: Format) -> Result<Self> {
        expect_within("bytes in one buffer", format.bytes(), device.memory.max_page_size)?;
        // Units lie along the weight's own fastest axis, since reads move one element each.
        // A processor's caches make up for scattered reads better than for scattered writes.
        let along_columns = problem.weight.strides[BATCH] == 1 || is_software(device);
        let lane_axis = if along_columns { BATCH } else { CHANNEL };
        let shape = [format.groups * format.column_runs, format.rows, 1, 1, 1];
        let cells = CellGrid::new(shape, lane_axis);
        let reach = format.elements().max(problem.reach());
        let dispatch = Dispatch::flat(device, cells.count(), [], reach)?;
        Ok(Self { format, dispatch, problem, cells })
    }

    pub fn launch(&self, client: &Client, weight: &TensorHandle) -> Handle {
        let Self { format, dispatch, problem, cells } = self;
        let packed = client.empty(format.bytes());
        let shape = WeightShapeLaunch::new(
            InterleavedLaunch::always(problem.kernel(), format.channels),
            InterleavedLaunch::of(format.merged, problem.outputs()),
            format.merged.into(),
            problem.weight.spatial().into(),
            problem.channels(),
            format.column_runs,
            format.shuffled,
        );
        // SAFETY: `Operands` found the weight inside its buffer, the kernel reads only columns and
        // channels that exist, and `packed` has a run for every cell.
        unsafe {
            launch!(pack_weights, client, dispatch;
                format.run,
                cells.arg(),
                WeightInPlaceLaunch::bind(weight, problem),
                shape,
                format.bind(packed.clone()),
                [weight.dtype, format.dtype],
            );
        }
        packed
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct PackedWeights<S: Numeric, R: Size> {
    pub runs: Box<[Vector<S, R>]>,
    group_rows: usize,
    /// The rows of one tap.
    pub channels: usize,
    pub column_runs: usize,
}

#[cube]
impl<S: Numeric, R: Size> PackedWeights<S, R> {
    /// The index of the first run of one row of a group's matrix.
    pub fn row(&self, group: usize, row: usize) -> usize {
        (group * self.group_rows + row) * self.column_runs
    }
}

#[derive(CubeType, CubeLaunch)]
struct WeightShape {
    rows: Interleaved,
    columns: Interleaved,
    merged: Sequence<usize>,
    kernel: Sequence<usize>,
    channels: usize,
    by_column_runs: FastDivmod<usize>,
    #[cube(comptime)]
    shuffled: bool,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn pack_weights<E: Numeric, S: Numeric, R: Size>(
    cells: &Cells,
    weight: &WeightInPlace<E>,
    shape: &WeightShape,
    packed: &mut PackedWeights<S, R>,
    #[define(E, S)] _types: [ElemType; 2],
) {
    let cell = cells.claim();
    let (group, column_run) = shape.by_column_runs.div_mod(cell.batch);
    let row = shape.rows.place(cell.channel);
    let row_exists = (cell.channel < shape.rows.count) & (row.channel < shape.channels);
    let mut run = Vector::<S, R>::zero();
    #[unroll]
    for lane in 0..R::value() {
        let index = column_run * R::value() + lane;
        let index = if comptime![shape.shuffled] { unshuffled(index, R::value()) } else { index };
        let column = shape.columns.place(index);
        let mut tap = Sequence::<usize>::new();
        let mut exists = row_exists & (index < shape.columns.count);
        #[unroll]
        for axis in 0..3usize {
            tap.push(row.position[axis] * shape.merged[axis] + column.position[axis]);
            exists &= tap[axis] < shape.kernel[axis];
        }
        let offset = group * weight.group_stride
            + weight.values.channel_offset(column.channel, row.channel)
            + weight.values.spatial_offset(&tap);
        if exists {
            run.insert(lane, weight.values.element::<S>(offset));
        }
    }
    let index = packed.row(group, cell.channel) + column_run;
    packed.runs[index] = run;
}
