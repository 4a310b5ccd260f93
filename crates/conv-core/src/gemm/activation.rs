//! What a convolution may apply to its sums before it rounds them.

use cubecl::prelude::*;

use crate::{Error, Operand, Result, tensor::Element};

/// A function of each output. NaN stays NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// x
    #[default]
    Identity,
    /// max(x, 0)
    Relu,
    /// x, times a slope where it is negative. Not for i32.
    LeakyRelu,
    /// x·(1 + erf(x/√2))/2. Not for i32 or f64.
    Gelu,
    /// x/(1 + e⁻ˣ). Not for i32 or f64.
    Silu,
}

/// An activation with its parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Nonlinearity {
    activation: Activation,
    /// As bits, so that operations can be compared and hashed.
    slope: u64,
}

impl Default for Nonlinearity {
    fn default() -> Self {
        Self { activation: Activation::Identity, slope: 0.01f64.to_bits() }
    }
}

impl Nonlinearity {
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    pub fn negative_slope(self, slope: f64) -> Self {
        Self { slope: slope.to_bits(), ..self }
    }

    pub fn expect_identity(&self) -> Result<()> {
        if self.activation == Activation::Identity { Ok(()) } else { Err(Error::FusedActivation) }
    }

    pub fn expect_defined_for(&self, found: ElemType) -> Result<()> {
        let expected = match self.activation {
            Activation::LeakyRelu if found == i32::TYPE => "a float under a leaky ReLU",
            // Vulkan has no exponential in f64, and one in f32 would spoil the other digits.
            Activation::Gelu | Activation::Silu if found == i32::TYPE || found == f64::TYPE => {
                "f32, f16 or bf16 under GELU or SiLU"
            }
            _ => return Ok(()),
        };
        Err(Error::UnsupportedType { operand: Operand::Input, expected, found })
    }

    pub(super) fn arg(&self, sum: ElemType) -> ActivatorLaunch {
        let leaks = self.activation == Activation::LeakyRelu;
        let slope = leaks.then(|| InputScalar::new(f64::from_bits(self.slope), sum));
        ActivatorLaunch::new(slope.into(), self.activation)
    }
}

/// A [`Nonlinearity`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Activator {
    slope: ComptimeOption<InputScalar>,
    #[cube(comptime)]
    activation: Activation,
}

#[cube]
impl Activator {
    pub fn apply<A: Numeric, N: Size>(&self, sums: Vector<A, N>) -> Vector<A, N> {
        let x = Vector::<f32, N>::cast_from(sums);
        let one = Vector::<f32, N>::new(1.0);
        if comptime![self.activation == Activation::Identity] {
            sums
        } else if comptime![self.activation == Activation::Gelu] {
            let erf = (x * Vector::new(std::f32::consts::FRAC_1_SQRT_2)).erf();
            Vector::cast_from(x * Vector::new(0.5) * (one + erf))
        } else if comptime![self.activation == Activation::Silu] {
            Vector::cast_from(x / (one + (-x).exp()))
        } else {
            #[comptime]
            let below = match &self.slope {
                ComptimeOption::Some(slope) => sums * Vector::new(slope.get::<A>()),
                ComptimeOption::None => Vector::<A, N>::zero(),
            };
            select_many(sums.less_than(&Vector::zero()), below, sums)
        }
    }
}
