//! Checking, planning and launching a max pool's backward pass.

use conv_core::{
    Operand, Plan, Result,
    internal::{
        Axis, CHANNEL, CellGrid, Dispatch, Layout, Operands, Output, Runs, StridedLaunch, choose,
        describe, expect_float, expect_image, expect_loops_finish, nested_iterations,
        streaming_preference, widest_vector, window_reach,
    },
    tensor::{MemoryOrder, TensorHandle},
};
use cubecl::prelude::{Client, DeviceProperties};

use super::{
    MaxPool,
    backward_kernel::{CoveringLaunch, max_pool_backward},
};
use crate::indices::expect_index_type;

pub struct Backward<'a> {
    client: &'a Client,
    axes: [Axis; 3],
    grad_output: (&'a TensorHandle, Layout),
    indices: (&'a TensorHandle, Layout),
    grad_input: Output<'a>,
    kernel: Kernel,
}

struct Kernel {
    runs: Runs,
    run: usize,
    /// The part of a run that one window's gradient and index are loaded for.
    loaded: usize,
    cells: CellGrid,
    dispatch: Dispatch,
}

impl<'a> Backward<'a> {
    pub fn allocating<const D: usize>(
        pool: &MaxPool<D>,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        indices: &'a TensorHandle,
        input_size: [usize; D],
    ) -> Result<Self> {
        expect_image(Operand::GradOutput, grad_output.shape(), D)?;
        let input_shape = [&grad_output.shape()[..2], &input_size].concat();
        Self::new(pool, client, grad_output, indices, &input_shape, None)
    }

    pub fn new<const D: usize>(
        pool: &MaxPool<D>,
        client: &'a Client,
        grad_output: &'a TensorHandle,
        indices: &'a TensorHandle,
        input_shape: &[usize],
        grad_input: Option<&'a TensorHandle>,
    ) -> Result<Self> {
        expect_image(Operand::GradInput, input_shape, D)?;
        let geometry = pool.args.geometry(input_shape)?;
        let (axes, shape, dtype) = (geometry.axes, &geometry.output_shape, grad_output.dtype);
        expect_float(Operand::GradOutput, dtype)?;
        expect_index_type(indices.dtype, input_shape[2..].iter().product())?;
        let mut operands = Operands::new(client);
        let gradient_layout = operands.matching(Operand::GradOutput, grad_output, shape, dtype)?;
        let index_layout = operands.matching(Operand::Indices, indices, shape, indices.dtype)?;
        let grad_input = operands.output(
            Operand::GradInput,
            grad_input,
            input_shape,
            dtype,
            MemoryOrder::of(grad_output),
        )?;

        let device = client.properties();
        let kernel = choose(&pool.policy, streaming_preference(&grad_input.layout()), |variant| {
            let runs = Runs::new(variant, widest_vector(device, dtype))?;
            Kernel::new(
                device,
                runs,
                &axes,
                [&gradient_layout, &index_layout, &grad_input.layout()],
            )
        })?;
        Ok(Self {
            client,
            axes,
            grad_output: (grad_output, gradient_layout),
            indices: (indices, index_layout),
            grad_input,
            kernel,
        })
    }

    pub fn plan(&self) -> Plan {
        let Kernel { runs, run, dispatch, .. } = &self.kernel;
        describe(runs.variant, 0, [(format!("gather {run} gradients a unit"), dispatch)])
    }

    pub fn launch(self) -> TensorHandle {
        let Self {
            client,
            axes,
            grad_output: (grad_output, gradient_layout),
            indices: (indices, index_layout),
            grad_input,
            kernel,
        } = self;
        let Kernel { runs, run, loaded, cells, dispatch } = kernel;
        let result_layout = grad_input.layout();
        let grad_input = grad_input.into_tensor(client);
        if dispatch.is_empty() {
            return grad_input;
        }
        // SAFETY: `Operands` found every tensor inside its buffer, the access widths divide the
        // layouts, and the kernel visits only windows that exist.
        unsafe {
            max_pool_backward::launch_unchecked(
                client,
                dispatch.count(),
                dispatch.dim(),
                dispatch.address,
                run,
                runs.access_width(&gradient_layout, loaded),
                runs.access_width(&index_layout, loaded),
                runs.widest_access(&result_layout),
                cells.arg(),
                axes.map(CoveringLaunch::of).into(),
                StridedLaunch::bind(grad_output, &gradient_layout),
                StridedLaunch::bind(indices, &index_layout),
                StridedLaunch::bind(&grad_input, &result_layout),
                runs.axis,
                [grad_output.dtype, indices.dtype],
            );
        }
        grad_input
    }
}

impl Kernel {
    fn new(
        device: &DeviceProperties,
        runs: Runs,
        axes: &[Axis; 3],
        tensors: [&Layout; 3],
    ) -> Result<Self> {
        let [grad_output, _, grad_input] = tensors;
        let along_channels = runs.axis == CHANNEL;
        let load = if along_channels { runs.widest_access(grad_output) } else { 1 };
        let run = runs.expect_vectors(load.max(runs.widest_access(grad_input)))?;
        let windows =
            axes.map(|axis| axis.span().saturating_add(run).div_ceil(axis.stride).min(axis.output));
        expect_loops_finish(device, nested_iterations(windows))?;

        let cells =
            CellGrid::new(grad_input.shape, grad_input.lane_axis()).with_runs(runs.axis, run);
        let reach = window_reach(axes).saturating_mul(2).max(grad_input.spatial().iter().product());
        let dispatch = Dispatch::flat(device, cells.count(), tensors, reach)?;
        Ok(Self { runs, run, loaded: if along_channels { run } else { 1 }, cells, dispatch })
    }
}
