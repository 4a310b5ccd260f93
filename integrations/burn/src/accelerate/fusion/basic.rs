//! Burn's elementwise operations, views and reductions, in one form that patterns and lazy tensors share.

use burn::tensor::{DType, Slice};
use burn_ir::{
    BaseOperationIr as Base, BinaryOpIr, BoolOperationIr as Bool, FloatOperationIr as Float,
    NumericOperationIr as Numeric, OperationIr, ScalarIr, ScalarOpIr, TensorIr,
};
use conv_core::Result;

use self::Argument::{Number, Scalar};
use super::stage::{Stage, lacks, storage_type};
use crate::accelerate::lazy::{Function, Reduction, Value};

#[derive(Clone, Debug)]
pub enum Argument {
    Tensor(TensorIr),
    /// A placeholder, since a segment is run again with other scalars.
    Scalar(ScalarIr),
    Number(f64),
    /// The length of a tensor's axis.
    Extent(TensorIr, usize),
}

impl From<&TensorIr> for Argument {
    fn from(tensor: &TensorIr) -> Self {
        Self::Tensor(tensor.clone())
    }
}

impl Argument {
    pub fn tensor(&self) -> Option<&TensorIr> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// A scalar is rounded to `dtype`, as Burn rounds it.
    pub fn value(&self, stage: &mut Stage, dtype: DType) -> Result<Value> {
        let number = match self {
            Self::Tensor(tensor) => return stage.value(tensor),
            Self::Scalar(scalar) => stage.scalar(*scalar),
            Self::Number(number) => *number,
            Self::Extent(tensor, axis) => stage.shape(tensor)[*axis] as f64,
        };
        let rounded = match dtype {
            DType::F16 => conv_core::half::f16::from_f64(number).into(),
            DType::BF16 => conv_core::half::bf16::from_f64(number).into(),
            _ => number,
        };
        Ok(Value::number(rounded, &[1], storage_type(dtype)?))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Map(Function),
    Cast,
    Reshape,
    /// An expansion, or a tensor that is full of one number.
    Broadcast,
    Permute(Vec<usize>),
    Slice(Vec<Slice>),
    Concatenate(usize),
    Reduce(Reduction, Vec<usize>),
    Mean(Vec<usize>),
}

#[derive(Clone, Debug)]
pub struct Basic {
    pub kind: Kind,
    pub arguments: Vec<Argument>,
    pub result: TensorIr,
}

type Parts = (Kind, Vec<Argument>);

impl Basic {
    pub fn of(operation: &OperationIr) -> Option<Self> {
        let (kind, arguments) = match operation {
            // Burn 0.22.1 files a float tensor's permutation under the integers.
            OperationIr::BaseInt(view @ Base::Permute(call)) if call.out.dtype.is_float() => {
                base(view)?
            }
            OperationIr::BaseFloat(call) => base(call)?,
            OperationIr::BaseBool(view @ (Base::Reshape(_) | Base::Expand(_))) => base(view)?,
            OperationIr::NumericFloat(_, call) => numeric(call)?,
            OperationIr::Float(_, call) => float(call)?,
            OperationIr::Bool(call) => boolean(call)?,
            _ => return None,
        };
        Some(Self { kind, arguments, result: operation.outputs().next()?.clone() })
    }

    pub fn tensors(&self) -> impl Iterator<Item = &TensorIr> {
        self.arguments.iter().filter_map(Argument::tensor)
    }

    /// Whether lazy tensors have all its types.
    pub fn is_computable(&self) -> bool {
        let is_computable = |tensor: &TensorIr| {
            matches!(
                tensor.dtype,
                DType::F32 | DType::Flex32 | DType::F16 | DType::BF16 | DType::Bool(_)
            )
        };
        self.tensors().chain([&self.result]).all(is_computable)
    }

    /// Its arguments, or why Burn must run it.
    pub fn operands(&self, stage: &mut Stage) -> Result<Vec<Value>> {
        let is_empty = |tensor: &TensorIr| stage.shape(tensor).contains(&0);
        let is_reversed = |range: &Slice| stage.range(range).is_reversed();
        if !self.is_computable()
            || self.tensors().chain([&self.result]).any(is_empty)
            || matches!(&self.kind, Kind::Slice(ranges) if ranges.iter().any(is_reversed))
        {
            return Err(lacks("an operation on such tensors"));
        }
        self.tensors()
            .chain([&self.result])
            .try_for_each(|tensor| stage.expect_type(tensor.dtype))?;
        let float = self.tensors().find(|tensor| tensor.dtype.is_float()).unwrap_or(&self.result);
        self.arguments.iter().map(|argument| argument.value(stage, float.dtype)).collect()
    }

