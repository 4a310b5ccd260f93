//! Checking one move between an image and its columns.

use conv_core::{
    Error, Operand, Result,
    internal::{Call, Operands, Target},
    tensor::{Element, MemoryOrder, TensorHandle},
};
use cubecl::{
    ir::FloatKind,
    prelude::{Client, ElemType},
};

use crate::{
    order::Order,
    plan::{Direction, Planner},
    problem::Problem,
};

/// What errors call the tensor that a call reads, and the one that it writes.
pub type Roles = (Operand, Operand);
pub const FORWARD: Roles = (Operand::Input, Operand::Output);
pub const BACKWARD: Roles = (Operand::GradOutput, Operand::GradInput);

pub fn call<'a>(
    client: &'a Client,
    problem: Problem,
    direction: Direction,
    (source_role, result_role): Roles,
    source: &'a TensorHandle,
    result: Target<'a>,
) -> Result<Call<'a>> {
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

    let (image, columns) = oriented(spreads, read, result);
    let planner = Planner { device: operands.device, problem, direction, image, columns, summed };
    operands.schedule(planner.problem.policy, |schedule| planner.schedule(schedule))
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
