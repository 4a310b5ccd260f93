//! What a convolution may apply to its sums before it rounds them.

use std::ops::RangeInclusive;

use cubecl::prelude::*;

use crate::{Error, Operand, Result, internal::special, tensor::Element};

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
    /// tanh x. Not for i32 or f64.
    Tanh,
    /// 1/(1 + e⁻ˣ). Not for i32 or f64.
    Sigmoid,
    /// x, and α·(eˣ - 1) where it is negative. Not for i32 or f64.
    Elu,
    /// x·min(max(x + 3, 0), 6)/6. Not for i32.
    #[doc(alias = "hardswish")]
    HardSwish,
    /// min(max(x, 0), 6)
    Relu6,
    /// x, held between two bounds. Not for i32.
    #[doc(alias = "hardtanh")]
    Clamp,
}

impl Activation {
    /// Whether it takes many instructions, of which a kernel should have few copies.
    pub(crate) fn is_transcendental(self) -> bool {
        matches!(self, Self::Gelu | Self::Silu | Self::Tanh | Self::Sigmoid | Self::Elu)
    }
}

/// An activation with the parameters that were set, which are held as bits so that operations can
/// be compared and hashed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Nonlinearity {
    activation: Activation,
    slope: Option<u64>,
    alpha: Option<u64>,
    bounds: Option<[u64; 2]>,
}

impl Nonlinearity {
    pub fn get_activation(&self) -> Activation {
        self.activation
    }

    pub fn get_negative_slope(&self) -> f64 {
        self.slope.map_or(0.01, f64::from_bits)
    }

    pub fn get_alpha(&self) -> f64 {
        self.alpha.map_or(1.0, f64::from_bits)
    }

    pub fn get_clamp_bounds(&self) -> RangeInclusive<f64> {
        let [least, most] = self.bounds.map_or([-1.0, 1.0], |bounds| bounds.map(f64::from_bits));
        least..=most
    }

    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    pub fn negative_slope(self, slope: f64) -> Self {
        Self { slope: Some(slope.to_bits()), ..self }
    }

    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha: Some(alpha.to_bits()), ..self }
    }

    pub fn clamp_bounds(self, bounds: RangeInclusive<f64>) -> Self {
        Self { bounds: Some([bounds.start().to_bits(), bounds.end().to_bits()]), ..self }
    }

    pub fn expect_parameters_used(&self) -> Result<()> {
        let found = self.activation;
        let parameters = [
            ("negative_slope", self.slope.is_some(), Activation::LeakyRelu),
            ("alpha", self.alpha.is_some(), Activation::Elu),
            ("clamp_bounds", self.bounds.is_some(), Activation::Clamp),
        ];
        match parameters.into_iter().find(|&(_, is_set, user)| is_set && user != found) {
            Some((option, _, user)) => Err(Error::UnusedOption {
                option,
                expected: format!("{user:?}"),
                found: format!("{found:?}"),
            }),
            None => Ok(()),
        }
    }

    pub fn expect_identity(&self) -> Result<()> {
        self.expect_parameters_used()?;
        if self.activation == Activation::Identity { Ok(()) } else { Err(Error::FusedActivation) }
    }

    pub fn expect_defined_for(&self, found: ElemType) -> Result<()> {
        self.expect_parameters_used()?;
        let (least, most) = self.get_clamp_bounds().into_inner();
        // Vulkan has no exponential in f64, and one in f32 would spoil the other digits.
        let (is_integer, lacks_exponential) =
            (found == i32::TYPE, found == i32::TYPE || found == f64::TYPE);
        let expected = match self.activation {
            Activation::Clamp if (least..=most).is_empty() => {
                let found = format!("{least}..={most}");
                return Err(Error::invalid("clamp_bounds", found, "two numbers, the lower first"));
            }
            Activation::LeakyRelu if is_integer => "a float under a leaky ReLU",
            Activation::HardSwish | Activation::Clamp if is_integer => {
                "a float under a hard swish or a clamp"
            }
            Activation::Gelu | Activation::Silu if lacks_exponential => {
                "f32, f16 or bf16 under GELU or SiLU"
            }
            Activation::Tanh | Activation::Sigmoid | Activation::Elu if lacks_exponential => {
                "f32, f16 or bf16 under tanh, a sigmoid or ELU"
            }
            _ => return Ok(()),
        };
        Err(Error::UnsupportedType { operand: Operand::Input, expected, found })
    }

    pub(super) fn arg(&self, sum: ElemType) -> ActivatorLaunch {
        let (least, most) = self.get_clamp_bounds().into_inner();
        let parameters: &[f64] = match self.activation {
            Activation::LeakyRelu => &[self.get_negative_slope()],
            Activation::Elu => &[self.get_alpha()],
            Activation::Clamp => &[least, most],
            _ => &[],
        };
        let scalar = |&value: &f64| InputScalar::new(value, sum);
        ActivatorLaunch::new(parameters.iter().map(scalar).collect(), self.activation)
    }
}

/// A [`Nonlinearity`] on the device.
#[derive(CubeType, CubeLaunch)]
pub struct Activator {
    parameters: Sequence<InputScalar>,
    #[cube(comptime)]
    pub activation: Activation,
}

#[cube]
impl Activator {
    pub fn apply<A: Numeric, N: Size>(&self, sums: Vector<A, N>) -> Vector<A, N> {
        let activation = comptime![self.activation];
        let (zero, six) = (Vector::<A, N>::zero(), Vector::<A, N>::new(A::from_int(6)));
        if comptime![activation == Activation::Identity] {
            sums
        } else if comptime![activation == Activation::Relu] {
            select_many(sums.less_than(&zero), zero, sums)
        } else if comptime![activation == Activation::LeakyRelu] {
            select_many(sums.less_than(&zero), sums * self.parameter::<A, N>(0usize), sums)
        } else if comptime![activation == Activation::Relu6] {
            held::<A, N>(sums, zero, six)
        } else if comptime![activation == Activation::Clamp] {
            held::<A, N>(sums, self.parameter::<A, N>(0usize), self.parameter::<A, N>(1usize))
        } else if comptime![activation == Activation::HardSwish] {
            sums * (held::<A, N>(sums + Vector::new(A::from_int(3)), zero, six) / six)
        } else {
            Vector::cast_from(self.transcendental::<N>(Vector::cast_from(sums)))
        }
    }

    fn transcendental<N: Size>(&self, x: Vector<f32, N>) -> Vector<f32, N> {
        let activation = comptime![self.activation];
        let one = Vector::<f32, N>::new(1.0);
        if comptime![activation == Activation::Gelu] {
            special::gelu::<N>(x)
        } else if comptime![activation == Activation::Silu] {
            x / (one + (-x).exp())
        } else if comptime![activation == Activation::Sigmoid] {
            one / (one + (-x).exp())
        } else if comptime![activation == Activation::Tanh] {
            special::tanh::<N>(x)
        } else {
            let below = self.parameter::<f32, N>(0usize) * special::exp_m1::<N>(x);
            select_many(x.less_than(&Vector::zero()), below, x)
        }
    }

    fn parameter<A: Numeric, N: Size>(&self, #[comptime] index: usize) -> Vector<A, N> {
        Vector::new(self.parameters.index(index).get::<A>())
    }
}

/// A clamp that keeps a NaN, which `min` and `max` would drop.
#[cube]
fn held<A: Numeric, N: Size>(
    values: Vector<A, N>,
    least: Vector<A, N>,
    most: Vector<A, N>,
) -> Vector<A, N> {
    let below_most = select_many(values.greater_than(&most), most, values);
    select_many(values.less_than(&least), least, below_most)
}
