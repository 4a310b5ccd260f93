//! Checking, planning and launching one im2col.

use conv_core::{
    Error, Operand, Plan, Policy, Result, Variant,
    internal::{
        Axis, CHANNEL, CellGrid, Dispatch, Layout, Operands, Output, Runs, StridedLaunch,
        WindowGeometry, WindowLaunch, choose, describe, element_count, expect_float,
        expect_loops_finish, nested_iterations, not_offered, widest_vector, window_reach,
    },
    tensor::{MemoryOrder, TensorHandle},
};
use cubecl::prelude::Client;

use crate::kernel::im2col;

pub fn matrix_shape(geometry: &WindowGeometry) -> Result<[usize; 2]> {
    let [batch, channels] = [0, 1].map(|axis| geometry.output_shape[axis]);
    let rows = geometry.axes.iter().map(|axis| axis.output).product::<usize>() * batch;
    let columns =
        geometry.axes.iter().try_fold(channels, |columns, axis| columns.checked_mul(axis.kernel));
    let shape = [rows, columns.ok_or(Error::Overflow { operand: Operand::Output, axis: 1 })?];
    element_count(Operand::Output, &shape).map(|_| shape)
}

/// The matrix's first tap, seen as an image of `[N, C, *windows]`.
fn first_tap(matrix: &Layout, input: &Layout, axes: &[Axis; 3]) -> Layout {
    let [row, column, ..] = matrix.strides;
    let [depth, height, width] = axes.map(|axis| axis.output);
    let [batch, channels, ..] = input.shape;
    // A product can only overflow on an axis that is 1 long, where the stride goes unused.
    let rows = |count: usize| count.saturating_mul(row);
    let strides = [rows(depth * height * width), column, rows(height * width), rows(width), row];
    Layout::new(&[batch, channels, depth, height, width], &strides, matrix.start, matrix.dtype)
}

pub struct Call<'a> {
    client: &'a Client,
    axes: [Axis; 3],
    input: (&'a TensorHandle, Layout),
    output: Output<'a>,
    first_tap: Layout,
    runs: Runs,
    run: usize,
    cells: CellGrid,
    dispatch: Dispatch,
}

impl<'a> Call<'a> {
    pub fn new(
        client: &'a Client,
        policy: &Policy,
        geometry: &WindowGeometry,
        input: &'a TensorHandle,
        output: Option<&'a TensorHandle>,
    ) -> Result<Self> {
        let (axes, shape) = (geometry.axes, matrix_shape(geometry)?);
        expect_float(Operand::Input, input.dtype)?;
        let mut operands = Operands::new(client);
        let input_layout = operands.input(Operand::Input, input)?;
        let output = operands.output(
            Operand::Output,
            output,
            &shape,
            input.dtype,
            MemoryOrder::ChannelsFirst,
        )?;
        let first_tap = first_tap(&output.layout(), &input_layout, &axes);

        let device = client.properties();
        expect_loops_finish(device, nested_iterations(axes.map(|axis| axis.kernel)))?;
        let (runs, run) = choose(policy, &[Variant::VectorChannels, Variant::Scalar], |variant| {
            if !crate::VARIANTS.contains(&variant) {
                return not_offered(variant);
            }
            let runs = Runs::new(variant, widest_vector(device, input.dtype))?;
            Ok((
                runs,
                runs.expect_vectors(
                    runs.widest_access(&input_layout).max(runs.widest_access(&first_tap)),
                )?,
            ))
        })?;
        let cells =
            CellGrid::new(first_tap.shape, input_layout.lane_axis()).with_runs(CHANNEL, run);
        let dispatch = Dispatch::flat(
            device,
            cells.count(),
            [&input_layout, &output.layout()],
            window_reach(&axes),
        )?;
        Ok(Self {
            client,
            axes,
            input: (input, input_layout),
            output,
            first_tap,
            runs,
            run,
            cells,
            dispatch,
        })
    }

    pub fn plan(&self) -> Plan {
        describe(
            self.runs.variant,
            0,
            [(format!("copy {} channels of a window a unit", self.run), &self.dispatch)],
        )
    }

    pub fn launch(self) -> TensorHandle {
        let Self {
            client,
            axes,
            input: (input, input_layout),
            output,
            first_tap,
            runs,
            run,
            cells,
            dispatch,
        } = self;
        let tap_stride = input_layout.shape[CHANNEL] * output.layout().strides[1];
        let output = output.into_tensor(client);
        if dispatch.is_empty() {
            return output;
        }
        // SAFETY: `Operands` found both tensors inside their buffers, the access widths divide the
        // layouts and the channels, and the kernel masks taps outside the input.
        unsafe {
            im2col::launch_unchecked(
                client,
                dispatch.count(),
                dispatch.dim(),
                dispatch.address,
                run,
                runs.widest_access(&input_layout),
                runs.widest_access(&first_tap),
                cells.arg(),
                WindowLaunch::of(&axes),
                StridedLaunch::bind(input, &input_layout),
                StridedLaunch::bind(&output, &first_tap),
                tap_stride,
                input.dtype,
            );
        }
        output
    }
}
