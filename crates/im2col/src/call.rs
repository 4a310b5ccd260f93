//! Checking and launching one move between an image and its columns.

use conv_core::{
    Error, Operand, Plan, Result, Variant,
    internal::{CHANNEL, Layout, Operands, Output, StridedLaunch, launch},
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::{
    ir::FloatKind,
    prelude::{Client, ElemType},
};

use crate::{
    kernel::{ColumnsLaunch, WindowLaunch, spread_by_channel, spread_by_column, sum_columns},
    order::Order,
    problem::Problem,
    schedule::{Direction, Planner, Schedule},
};

/// What errors call the tensor that a call reads, and the one that it writes.
pub type Roles = (Operand, Operand);
pub const FORWARD: Roles = (Operand::Input, Operand::Output);
pub const BACKWARD: Roles = (Operand::GradOutput, Operand::GradInput);

pub struct Call<'a> {
    client: &'a Client,
    problem: Problem,
    direction: Direction,
    source: &'a TensorHandle,
    result: Output<'a>,
    image: Layout,
    summed: ElemType,
    schedule: Schedule,
}

impl<'a> Call<'a> {
    pub fn new(
        client: &'a Client,
        problem: Problem,
        direction: Direction,
        (source_role, result_role): Roles,
        source: &'a TensorHandle,
        result: Option<&'a TensorHandle>,
    ) -> Result<Self> {
        let (dtype, spreads) = (source.dtype, direction == Direction::Spread);
        let summed = sum_type(source_role, dtype)?;
        let columns_shape = problem.columns_shape()?;
        let (source_shape, result_shape) = oriented(spreads, &problem.image, &columns_shape);
        // A matrix's channels are its fastest columns, and so they are its image's fastest axis.
        let order = match problem.order {
            Order::Gemm if !spreads => MemoryOrder::ChannelsLast,
            _ => MemoryOrder::of(source),
        };
        let mut operands = Operands::new(client);
        let read = operands.matching(source_role, source, source_shape, dtype)?;
        let result = operands.output(result_role, result, result_shape, dtype, order)?;

        let (image, columns) = oriented(spreads, read, result.layout());
        let device = client.properties();
        let planner =
            Planner { device, problem: &problem, direction, image: &image, columns: &columns };
        let schedule = planner.schedule()?;
        Ok(Self { client, problem, direction, source, result, image, summed, schedule })
    }

    pub fn plan(&self) -> Plan {
        self.schedule.plan()
    }

    pub fn launch(self) -> TensorHandle {
        let Self { client, problem, direction, source, image: image_layout, .. } = self;
        let Schedule { variant, view, widths, stencil, trips, places, dispatch, .. } =
            self.schedule;
        let result = self.result.into_tensor(client);
        if dispatch.is_empty() {
            return result;
        }
        let spreads = direction == Direction::Spread;
        let (image, columns) = oriented(spreads, source, &result);
        let window = WindowLaunch::of(&problem.axes, trips, !spreads);
        // SAFETY: `Operands` found both tensors inside their buffers, the access widths divide the
        // layouts, and the kernels mask taps outside the image and windows outside the columns.
        unsafe {
            if variant == Variant::VectorTaps {
                let [depth, height, width] = problem.axes.map(|axis| axis.kernel);
                let channel_is_fastest = problem.order == Order::Gemm;
                let digits = match problem.order {
                    Order::Gemm => [height, width, problem.image[1]],
                    Order::Unfold => [depth, height, width],
                };
                launch!(spread_by_column, client, dispatch;
                    widths.run,
                    places.arg(),
                    window,
                    digits.into(),
                    StridedLaunch::bind(image, &image_layout),
                    ColumnsLaunch::bind(&problem, columns, &view),
                    view.shape[CHANNEL],
                    channel_is_fastest,
                    source.dtype,
                );
            } else if spreads {
                launch!(spread_by_channel, client, dispatch;
                    widths.run,
                    widths.image,
                    widths.columns,
                    places.arg(),
                    window,
                    StridedLaunch::bind(image, &image_layout),
                    ColumnsLaunch::bind(&problem, columns, &view),
                    stencil,
                    source.dtype,
                );
            } else {
                launch!(sum_columns, client, dispatch;
                    widths.run,
                    widths.columns,
                    widths.image,
                    places.arg(),
                    window,
                    ColumnsLaunch::bind(&problem, columns, &view),
                    StridedLaunch::bind(image, &image_layout),
                    stencil,
                    direction == Direction::Add,
                    [source.dtype, self.summed],
                );
            }
        }
        result
    }
}

/// Turns (image, columns) into (source, result), or the other way round.
fn oriented<T>(spreads: bool, first: T, second: T) -> (T, T) {
    if spreads { (first, second) } else { (second, first) }
}

/// The type in which overlapping taps are added.
fn sum_type(operand: Operand, found: ElemType) -> Result<ElemType> {
    match found {
        ElemType::Float(FloatKind::F16 | FloatKind::BF16) => Ok(f32::TYPE),
        ElemType::Float(FloatKind::F32 | FloatKind::F64) | ElemType::Int(_) | ElemType::UInt(_) => {
            Ok(found)
        }
        _ => {
            let expected = "f16, bf16, f32, f64 or an integer type";
            Err(Error::UnsupportedType { operand, expected, found })
        }
    }
}
