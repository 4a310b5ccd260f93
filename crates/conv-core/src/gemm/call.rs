//! One checked and planned call, ready to launch.

use cubecl::prelude::Client;

use super::{
    coordinates::GatherLaunch,
    epilogue::EpilogueLaunch,
    problem::Problem,
    registers::register_gemm,
    scalar::{output_cells, scalar_convolution},
    selection::{GemmPlan, SUM, Tiling},
    tile::{Multiply, TilesLaunch},
    tiled::tiled_gemm,
};
use crate::{
    Operand, Plan, Policy, Result,
    internal::{ConvGeometry, Operands, Output, StridedLaunch, expect_float, expect_type},
    tensor::{MemoryOrder, TensorHandle},
};

pub struct Call<'a> {
    client: &'a Client,
    problem: Problem,
    plan: GemmPlan,
    source: &'a TensorHandle,
    weight: &'a TensorHandle,
    bias: Option<&'a TensorHandle>,
    output: Output<'a>,
}

impl<'a> Call<'a> {
    /// The forward pass of either convolution. `geometry` comes from this input and weight.
    pub fn forward(
        client: &'a Client,
        policy: &Policy,
        geometry: &ConvGeometry,
        input: &'a TensorHandle,
        weight: &'a TensorHandle,
        bias: Option<&'a TensorHandle>,
        output: Option<&'a TensorHandle>,
    ) -> Result<Self> {
        let (dtype, shape) = (input.dtype, &geometry.output_shape);
        expect_float(Operand::Input, dtype)?;
        expect_type(Operand::Weight, dtype, weight.dtype)?;
        let mut operands = Operands::new(client);
        let input_layout = operands.input(Operand::Input, input)?;
        let weight_layout = operands.input(Operand::Weight, weight)?;
        let bias_layout = bias
            .map(|bias| operands.matching(Operand::Bias, bias, &shape[1..2], dtype))
            .transpose()?;
        let output =
            operands.output(Operand::Output, output, shape, dtype, MemoryOrder::of(input))?;

        let problem =
            Problem::forward(geometry, input_layout, weight_layout, bias_layout, output.layout());
        let plan = GemmPlan::new(client.properties(), policy, &problem)?;
        Ok(Self { client, problem, plan, source: input, weight, bias, output })
    }

    pub fn plan(&self) -> Plan {
        self.plan.describe()
    }

    /// Queues the launches and returns the tensor that they write.
    pub fn launch(self) -> TensorHandle {
        let Self { client, problem, plan, source, weight, bias, output } = self;
        let output = output.into_tensor(client);
        let dispatch = &plan.dispatch;
        if dispatch.is_empty() {
            return output;
        }
        let (count, dim, address) = (dispatch.count(), dispatch.dim(), dispatch.address);
        let gather = GatherLaunch::of(&problem);

        let Some(Tiling { blueprint, packing, load_width, store_width }) = plan.tiling else {
            // SAFETY: `Operands` found every tensor inside its buffer, the geometry matches their
            // shapes, and the kernel skips taps outside the source.
            unsafe {
                scalar_convolution::launch_unchecked(
                    client,
                    count,
                    dim,
                    address,
                    output_cells(&problem).arg(),
                    gather,
                    problem.columns(),
                    StridedLaunch::bind(source, &problem.source),
                    StridedLaunch::bind(weight, &problem.weight),
                    problem.weight_group_stride,
                    EpilogueLaunch::bind(&problem, &output, bias),
                    [source.dtype, SUM],
                );
            }
            return output;
        };

        let packed = packing.launch(client, &problem, weight);
        // The two kernels take the same arguments, each with types of its own.
        macro_rules! launch {
            ($kernel:ident, $types:expr) => {
                $kernel::launch_unchecked(
                    client,
                    count,
                    dim,
                    address,
                    load_width,
                    blueprint.run,
                    store_width,
                    TilesLaunch::of(&problem, blueprint.tile()),
                    gather,
                    StridedLaunch::bind(source, &problem.source),
                    packing.bind(&problem, packed),
                    EpilogueLaunch::bind(&problem, &output, bias),
                    blueprint,
                    $types,
                )
            };
        }
        // SAFETY: as above. The plan's vector widths divide the layouts, the packed weights are
        // padded to the tile, and the kernels mask every row, column and channel past the last.
        unsafe {
            match blueprint.multiply {
                Multiply::Registers { .. } => launch!(register_gemm, [source.dtype, SUM]),
                _ => launch!(tiled_gemm, [source.dtype, packing.dtype, SUM]),
            }
        }
        output
    }
}
