//! Burn's activations reach a stream as their elementary steps. Each is stated here as a formula.

use std::{f64::consts::SQRT_2, ops, sync::LazyLock};

use burn_ir::{ScalarIr, TensorId};
use conv_core::{Activation, Result, gemm::Nonlinearity};

use super::{
    basic::{Argument, Basic, Kind},
    stage::{Stage, lacks},
};
use crate::accelerate::lazy::Function;

static ACTIVATIONS: LazyLock<Vec<(Activation, Term)>> = LazyLock::new(|| {
    let (x, first, second) = (Term::Input, Term::Parameter(0), Term::Parameter(1));
    // Burn negates by multiplying.
    let sigmoid = (((x * -1.0).exp() + 1.0).log() * -1.0).exp();
    vec![
        (Activation::Relu, x.at_most(0.0).select(0.0, x)),
        (Activation::LeakyRelu, x.below(0.0).select(x * first, x)),
        (Activation::Elu, x.at_most(0.0).select((x.exp() - 1.0) * first, x)),
        (Activation::Clamp, x.clamp(first, second)),
        (Activation::HardSwish, x * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0)),
        (Activation::HardSwish, x * (x + 3.0).clamp(0.0, 6.0) / 6.0),
        (Activation::Tanh, x.tanh()),
        (Activation::Sigmoid, sigmoid),
        (Activation::Silu, x * sigmoid),
        (Activation::Gelu, x * ((x / SQRT_2).erf() + 1.0) / 2.0),
    ]
});

#[derive(Clone, Copy, Debug)]
enum Term {
    Input,
    Constant(f64),
    /// A scalar that the activation takes as it finds it.
    Parameter(usize),
    Apply(Function, &'static [Term]),
}

impl From<f64> for Term {
    fn from(constant: f64) -> Self {
        Self::Constant(constant)
    }
}

impl Term {
    /// The formulas are built once, and live as long as the program.
    fn apply<const N: usize>(function: Function, operands: [Self; N]) -> Self {
        Self::Apply(function, Vec::leak(operands.into()))
    }

    fn exp(self) -> Self {
        Self::apply(Function::Exp, [self])
    }

    fn log(self) -> Self {
        Self::apply(Function::Log, [self])
    }

    fn erf(self) -> Self {
        Self::apply(Function::Erf, [self])
    }

    fn tanh(self) -> Self {
        Self::apply(Function::Tanh, [self])
    }

    fn below(self, bound: f64) -> Self {
        Self::apply(Function::Less, [self, bound.into()])
    }

    fn at_most(self, bound: f64) -> Self {
        Self::apply(Function::LessOrEqual, [self, bound.into()])
    }

    fn select(self, chosen: impl Into<Self>, other: Self) -> Self {
        Self::apply(Function::Select, [self, chosen.into(), other])
    }

    fn clamp(self, least: impl Into<Self>, most: impl Into<Self>) -> Self {
        Self::apply(Function::Clamp, [self, least.into(), most.into()])
    }

    fn has_part(&self, is_wanted: &impl Fn(&Self) -> bool) -> bool {
        is_wanted(self)
            || matches!(self, Self::Apply(_, parts) if parts.iter().any(|part| part.has_part(is_wanted)))
    }
}

macro_rules! operators {
    ($($function:ident $method:ident),+) => {$(
        impl<T: Into<Term>> ops::$function<T> for Term {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                Self::apply(Function::$function, [self, other.into()])
            }
        }
    )+};
}

operators!(Add add, Sub sub, Mul mul, Div div);

/// Each scalar of some steps, with the term that it stands for.
type Scalars = Vec<(ScalarIr, Term)>;

/// Steps that compute a function of one tensor.
#[derive(Clone)]
pub struct Formula {
    pub input: TensorId,
    pub steps: Vec<Basic>,
}

impl Formula {
    /// Whether its last step gives a part of some activation.
    pub fn may_become_an_activation(&self) -> bool {
        ACTIVATIONS.iter().any(|(_, term)| term.has_part(&|part| self.gives(part).is_some()))
    }

    pub fn activation(&self) -> Option<Found> {
        let found = |&(activation, term): &(Activation, Term)| {
            Some(Found { activation, scalars: self.gives(&term)? })
        };
        ACTIVATIONS.iter().find_map(found)
    }

    fn gives(&self, term: &Term) -> Option<Scalars> {
        self.unify(term, &(&self.steps.last()?.result).into())
    }

    fn unify(&self, term: &Term, argument: &Argument) -> Option<Scalars> {
        let tensor = match (term, argument) {
            (Term::Constant(_) | Term::Parameter(_), Argument::Scalar(scalar)) => {
                return Some(vec![(*scalar, *term)]);
            }
            (_, argument) => argument.tensor()?,
        };
        let Some(step) = self.steps.iter().find(|step| step.result.id == tensor.id) else {
            return (matches!(term, Term::Input) && tensor.id == self.input).then(Vec::new);
        };
        match (term, &step.kind) {
            (_, Kind::Cast) => self.unify(term, &step.arguments[0]),
            (Term::Apply(function, parts), Kind::Map(found)) if function == found => {
                let in_order = |arguments: &mut dyn Iterator<Item = &Argument>| {
                    let unified = parts
                        .iter()
                        .zip(arguments)
                        .map(|(part, argument)| self.unify(part, argument));
                    Some(unified.collect::<Option<Vec<_>>>()?.concat())
                };
                let commutes = matches!(function, Function::Add | Function::Mul);
                in_order(&mut step.arguments.iter())
                    .or_else(|| in_order(&mut step.arguments.iter().rev()).filter(|_| commutes))
            }
            _ => None,
        }
    }
}

/// Steps that have an activation's form. Their scalars are known only when they run.
#[derive(Clone)]
pub struct Found {
    activation: Activation,
    scalars: Scalars,
}

impl Found {
    pub fn nonlinearity(&self, stage: &Stage) -> Result<Nonlinearity> {
        let mut parameters = [0.0; 2];
        for &(scalar, term) in &self.scalars {
            match (term, stage.scalar(scalar)) {
                (Term::Parameter(index), found) => parameters[index] = found,
                (Term::Constant(expected), found) if found as f32 == expected as f32 => {}
                _ => return Err(lacks("an activation with other constants")),
            }
        }
        let (plain, [first, second]) =
            (Nonlinearity::default().activation(self.activation), parameters);
        Ok(match self.activation {
            Activation::LeakyRelu => plain.negative_slope(first),
            Activation::Elu => plain.alpha(first),
            Activation::Clamp => plain.clamp_bounds(first..=second),
            _ => plain,
        })
    }
}