    pub fn compute(&self, stage: &Stage, mut operands: Vec<Value>) -> Result<Value> {
        let (shape, dtype) = (stage.shape(&self.result), storage_type(self.result.dtype)?);
        let keeps_type = operands[0].dtype() == dtype;
        let mut first = || operands.swap_remove(0);
        Ok(match &self.kind {
            Kind::Map(function) => Value::apply(*function, operands, shape, dtype),
            Kind::Cast if keeps_type => first(),
            Kind::Cast => {
                let function = match self.result.dtype {
                    DType::F16 => Function::RoundToF16,
                    DType::BF16 => Function::RoundToBf16,
                    _ => Function::Copy,
                };
                Value::apply(function, operands, shape, dtype)
            }
            Kind::Reshape => first().reshape(shape),
            Kind::Broadcast => first().broadcast(shape),
            Kind::Permute(axes) => first().permute(axes),
            Kind::Slice(ranges) => {
                let whole = first();
                let range = |(axis, &extent)| match ranges.get(axis).map(|range| stage.range(range))
                {
                    Some(range) => (Slice::to_range(&range, extent).start, range.step as usize),
                    None => (0, 1),
                };
                let ranges = Vec::from_iter(whole.shape().iter().enumerate().map(range));
                whole.slice(shape, &ranges)
            }
            Kind::Concatenate(axis) => Value::concatenate(&stage.client, operands, *axis, shape)?,
            Kind::Reduce(reduction, axes) => {
                first().reduce(&stage.client, *reduction, axes, 1.0)?.reshape(shape)
            }
            Kind::Mean(axes) => {
                let terms = first();
                let count = axes.iter().map(|&axis| terms.shape()[axis]).product::<usize>();
                terms.reduce(&stage.client, Reduction::Sum, axes, count as f32)?.reshape(shape)
            }
        })
    }
}

fn both(function: Function, call: &BinaryOpIr) -> Parts {
    (Kind::Map(function), vec![(&call.lhs).into(), (&call.rhs).into()])
}

fn with_scalar(function: Function, call: &ScalarOpIr) -> Parts {
    (Kind::Map(function), vec![(&call.lhs).into(), Scalar(call.rhs)])
}

fn swapped((kind, mut arguments): Parts) -> Parts {
    arguments.reverse();
    (kind, arguments)
}

fn one(kind: Kind, tensor: &TensorIr) -> Parts {
    (kind, vec![tensor.into()])
}

fn select(mask: &TensorIr, chosen: Argument, other: Argument) -> Parts {
    (Kind::Map(Function::Select), vec![mask.into(), chosen, other])
}

fn base(call: &Base) -> Option<Parts> {
    Some(match call {
        Base::Reshape(call) => one(Kind::Reshape, &call.input),
        Base::Expand(call) => one(Kind::Broadcast, &call.input),
        Base::Permute(call) => one(Kind::Permute(call.axes.clone()), &call.input),
        Base::SwapDims(call) => {
            let mut axes = Vec::from_iter(0..call.input.shape.rank());
            axes.swap(call.dim1, call.dim2);
            one(Kind::Permute(axes), &call.input)
        }
        Base::Slice(call) => one(Kind::Slice(call.ranges.clone()), &call.tensor),
        Base::Cat(call) => {
            (Kind::Concatenate(call.dim), call.tensors.iter().map(Into::into).collect())
        }
        Base::Cast(call) => one(Kind::Cast, &call.input),
        Base::Zeros(_) => (Kind::Broadcast, vec![Number(0.0)]),
        Base::Ones(_) => (Kind::Broadcast, vec![Number(1.0)]),
        Base::Equal(call) => both(Function::Equal, call),
        Base::EqualElem(call) => with_scalar(Function::Equal, call),
        Base::MaskWhere(call) => select(&call.mask, (&call.value).into(), (&call.tensor).into()),
        Base::MaskFill(call) => select(&call.mask, Scalar(call.value), (&call.tensor).into()),
        _ => return None,
    })
}

fn numeric(call: &Numeric) -> Option<Parts> {
    use Function::*;
    let all = |tensor: &TensorIr| Vec::from_iter(0..tensor.shape.rank());
    Some(match call {
        Numeric::Add(call) => both(Add, call),
        Numeric::Sub(call) => both(Sub, call),
        Numeric::Mul(call) => both(Mul, call),
        Numeric::Div(call) => both(Div, call),
        Numeric::Lower(call) => both(Less, call),
        Numeric::LowerEqual(call) => both(LessOrEqual, call),
        Numeric::Greater(call) => swapped(both(Less, call)),
        Numeric::GreaterEqual(call) => swapped(both(LessOrEqual, call)),
        Numeric::AddScalar(call) => with_scalar(Add, call),
        Numeric::SubScalar(call) => with_scalar(Sub, call),
        Numeric::MulScalar(call) => with_scalar(Mul, call),
        Numeric::DivScalar(call) => with_scalar(Div, call),
        Numeric::LowerElem(call) => with_scalar(Less, call),
        Numeric::LowerEqualElem(call) => with_scalar(LessOrEqual, call),
        Numeric::GreaterElem(call) => swapped(with_scalar(Less, call)),
        Numeric::GreaterEqualElem(call) => swapped(with_scalar(LessOrEqual, call)),
        Numeric::Abs(call) => one(Kind::Map(Abs), &call.input),
        Numeric::Clamp(call) => {
            (Kind::Map(Clamp), vec![(&call.tensor).into(), Scalar(call.min), Scalar(call.max)])
        }
        Numeric::Full(call) => (Kind::Broadcast, vec![Scalar(call.value)]),
        Numeric::Sum(call) => one(Kind::Reduce(Reduction::Sum, all(&call.input)), &call.input),
        Numeric::Max(call) => one(Kind::Reduce(Reduction::Max, all(&call.input)), &call.input),
        Numeric::Min(call) => one(Kind::Reduce(Reduction::Min, all(&call.input)), &call.input),
        Numeric::Mean(call) => one(Kind::Mean(all(&call.input)), &call.input),
        Numeric::SumDim(call) => one(Kind::Reduce(Reduction::Sum, vec![call.axis]), &call.input),
        Numeric::SumDims(call) => one(Kind::Reduce(Reduction::Sum, call.axes.clone()), &call.input),
        Numeric::MaxDim(call) => one(Kind::Reduce(Reduction::Max, vec![call.axis]), &call.input),
        Numeric::MinDim(call) => one(Kind::Reduce(Reduction::Min, vec![call.axis]), &call.input),
        Numeric::MeanDim(call) => one(Kind::Mean(vec![call.axis]), &call.input),
        _ => return None,
    })
}

fn float(call: &Float) -> Option<Parts> {
    use Function::*;
    Some(match call {
        Float::Sqrt(call) => one(Kind::Map(Sqrt), &call.input),
        Float::Exp(call) => one(Kind::Map(Exp), &call.input),
        Float::Log(call) => one(Kind::Map(Log), &call.input),
        Float::Log1p(call) => one(Kind::Map(Log1p), &call.input),
        Float::Erf(call) => one(Kind::Map(Erf), &call.input),
        Float::Tanh(call) => one(Kind::Map(Tanh), &call.input),
        Float::Sin(call) => one(Kind::Map(Sin), &call.input),
        Float::Cos(call) => one(Kind::Map(Cos), &call.input),
        Float::Recip(call) => (Kind::Map(Div), vec![Number(1.0), (&call.input).into()]),
        Float::Powf(call) => both(Pow, call),
        Float::PowfScalar(call) => with_scalar(Pow, call),
        _ => return None,
    })
}

fn boolean(call: &Bool) -> Option<Parts> {
    Some(match call {
        Bool::Not(call) => select(&call.input, Number(0.0), Number(1.0)),
        Bool::And(call) => select(&call.lhs, (&call.rhs).into(), Number(0.0)),
        Bool::Or(call) => select(&call.lhs, Number(1.0), (&call.rhs).into()),
        Bool::IntoFloat(call) => select(&call.input, Number(1.0), Number(0.0)),
        _ => return None,
    })
}
