//! Finding what a convolution's kernel can do to its sums: `activation(sums · scale + shift + residual)`.
//!
//! The scale and the shift are for each channel, and come from any chain of arithmetic, such as a
//! batch norm or a bias. A hard sigmoid is such a chain and a clamp.

use burn::tensor::DType;
use burn_ir::{OperationIr, TensorId, TensorIr, TensorStatus};
use conv_core::{Result, gemm::Nonlinearity, tensor::Element};

use super::{
    basic::{Argument, Basic, Kind},
    claim::{Claim, Sums},
    patterns::{Formula, Found},
    stage::{Stage, storage_type},
};
use crate::accelerate::lazy::{Function, Value};

/// A batch norm, a residual and SiLU in f16 take half as many, drops included.
const MOST_OPERATIONS: usize = 48;
/// Stands for a length of 1 in the shapes of a segment.
const ONE: usize = 0;

#[derive(Clone, Default)]
pub struct Epilogue {
    /// How many of the steps that follow from the sums it does.
    pub steps: usize,
    affine: Vec<(Function, Argument)>,
    /// A matmul's sums may be reshaped or permuted on the way. The residual comes after so many of those.
    views: Vec<Basic>,
    residual: Option<(TensorIr, usize)>,
    activation: Option<Found>,
    output: Option<TensorIr>,
}

/// An epilogue's operands. The scale and the shift have one axis, and the residual the shape of the sums.
pub struct Terms {
    pub scale: Option<Value>,
    pub shift: Option<Value>,
    pub residual: Option<Value>,
    pub nonlinearity: Nonlinearity,
}

impl Epilogue {
    /// How many things it fuses, with a whole chain of arithmetic as one.
    pub fn fused(&self) -> usize {
        let parts = [!self.affine.is_empty(), self.residual.is_some(), self.activation.is_some()];
        parts.into_iter().map(usize::from).sum()
    }

    pub fn terms(
        &self,
        stage: &mut Stage,
        sums: &TensorIr,
        channels: usize,
        bias: Option<&TensorIr>,
    ) -> Result<Terms> {
        let nonlinearity =
            self.activation.as_ref().map(|found| found.nonlinearity(stage)).transpose()?;
        let (shape, dtype) = ([channels], storage_type(sums.dtype)?);
        let apply =
            |function, operands: [Value; 2]| Value::apply(function, operands, &shape, dtype);
        let number = |number| Value::number(number, &shape, f32::TYPE);
        let (mut scale, mut shift) = (None, bias.map(|bias| stage.value(bias)).transpose()?);
        for &(function, ref operand) in &self.affine {
            let operand = operand.value(stage, sums.dtype)?;
            let operand = operand.clone().reshape(&[operand.count()]).broadcast(&shape);
            shift = match (function, shift) {
                (_, Some(shift)) => Some(apply(function, [shift, operand.clone()])),
                (Function::Add, None) => Some(operand.clone()),
                (Function::Sub, None) => Some(apply(function, [number(0.0), operand.clone()])),
                (_, None) => None,
            };
            if matches!(function, Function::Mul | Function::Div) {
                let before = scale.unwrap_or_else(|| number(1.0));
                scale = Some(match (function, before.as_number().zip(operand.as_number())) {
                    (Function::Mul, Some((before, factor))) => {
                        Value::number(before * factor, &shape, dtype)
                    }
                    (_, Some((before, divisor))) => Value::number(before / divisor, &shape, dtype),
                    (_, None) => apply(function, [before, operand]),
                });
            }
        }
        let residual = self.residual.as_ref().map(|(residual, views)| {
            let views = &self.views[..*views];
            let seen = views.last().map_or(sums, |view| &view.result);
            let residual = stage.value(residual)?.broadcast(stage.shape(seen));
            Ok(views.iter().rev().fold(residual, |value, view| undo(stage, view, value)))
        });
        Ok(Terms {
            scale,
            shift,
            residual: residual.transpose()?,
            nonlinearity: nonlinearity.unwrap_or_default(),
        })
    }

