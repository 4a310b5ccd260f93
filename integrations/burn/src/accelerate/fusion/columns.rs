//! Burn's `unfold4d`. Without padding or dilation it reaches a stream as two unfoldings of one axis
//! each, a permutation and a reshape. With them it is a convolution, and is taken over as that.

use burn_ir::{BaseOperationIr as Base, OperationIr, TensorStatus};
use conv_core::tensor::MemoryOrder;

use super::{claim::Claim, names::UNFOLD_AXES};
use crate::ops::Unfold2d;

const STEPS: usize = 4;

/// Whether these are the first steps of one, each of which is the only reader of the step before.
pub fn begins(operations: &[OperationIr]) -> bool {
    let is_step = |(index, operation): (usize, &OperationIr)| match (index, operation) {
        (0, OperationIr::BaseFloat(Base::Unfold(step))) => {
            step.dim == 2 && step.input.shape.rank() == 4
        }
        (1, OperationIr::BaseFloat(Base::Unfold(step))) => step.dim == 3,
        // Burn 0.22.1 files a float tensor's permutation under the integers.
        (
            2,
            OperationIr::BaseFloat(Base::Permute(step)) | OperationIr::BaseInt(Base::Permute(step)),
        ) => step.axes == UNFOLD_AXES,
        (3, OperationIr::BaseFloat(Base::Reshape(step))) => step.out.shape.rank() == 3,
        _ => false,
    };
    let is_chained = |[before, after]: &[OperationIr; 2]| {
        let (written, read) = (before.outputs().next(), after.inputs().next());
        written.zip(read).is_some_and(|(written, read)| {
            written.id == read.id && read.status == TensorStatus::ReadWrite
        })
    };
    operations.iter().enumerate().all(is_step) && operations.array_windows().all(is_chained)
}

pub fn claim(operations: &[OperationIr]) -> Option<Claim> {
    use OperationIr::BaseFloat;
    let [
        BaseFloat(Base::Unfold(rows)),
        BaseFloat(Base::Unfold(columns)),
        _,
        BaseFloat(Base::Reshape(matrix)),
    ] = operations.get(..STEPS).filter(|steps| begins(steps))?
    else {
        return None;
    };
    let unfold = Unfold2d::new([rows.size, columns.size]).stride([rows.step, columns.step]);
    let (input, output) = (rows.input.clone(), matrix.out.clone());
    let claim = Claim::new(move |stage| {
        let (unfold, input) = (unfold.policy(stage.policy()), stage.read(&input)?);
        stage.write([&output], MemoryOrder::ChannelsFirst, |client, results| {
            unfold.forward_into(client, &input, &results[0])
        })
    });
    Some(Claim { length: STEPS, ..claim })
}
