//! Finding the additions and the activation that follow a convolution.
//!
//! Burn's activations reach a stream as their elementary steps, so each is matched as a pattern.

use std::f64::consts::SQRT_2;

use burn::tensor::DType;
use burn_ir::{
    BaseOperationIr as Base, FloatOperationIr as Float, NumericOperationIr as Numeric, OperationIr,
    ScalarIr, TensorId, TensorIr, TensorStatus,
};

use self::Kind::*;
use super::Claim;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Lower,
    LowerEqual,
    MaskFill,
    MaskWhere,
    AddScalar,
    MulScalar,
    DivScalar,
    Mul,
    Exp,
    Log,
    Erf,
    Tanh,
    Clamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Relu,
    LeakyRelu,
    Clamp,
    Tanh,
    Sigmoid,
    Silu,
    Gelu,
}

pub struct Pattern {
    pub function: Function,
    /// Each step, and the values that it reads: 0 is the activation's input, and 1 the first step's result.
    steps: &'static [(Kind, &'static [usize])],
    /// What the steps' scalars must be, in order. Those that are `None` are the activation's parameters.
    pub scalars: &'static [Option<f64>],
}

/// `x * exp(-log(exp(-x) + 1))`, where Burn negates by multiplying.
const SILU: &[(Kind, &[usize])] = &[
    (MulScalar, &[0]),
    (Exp, &[1]),
    (AddScalar, &[2]),
    (Log, &[3]),
    (MulScalar, &[4]),
    (Exp, &[5]),
    (Mul, &[0, 6]),
];
const SILU_SCALARS: &[Option<f64>] = &[Some(-1.0), Some(1.0), Some(-1.0)];

const PATTERNS: &[Pattern] = &[
    Pattern {
        function: Function::Relu,
        steps: &[(LowerEqual, &[0]), (MaskFill, &[0, 1])],
        scalars: &[Some(0.0); 2],
    },
    Pattern {
        function: Function::LeakyRelu,
        steps: &[(Lower, &[0]), (MulScalar, &[0]), (MaskWhere, &[0, 1, 2])],
        scalars: &[Some(0.0), None],
    },
    Pattern { function: Function::Clamp, steps: &[(Clamp, &[0])], scalars: &[None; 2] },
    Pattern { function: Function::Tanh, steps: &[(Tanh, &[0])], scalars: &[] },
    Pattern { function: Function::Sigmoid, steps: SILU.split_at(6).0, scalars: SILU_SCALARS },
    Pattern { function: Function::Silu, steps: SILU, scalars: SILU_SCALARS },
    Pattern {
        function: Function::Gelu,
        steps: &[
            (DivScalar, &[0]),
            (Erf, &[1]),
            (AddScalar, &[2]),
            (Mul, &[0, 3]),
            (DivScalar, &[4]),
        ],
        scalars: &[Some(SQRT_2), Some(1.0), Some(2.0)],
    },
];

/// The operations after a claim that its kernel can do too, since nothing else reads the values between.
#[derive(Clone, Default)]
pub struct Epilogue {
    pub length: usize,
    /// Where among the segment's operations an addend is reshaped. Burn runs those first.
    pub views: Vec<usize>,
    pub addends: Vec<TensorIr>,
    pub pattern: Option<&'static Pattern>,
    pub scalars: Vec<ScalarIr>,
    pub output: Option<TensorIr>,
}

impl Epilogue {
    /// The longest one in a segment, and whether later operations could make it longer.
    pub fn find(claim: &Claim, operations: &[OperationIr]) -> (Self, bool) {
        let Some((output, room)) = claim.fuses.clone() else { return (Self::default(), false) };
        let mut search = Search {
            so_far: Self::default(),
            steps: Vec::new(),
            values: vec![(output.id, 0)],
            live: vec![output.id],
            last: output.clone(),
            output,
            room,
        };
        let mut best = Self::default();
        for (index, operation) in operations.iter().enumerate().skip(claim.length) {
            let live_before = search.live.clone();
            if search.take(index, operation).is_none() {
                return (best, false);
            }
            if let Some(whole) = search.whole().filter(|_| search.live != live_before) {
                best = Self { length: index + 1 - claim.length, ..whole };
            }
        }
        let can_grow = best.pattern.is_none();
        (best, can_grow)
    }

    pub fn terms(&self) -> usize {
        self.addends.len() + usize::from(self.pattern.is_some())
    }
}

struct Search {
    so_far: Epilogue,
    steps: Vec<(Kind, Vec<usize>)>,
    /// Each tensor of the activation, with its number in a pattern. A cast keeps its operand's.
    values: Vec<(TensorId, usize)>,
    /// Those tensors that something may yet read.
    live: Vec<TensorId>,
    last: TensorIr,
    /// The convolution's own, whose shape and type the epilogue must keep.
    output: TensorIr,
    room: usize,
}

