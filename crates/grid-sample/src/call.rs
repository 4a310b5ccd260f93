//! Checking, planning and launching one grid sample.

use conv_core::{
    Operand, Plan, Policy, Result, SampleArgs,
    internal::{
        CHANNEL, CellGrid, Dispatch, Layout, Operands, Output, Runs, StridedLaunch, WIDTH, choose,
        describe, expect_float, expect_type, streaming_preference, widest_vector,
    },
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::{Client, DeviceProperties};

use crate::{
    footprint::InputAxisLaunch,
    kernel::{Blueprint, grid_sample},
};

/// The channels that share one unit's weights, where its run does not lie along them.
const CHANNELS_IN_A_UNIT: usize = 16;

pub struct Call<'a> {
    client: &'a Client,
    args: SampleArgs,
    input: (&'a TensorHandle, Layout),
    grid: (&'a TensorHandle, Layout),
    output: Output<'a>,
    kernel: Kernel,
}

struct Kernel {
    runs: Runs,
    run: usize,
    load_width: usize,
    grid_width: usize,
    blueprint: Blueprint,
    cells: CellGrid,
    dispatch: Dispatch,
}

impl<'a> Call<'a> {
    pub fn new(
        client: &'a Client,
        args: SampleArgs,
        policy: &Policy,
        output_shape: &[usize],
        input: &'a TensorHandle,
        grid: &'a TensorHandle,
        output: Option<&'a TensorHandle>,
    ) -> Result<Self> {
        expect_float(Operand::Input, input.dtype)?;
        if grid.dtype != input.dtype {
            expect_type(Operand::Grid, f32::TYPE, grid.dtype)?;
        }
        let mut operands = Operands::new(client);
        let input_layout = operands.input(Operand::Input, input)?;
        let grid_layout = coordinates_as_channels(grid, operands.input(Operand::Grid, grid)?.start);
        let output = operands.output(
            Operand::Output,
            output,
            output_shape,
            input.dtype,
            MemoryOrder::of(input),
        )?;

        let device = client.properties();
        let kernel = choose(policy, streaming_preference(&output.layout()), |variant| {
            let runs = Runs::new(variant, widest_vector(device, input.dtype))?;
            Kernel::new(device, runs, [&input_layout, &grid_layout, &output.layout()])
        })?;
        Ok(Self {
            client,
            args,
            input: (input, input_layout),
            grid: (grid, grid_layout),
            output,
            kernel,
        })
    }

    pub fn plan(&self) -> Plan {
        let Kernel { runs, blueprint, dispatch, .. } = &self.kernel;
        let job = format!(
            "sample {} points by up to {} channels a unit",
            blueprint.points, blueprint.channels
        );
        describe(runs.variant, 0, [(job, dispatch)])
    }

    pub fn launch(self) -> TensorHandle {
        let Self {
            client,
            args,
            input: (input, input_layout),
            grid: (grid, grid_layout),
            output,
            kernel,
        } = self;
        let Kernel { runs, run, load_width, grid_width, blueprint, cells, dispatch } = kernel;
        let output_layout = output.layout();
        let output = output.into_tensor(client);
        if dispatch.is_empty() {
            return output;
        }
        let x_first = input_layout.spatial().into_iter().rev().take(blueprint.rank);
        // SAFETY: `Operands` found every tensor inside its buffer, the access widths divide the
        // layouts, and each tap is compared with the input's size as an integer before it is read.
        unsafe {
            grid_sample::launch_unchecked(
                client,
                dispatch.count(),
                dispatch.dim(),
                dispatch.address,
                run,
                load_width,
                grid_width,
                runs.widest_access(&output_layout),
                cells.arg(),
                x_first.map(|size| InputAxisLaunch::of(size, args)).collect(),
                input_layout.shape[CHANNEL],
                StridedLaunch::bind(input, &input_layout),
                StridedLaunch::bind(grid, &grid_layout),
                StridedLaunch::bind(&output, &output_layout),
                blueprint,
                [input.dtype, grid.dtype],
            );
        }
        output
    }
}

impl Kernel {
    fn new(device: &DeviceProperties, runs: Runs, tensors: [&Layout; 3]) -> Result<Self> {
        let [input, grid, output] = tensors;
        let load_width = if runs.axis == CHANNEL { runs.widest_access(input) } else { 1 };
        let run = runs.expect_vectors(load_width.max(runs.widest_access(output)))?;
        let points = if runs.axis == WIDTH { run } else { 1 };
        let channels = if run > points { run } else { CHANNELS_IN_A_UNIT };
        let blueprint = Blueprint { rank: grid.shape[CHANNEL], points, channels };
        let grid_width = if run > 1 {
            grid_vector_width(grid, points, widest_vector(device, grid.dtype))
        } else {
            1
        };

        let cells = CellGrid::new(output.shape, output.lane_axis())
            .with_runs(CHANNEL, channels)
            .with_runs(WIDTH, points);
        let dispatch = Dispatch::flat(device, cells.count(), tensors, 0)?;
        Ok(Self { runs, run, load_width, grid_width, blueprint, cells, dispatch })
    }
}

/// The grid as an image of `[N, rank, *points]`.
fn coordinates_as_channels(grid: &TensorHandle, start: usize) -> Layout {
    let (mut shape, mut strides) = (grid.shape().clone(), grid.strides().clone());
    shape[1..].rotate_right(1);
    strides[1..].rotate_right(1);
    Layout::new(&shape, &strides, start, grid.dtype)
}

/// The widest vector in which the coordinates of `points` neighbouring points can be read.
fn grid_vector_width(grid: &Layout, points: usize, widest: usize) -> usize {
    let rank = grid.shape[CHANNEL];
    if points == 1 {
        return grid.vector_width(CHANNEL, widest);
    }
    if grid.strides[WIDTH] != rank {
        return 1;
    }
    let mut neighbours = *grid;
    neighbours.shape[CHANNEL] = rank * points;
    neighbours.strides[WIDTH] = rank * points;
    neighbours.vector_width(CHANNEL, widest)
}
