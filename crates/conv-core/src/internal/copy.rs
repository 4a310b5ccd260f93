//! Copying a tensor to another layout. The kernel is bound by memory.
//!
//! Axes are put in the target's order, so neighbouring units write neighbours. On a processor a
//! unit copies a long piece of a row, in a loop that the compiler vectorises.

use std::cmp::Reverse;

use cubecl::prelude::*;

use super::{
    Call, CellGrid, Cells, DeviceKind, Dispatch, Layout, Operands, Schedule, Strided, Target,
    WIDTH, launch, transpose::transpose,
};
use crate::{
    Operand, Policy, Result,
    tensor::{MemoryOrder, TensorHandle},
};

/// The elements of a row that a processor's unit copies.
const PIECE: usize = 256;

/// Which kernel a copy takes.
#[derive(Clone, Copy, Debug)]
pub enum Copying {
    /// The best for its layouts.
    Fastest,
    /// One that serves every layout, and suits copies of about this many elements.
    Alike(usize),
}

/// For tensors of at most five axes.
pub fn copy_call<'a>(
    client: &'a Client,
    input: &'a TensorHandle,
    output: &'a TensorHandle,
    copying: Copying,
) -> Result<Call<'a>> {
    let (mut operands, given) = (Operands::new(client), Target::<()>::Given(output));
    let source = operands.input(Operand::Input, input)?;
    let target = operands.output(
        Operand::Output,
        given,
        input.shape(),
        input.dtype,
        MemoryOrder::default(),
    )?;
    operands.schedule(Policy::new(), |schedule| copy(schedule, "copy", [&source, &target], copying))
}

/// The tensors have one shape and one type.
pub fn copy(
    schedule: &mut Schedule,
    job: &str,
    tensors: [&Layout; 2],
    copying: Copying,
) -> Result<()> {
    let (device, [source, target]) = (schedule.device, in_target_order(tensors));
    let is_processor = device.kind == DeviceKind::Processor;
    let turned = (0..WIDTH).find(|&axis| source.strides[axis] == 1);
    if let (Copying::Fastest, false, Some(axis)) = (copying, is_processor, turned) {
        return transpose(schedule, job, [source, target], axis);
    }
    let (widest, elements) = match copying {
        Copying::Alike(elements) => (1, elements),
        Copying::Fastest if is_processor => (1, target.index_bound()),
        Copying::Fastest => (device.widest_vector(target.dtype), target.index_bound()),
    };
    let width = source.vector_width(WIDTH, target.vector_width(WIDTH, widest));
    let piece = if is_processor { PIECE } else { width };
    let cells = CellGrid::new(target.shape, WIDTH).with_runs(WIDTH, piece);
    let units = Dispatch::units(device, elements);
    let dispatch = Dispatch::new(device, cells.count().div_ceil(units), units, tensors, 0)?;
    // SAFETY: the cells are the tensors' own, the width divides both layouts, and a piece ends with its row.
    schedule.push(job, dispatch, move |on| unsafe {
        launch!(copy_pieces, on;
            width,
            cells.arg(),
            on.bind(&source),
            on.bind(&target),
            target.shape[WIDTH],
            piece,
            target.dtype,
        );
    });
    Ok(())
}

/// Both tensors with the target's fastest axis last, and with axes joined where both step evenly.
fn in_target_order([source, target]: [&Layout; 2]) -> [Layout; 2] {
    let mut order = [0, 1, 2, 3, 4];
    order.sort_by_key(|&axis| Reverse(target.strides[axis]));
    let (mut shape, mut strides, mut last) = ([1usize; 5], [[0usize; 5]; 2], WIDTH);
    for axis in order.into_iter().rev().filter(|&axis| target.shape[axis] != 1) {
        let steps = [source.strides[axis], target.strides[axis]];
        if shape[last] == 1
            || steps != strides.map(|strides| strides[last].saturating_mul(shape[last]))
        {
            last -= usize::from(shape[last] != 1);
            [strides[0][last], strides[1][last]] = steps;
        }
        shape[last] *= target.shape[axis];
    }
    [source.with_axes(&shape, &strides[0]), target.with_axes(&shape, &strides[1])]
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn copy_pieces<E: Numeric, N: Size>(
    cells: &Cells,
    source: &Strided<E, N>,
    target: &mut Strided<E, N>,
    row_length: usize,
    #[comptime] piece: usize,
    #[define(E)] _type: ElemType,
) {
    let cell = cells.claim();
    let (from, to) = (source.offset(&cell), target.offset(&cell));
    for index in range_stepped(0, min(row_length - cell.position[2], piece), N::value()) {
        let values = source.read::<E, N>(from + index * source.stride(WIDTH), 0);
        let offset = to + index * target.stride(WIDTH);
        target.write::<E, N>(offset, 0, values);
    }
}
