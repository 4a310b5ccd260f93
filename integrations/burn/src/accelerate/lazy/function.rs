//! What a kernel can compute of its operands. All is in f32, where a mask is 0 or 1.

use conv_core::{
    half::f16,
    internal::{convert, special},
};
use cubecl::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    Copy,
    RoundToF16,
    RoundToBf16,
    Abs,
    Sqrt,
    Exp,
    Log,
    Log1p,
    Erf,
    Tanh,
    Sin,
    Cos,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Less,
    LessOrEqual,
    Equal,
    /// The second operand where the first is not 0, and the third elsewhere.
    Select,
    /// The first operand, held between the other two.
    Clamp,
}

impl Function {
    /// Whether it takes many instructions.
    pub fn is_slow(self) -> bool {
        use Function::*;
        matches!(self, Exp | Log | Log1p | Erf | Tanh | Sin | Cos | Pow)
    }
}

/// A function of fewer than three operands ignores the others.
#[cube]
pub fn apply<V: Size>(
    #[comptime] function: Function,
    x: Vector<f32, V>,
    y: Vector<f32, V>,
    z: Vector<f32, V>,
) -> Vector<f32, V> {
    let (zero, one) = (Vector::<f32, V>::zero(), Vector::<f32, V>::new(1.0));
    match function {
        Function::Copy => x,
        Function::RoundToF16 => Vector::cast_from(Vector::<f16, V>::cast_from(x)),
        Function::RoundToBf16 => convert::<u16, f32, V>(convert::<f32, u16, V>(x)),
        Function::Abs => x.abs(),
        Function::Sqrt => x.sqrt(),
        Function::Exp => x.exp(),
        Function::Log => x.ln(),
        Function::Log1p => special::ln_1p::<V>(x),
        Function::Erf => special::erf::<V>(x),
        Function::Tanh => special::tanh::<V>(x),
        Function::Sin => x.sin(),
        Function::Cos => x.cos(),
        Function::Add => x + y,
        Function::Sub => x - y,
        Function::Mul => x * y,
        Function::Div => x / y,
        Function::Pow => x.powf(y),
        Function::Less => select_many(x.less_than(&y), one, zero),
        Function::LessOrEqual => select_many(x.less_equal(&y), one, zero),
        Function::Equal => select_many(x.equal(&y), one, zero),
        Function::Select => select_many(x.equal(&zero), z, y),
        Function::Clamp => select_many(x.less_than(&y), y, select_many(x.greater_than(&z), z, x)),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Max,
    Min,
}

impl Reduction {
    /// The result for no elements.
    pub fn identity(self) -> f32 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f32::NEG_INFINITY,
            Self::Min => f32::INFINITY,
        }
    }
}

/// A NaN wins.
#[cube]
pub fn combine<V: Size>(
    #[comptime] reduction: Reduction,
    x: Vector<f32, V>,
    y: Vector<f32, V>,
) -> Vector<f32, V> {
    match reduction {
        Reduction::Sum => x + y,
        Reduction::Max => select_many(y.greater_than(&x).or(y.is_nan()), y, x),
        Reduction::Min => select_many(y.less_than(&x).or(y.is_nan()), y, x),
    }
}