    /// Hands over the kernel's result, which has the shape of the sums.
    pub fn assign(&self, stage: &mut Stage, sums: &TensorIr, result: Value) -> Result<()> {
        let result =
            self.views.iter().try_fold(result, |value, view| view.compute(stage, vec![value]))?;
        stage.assign(self.output.as_ref().unwrap_or(sums), result)
    }
}

fn undo(stage: &Stage, view: &Basic, value: Value) -> Value {
    match (&view.kind, view.tensors().next()) {
        (Kind::Permute(axes), _) => {
            let mut inverse = Vec::from_iter(0..axes.len());
            inverse.sort_by_key(|&axis| axes[axis]);
            value.permute(&inverse)
        }
        (_, viewed) => value.reshape(stage.shape(viewed.unwrap_or(&view.result))),
    }
}

/// Burn computes some 16-bit activations in f32, as the kernels do. Any other cast rounds.
fn keeps_digits(step: &Basic, sums: &Sums) -> bool {
    step.kind != Kind::Cast || [DType::F32, sums.tensor.dtype].contains(&step.result.dtype)
}

/// One way to read the steps so far. Arithmetic may end the chain or begin an activation.
#[derive(Clone)]
struct Reading {
    epilogue: Epilogue,
    /// The last tensor before the activation, and the axis of its channels.
    tensor: TensorIr,
    channel_axis: usize,
    formula: Formula,
}

impl Reading {
    /// With a step as the next before the activation. `ours` are the tensors that follow from the sums.
    fn extended(&self, step: &Basic, sums: &Sums, ours: &[TensorId]) -> Option<Self> {
        let is_tensor = |argument: &Argument| {
            argument.tensor().is_some_and(|tensor| tensor.id == self.tensor.id)
        };
        let (mut epilogue, mut channel_axis) = (self.epilogue.clone(), self.channel_axis);
        let (before, after) = (&self.tensor.shape, &step.result.shape);
        self.formula.steps.is_empty().then_some(())?;
        match (&step.kind, &step.arguments[..]) {
            (Kind::Permute(axes), [viewed]) if sums.is_matrix && is_tensor(viewed) => {
                channel_axis = axes.iter().position(|&axis| axis == channel_axis)?;
                epilogue.views.push(step.clone());
            }
            (Kind::Reshape, [viewed]) if sums.is_matrix && is_tensor(viewed) => {
                (channel_axis + 1 == before.rank() && before.last() == after.last())
                    .then_some(())?;
                channel_axis = after.rank() - 1;
                epilogue.views.push(step.clone());
            }
            (Kind::Cast, [cast]) if is_tensor(cast) && keeps_digits(step, sums) => {}
            (&Kind::Map(function), [first, second]) if before == after => {
                let commutes = matches!(function, Function::Add | Function::Mul);
                let other = if is_tensor(first) {
                    second
                } else {
                    (commutes && is_tensor(second)).then_some(first)?
                };
                let tensor = other.tensor();
                let varies_elsewhere = |tensor: &TensorIr| {
                    tensor
                        .shape
                        .iter()
                        .enumerate()
                        .any(|(axis, &extent)| axis != channel_axis && extent != ONE)
                };
                let (has_residual, is_by_channel) =
                    (epilogue.residual.is_some(), !tensor.is_some_and(varies_elsewhere));
                let joins_chain = match function {
                    _ if tensor.is_some_and(|tensor| ours.contains(&tensor.id)) => return None,
                    Function::Add if !sums.has_bias && epilogue.affine.is_empty() => {
                        tensor.is_some() || step.is_computable()
                    }
                    Function::Add | Function::Sub => step.is_computable(),
                    Function::Mul | Function::Div => step.is_computable() && !has_residual,
                    _ => false,
                };
                if joins_chain && is_by_channel {
                    epilogue.affine.push((function, other.clone()));
                } else {
                    (function == Function::Add && !has_residual).then_some(())?;
                    epilogue.residual = Some((tensor?.clone(), epilogue.views.len()));
                }
            }
            _ => return None,
        }
        let formula = Formula { input: step.result.id, steps: Vec::new() };
        Some(Self { epilogue, tensor: step.result.clone(), channel_axis, formula })
    }

