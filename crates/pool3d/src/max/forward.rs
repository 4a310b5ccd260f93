//! Checking, planning and launching a max pool's forward pass.

use conv_core::{
    Operand, Plan, Result,
    internal::{
        Axis, CellGrid, Dispatch, Layout, Operands, Output, Runs, StridedLaunch, WIDTH,
        WindowLaunch, choose, describe, dividing_width, expect_float, expect_loops_finish,
        nested_iterations, streaming_preference, unavailable, widest_vector, window_reach,
    },
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::prelude::{Client, DeviceProperties};

use super::{
    MaxPool,
    forward_kernel::{Segment, max_pool},
};
use crate::{IndexType, indices::expect_index_type};

/// A segment lives in registers and its taps are unrolled, so it must stay short.
const LONGEST_SEGMENT: usize = 64;

pub struct Forward<'a> {
    client: &'a Client,
    axes: [Axis; 3],
    input: (&'a TensorHandle, Layout),
    output: Output<'a>,
    indices: Option<(&'a TensorHandle, Layout)>,
    kernel: Kernel,
}

struct Kernel {
    runs: Runs,
    run: usize,
    segment: Option<Segment>,
    cells: CellGrid,
    dispatch: Dispatch,
}

pub fn allocate_indices(
    client: &Client,
    input: &TensorHandle,
    shape: &[usize],
    index_type: IndexType,
) -> Result<TensorHandle> {
    let order = MemoryOrder::of(input);
    Ok(Operands::new(client)
        .output(Operand::Indices, None, shape, index_type.dtype(), order)?
        .into_tensor(client))
}

impl<'a> Forward<'a> {
    pub fn new<const D: usize>(
        pool: &MaxPool<D>,
        client: &'a Client,
        input: &'a TensorHandle,
        output: Option<&'a TensorHandle>,
        indices: Option<&'a TensorHandle>,
    ) -> Result<Self> {
        let geometry = pool.args.geometry(input.shape())?;
        let (axes, shape, order) = (geometry.axes, &geometry.output_shape, MemoryOrder::of(input));
        expect_float(Operand::Input, input.dtype)?;
        let mut operands = Operands::new(client);
        let input_layout = operands.input(Operand::Input, input)?;
        let output = operands.output(Operand::Output, output, shape, input.dtype, order)?;
        let check_indices = |tensor: &'a TensorHandle| -> Result<_> {
            expect_index_type(tensor.dtype, input_layout.spatial().iter().product())?;
            Ok((
                tensor,
                operands
                    .output(Operand::Indices, Some(tensor), shape, tensor.dtype, order)?
                    .layout(),
            ))
        };
        let indices = indices.map(check_indices).transpose()?;

        let device = client.properties();
        expect_loops_finish(device, nested_iterations(axes.map(|axis| axis.kernel)))?;
        let kernel = choose(&pool.policy, streaming_preference(&input_layout), |variant| {
            let runs = Runs::new(variant, widest_vector(device, input.dtype))?;
            Kernel::new(
                device,
                runs,
                &axes,
                &input_layout,
                &output.layout(),
                indices.as_ref().map(|(_, layout)| layout),
            )
        })?;
        Ok(Self { client, axes, input: (input, input_layout), output, indices, kernel })
    }

    pub fn plan(&self) -> Plan {
        let Kernel { runs, run, dispatch, .. } = &self.kernel;
        describe(runs.variant, 0, [(format!("pool {run} windows a unit"), dispatch)])
    }

    pub fn launch(self) -> TensorHandle {
        let Self { client, axes, input: (input, input_layout), output, indices, kernel } = self;
        let Kernel { runs, run, segment, cells, dispatch } = kernel;
        let output_layout = output.layout();
        let output = output.into_tensor(client);
        if dispatch.is_empty() {
            return output;
        }
        // SAFETY: `Operands` found every tensor inside its buffer, the access widths divide the
        // layouts, and the kernel masks taps outside the input and lanes past the output.
        unsafe {
            max_pool::launch_unchecked(
                client,
                dispatch.count(),
                dispatch.dim(),
                dispatch.address,
                run,
                runs.widest_access(&input_layout),
                runs.widest_access(&output_layout),
                indices.map_or(1, |(_, layout)| runs.access_width(&layout, run)),
                cells.arg(),
                WindowLaunch::of(&axes),
                StridedLaunch::bind(input, &input_layout),
                StridedLaunch::bind(&output, &output_layout),
                indices.map(|(tensor, layout)| StridedLaunch::bind(tensor, &layout)).into(),
                output_layout.shape[WIDTH],
                f32::NEG_INFINITY,
                segment,
                [input.dtype, indices.map_or(i32::TYPE, |(tensor, _)| tensor.dtype)],
            );
        }
        output
    }
}

impl Kernel {
    fn new(
        device: &DeviceProperties,
        runs: Runs,
        axes: &[Axis; 3],
        input: &Layout,
        output: &Layout,
        indices: Option<&Layout>,
    ) -> Result<Self> {
        let (load, store) = (runs.widest_access(input), runs.widest_access(output));
        let mut run = runs.expect_vectors(load.max(store))?;
        let mut segment = None;
        if runs.axis == WIDTH {
            let width = axes[2];
            // The shortest run that lets every segment start at the same place in a vector.
            run = store.max(load / dividing_width(width.stride, load));
            if width.stride.saturating_mul(run).saturating_add(width.span()) > LONGEST_SEGMENT {
                return unavailable(
                    runs.variant,
                    "the windows of one vector span more than 64 elements",
                );
            }
            segment = Some(Segment::new(width, run, load));
        }
        let cells = CellGrid::new(output.shape, input.lane_axis()).with_runs(runs.axis, run);
        let tensors = [input, output].into_iter().chain(indices);
        let positions = input.spatial().iter().product();
        let dispatch =
            Dispatch::flat(device, cells.count(), tensors, window_reach(axes).max(positions))?;
        Ok(Self { runs, run, segment, cells, dispatch })
    }
}