impl Search {
    /// `None` if no epilogue can have this operation next.
    fn take(&mut self, index: usize, operation: &OperationIr) -> Option<()> {
        let number = match operation {
            OperationIr::Drop(tensor) => {
                self.live.retain(|&id| id != tensor.id);
                return (tensor.id != self.last.id).then_some(());
            }
            OperationIr::BaseFloat(Base::Reshape(view))
                if self.number(&view.input).is_none() && self.room == 2 =>
            {
                // Only a missing bias: running another first could free a tensor that the convolution reads.
                self.so_far.views.push(index);
                return (self.steps.is_empty() && view.input.shape.rank() == 1).then_some(());
            }
            OperationIr::NumericFloat(_, Numeric::Add(sum))
                if self.steps.is_empty() && self.room > 0 =>
            {
                let [ours, addend] = if sum.lhs.id == self.last.id {
                    [&sum.lhs, &sum.rhs]
                } else {
                    [&sum.rhs, &sum.lhs]
                };
                let is_last_use = ours.id == self.last.id && ours.status == TensorStatus::ReadWrite;
                (is_last_use && self.live == [ours.id] && self.number(addend).is_none())
                    .then_some(())?;
                self.so_far.addends.push(addend.clone());
                self.room -= 1;
                0
            }
            OperationIr::BaseFloat(Base::Cast(cast))
                if [DType::F32, self.output.dtype].contains(&cast.out.dtype) =>
            {
                self.number(&cast.input)?
            }
            _ => {
                let (kind, scalars) = step(operation)?;
                let reads =
                    operation.inputs().map(|input| self.number(input)).collect::<Option<_>>()?;
                self.steps.push((kind, reads));
                self.so_far.scalars.extend(scalars);
                PATTERNS.iter().find(|pattern| self.begins(pattern))?;
                self.steps.len()
            }
        };
        let freed = |id| {
            operation
                .inputs()
                .any(|input| input.id == id && input.status == TensorStatus::ReadWrite)
        };
        self.live.retain(|&id| !freed(id));
        self.last =
            operation.outputs().next().filter(|result| result.shape == self.output.shape)?.clone();
        self.values.push((self.last.id, number));
        self.live.push(self.last.id);
        Some(())
    }

    fn number(&self, tensor: &TensorIr) -> Option<usize> {
        self.values.iter().find(|(id, _)| *id == tensor.id).map(|&(_, number)| number)
    }

    fn begins(&self, pattern: &Pattern) -> bool {
        let steps = self.steps.iter().map(|(kind, reads)| (*kind, &reads[..]));
        steps.eq(pattern.steps.iter().copied().take(self.steps.len()))
    }

    /// The epilogue so far, if it has no unfinished activation and its last value is the only one alive.
    fn whole(&self) -> Option<Epilogue> {
        let is_whole =
            |pattern: &&Pattern| pattern.steps.len() == self.steps.len() && self.begins(pattern);
        let pattern =
            if self.steps.is_empty() { None } else { Some(PATTERNS.iter().find(is_whole)?) };
        let is_result = self.number(&self.last) == Some(self.steps.len())
            && self.last.dtype == self.output.dtype;
        (is_result && self.live == [self.last.id]).then(|| Epilogue {
            pattern,
            output: Some(self.last.clone()),
            ..self.so_far.clone()
        })
    }
}

fn step(operation: &OperationIr) -> Option<(Kind, Vec<ScalarIr>)> {
    Some(match operation {
        OperationIr::NumericFloat(_, numeric) => match numeric {
            Numeric::LowerElem(step) => (Lower, vec![step.rhs]),
            Numeric::LowerEqualElem(step) => (LowerEqual, vec![step.rhs]),
            Numeric::AddScalar(step) => (AddScalar, vec![step.rhs]),
            Numeric::MulScalar(step) => (MulScalar, vec![step.rhs]),
            Numeric::DivScalar(step) => (DivScalar, vec![step.rhs]),
            Numeric::Mul(_) => (Mul, vec![]),
            Numeric::Clamp(step) => (Clamp, vec![step.min, step.max]),
            _ => return None,
        },
        OperationIr::BaseFloat(Base::MaskFill(step)) => (MaskFill, vec![step.value]),
        OperationIr::BaseFloat(Base::MaskWhere(_)) => (MaskWhere, vec![]),
        OperationIr::Float(_, Float::Exp(_)) => (Exp, vec![]),
        OperationIr::Float(_, Float::Log(_)) => (Log, vec![]),
        OperationIr::Float(_, Float::Erf(_)) => (Erf, vec![]),
        OperationIr::Float(_, Float::Tanh(_)) => (Tanh, vec![]),
        _ => return None,
    })
}