    /// With a step as the activation's next.
    fn activated(&self, step: &Basic, sums: &Sums) -> Option<Self> {
        let mut reading = self.clone();
        reading.formula.steps.push(step.clone());
        (keeps_digits(step, sums) && reading.formula.may_become_an_activation()).then_some(reading)
    }

    fn whole(&self, sums: &Sums) -> Option<Epilogue> {
        let mut epilogue = self.epilogue.clone();
        let output = self.formula.steps.last().map_or(&self.tensor, |step| &step.result);
        if !self.formula.steps.is_empty() {
            epilogue.activation = Some(self.formula.activation()?);
        }
        // As a residual, an addend that changes in every call needs no launch to join the bias.
        if let ([(Function::Add, Argument::Tensor(addend))], true, None) =
            (&epilogue.affine[..], sums.has_bias, &epilogue.residual)
        {
            (epilogue.residual, epilogue.affine) = (Some((addend.clone(), 0)), Vec::new());
        }
        (output.dtype == sums.tensor.dtype)
            .then(|| Epilogue { output: Some(output.clone()), ..epilogue })
    }
}

/// What the operations after a claim allow. Each is given by its place among them.
#[derive(Default)]
pub struct Search {
    /// From the shortest. Each leaves no value on its way that something else could read.
    pub epilogues: Vec<Epilogue>,
    /// The operations up to the end of the longest, and those of them that follow from the sums.
    pub length: usize,
    pub dependent: Vec<usize>,
    /// Whether later operations could give a longer one.
    pub can_grow: bool,
}

impl Search {
    /// Between an epilogue's steps may lie others that prepare its operands. Unless `takes_any`, those must be small.
    pub fn new(claim: &Claim, operations: &[OperationIr], takes_any: bool) -> Self {
        let mut search = Self::default();
        let Some(sums) = &claim.sums else { return search };
        let (tensor, first) = (sums.tensor.clone(), sums.tensor.id);
        let channel_axis = if sums.is_matrix { tensor.shape.rank() - 1 } else { 1 };
        let formula = Formula { input: first, steps: Vec::new() };
        let mut readings =
            vec![Reading { epilogue: Epilogue::default(), tensor, channel_axis, formula }];
        let (mut ours, mut live, mut dependent) = (vec![first], vec![first], Vec::new());
        for (index, operation) in operations.iter().enumerate() {
            let is_dependent = operation.inputs().any(|input| ours.contains(&input.id));
            let freed = operation.inputs().filter(|input| input.status == TensorStatus::ReadWrite);
            freed.for_each(|input| live.retain(|&id| id != input.id));
            match Basic::of(operation) {
                Some(step) if is_dependent => {
                    let next = |reading: &Reading| {
                        [reading.extended(&step, sums, &ours), reading.activated(&step, sums)]
                    };
                    readings = readings.iter().flat_map(next).flatten().collect();
                    ours.push(step.result.id);
                    live.push(step.result.id);
                    dependent.push(index);
                }
                Some(step) if prepares(&step, takes_any) => {}
                None if matches!(operation, OperationIr::Drop(_)) => {}
                _ => return search,
            }
            if readings.is_empty() || live.last() != ours.last() || index >= MOST_OPERATIONS {
                return search;
            }
            let whole = || readings.iter().find_map(|reading| reading.whole(sums));
            if let Some(epilogue) = (is_dependent && live.len() == 1).then(whole).flatten() {
                let is_last = epilogue.activation.is_some();
                search.epilogues.push(Epilogue { steps: dependent.len(), ..epilogue });
                (search.length, search.dependent) = (index + 1, dependent.clone());
                if is_last {
                    return search;
                }
            }
        }
        Self { can_grow: true, ..search }
    }
}

fn prepares(step: &Basic, takes_any: bool) -> bool {
    let is_small = step.result.shape.iter().filter(|&&extent| extent != ONE).count() <= 1;
    match step.kind {
        Kind::Reshape => takes_any || is_small,
        Kind::Map(_) | Kind::Cast => (takes_any || is_small) && step.is_computable(),
        Kind::Broadcast | Kind::Permute(_) | Kind::Slice(_) => takes_any,
        Kind::Concatenate(_) | Kind::Reduce(..) | Kind::Mean(_) => false,
    }
}
