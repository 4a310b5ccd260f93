//! Burn's matrix product on the processor, as a pointwise convolution with a group for each matrix on the right.

use burn_ir::{FloatOperationIr as Float, OperationIr};
use conv_core::{ConvArgs, gemm::Convolution, internal::EitherArgs};

use super::{
    claim::{Claim, Sums},
    epilogue::Terms,
    layer::Layer,
    stage::lacks,
};
use crate::accelerate::lazy::Value;

pub fn claim(operations: &[OperationIr]) -> Option<Claim> {
    let OperationIr::Float(_, Float::Matmul(call)) = operations.first()?.clone() else {
        return None;
    };
    let sums = Sums { tensor: call.out.clone(), has_bias: false, is_matrix: true };
    Some(Claim::with_epilogue(sums, move |stage, epilogue| {
        let (left, right) = (stage.value(&call.lhs)?, stage.value(&call.rhs)?);
        let shape = stage.shape(&call.out).to_vec();
        let ([batch @ .., height, columns], [.., inner]) = (&shape[..], left.shape()) else {
            return Err(lacks("a product of vectors"));
        };
        let (height, inner, columns, matrices) =
            (*height, *inner, *columns, batch.iter().product::<usize>());
        if matrices * height * inner * columns == 0 {
            return Err(lacks("an empty product"));
        }
        let (groups, right) = match right.count() == inner * columns {
            true => (1, right),
            false => (matrices, right.broadcast(&[batch, &[inner, columns]].concat())),
        };
        let (rows, left) =
            (matrices / groups * height, left.broadcast(&[batch, &[height, inner]].concat()));
        let turned = |value: Value, [first, second]: [usize; 2]| {
            value.reshape(&[groups, first, second]).permute(&[0, 2, 1])
        };
        let output_shape = vec![1, groups * columns, rows];
        let for_each_group =
            |value: Value| value.broadcast(&[groups, columns]).reshape(&[groups * columns]);
        let terms = epilogue.terms(stage, &call.out, columns, None)?;
        let terms = Terms {
            scale: terms.scale.map(for_each_group),
            shift: terms.shift.map(for_each_group),
            residual: terms
                .residual
                .map(|residual| turned(residual, [rows, columns]).reshape(&output_shape)),
            ..terms
        };
        let args = EitherArgs::<1>::Plain(ConvArgs::new().groups(groups));
        let kernel = Convolution { args, nonlinearity: Default::default(), policy: stage.policy() };
        let layer = Layer {
            input: turned(left, [rows, inner]).reshape(&[1, groups * inner, rows]),
            weight: turned(right, [inner, columns]).reshape(&[groups * columns, inner, 1]),
            output_shape,
        };
        let product = turned(layer.forward(stage, kernel, terms)?, [columns, rows]).reshape(&shape);
        epilogue.assign(stage, &call.out, product)
    }))
}
