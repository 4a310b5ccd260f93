//! The arithmetic that turns a window's values into one.

use conv_core::internal::convert;
use cubecl::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Max,
    Average(Divisor),
    Lp(f32),
}

/// What an average divides its sum by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Divisor {
    TapsInInput,
    TapsInPaddedInput,
    Fixed(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Max,
    /// The maximum and its index.
    Argmax,
    Mean,
    Norm(Power),
}

impl Reduction {
    pub fn of(kind: Kind, with_indices: bool) -> Self {
        match kind {
            Kind::Max | Kind::Lp(f32::INFINITY) if with_indices => Self::Argmax,
            Kind::Max | Kind::Lp(f32::INFINITY) => Self::Max,
            Kind::Average(_) => Self::Mean,
            Kind::Lp(1.0) => Self::Norm(Power::One),
            Kind::Lp(2.0) => Self::Norm(Power::Two),
            Kind::Lp(..1.0) => Self::Norm(Power::BelowOne),
            Kind::Lp(_) => Self::Norm(Power::AboveOne),
        }
    }

    pub fn is_max(self) -> bool {
        matches!(self, Self::Max | Self::Argmax)
    }

    /// Whether its powers can leave the range of f32, and so are taken relative to the largest value.
    pub fn is_scaled(self) -> bool {
        matches!(self, Self::Norm(Power::Two | Power::AboveOne))
    }

    pub fn is_plain_sum(self) -> bool {
        !self.is_max() && !self.is_scaled()
    }
}

/// The exponent of a norm. The two usual ones need no `powf`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Power {
    BelowOne,
    One,
    Two,
    AboveOne,
}

#[derive(CubeType, CubeLaunch)]
pub struct Rule {
    /// The value that changes no result. WGSL does not allow -∞ as a constant.
    pub neutral: f32,
    pub exponent: f32,
    #[cube(comptime)]
    pub reduction: Reduction,
    #[cube(comptime)]
    takes_magnitudes: bool,
}

impl RuleLaunch {
    pub fn of(kind: Kind, with_indices: bool) -> Self {
        let neutral = if kind == Kind::Max { f32::NEG_INFINITY } else { 0.0 };
        let exponent = if let Kind::Lp(p) = kind { Some(p) } else { None };
        let reduction = Reduction::of(kind, with_indices);
        Self::new(neutral, exponent.unwrap_or(1.0), reduction, exponent.is_some())
    }
}

#[cube]
impl Rule {
    /// What a value offers to each window that holds it.
    pub fn term<E: Numeric, A: Float, R: Size>(&self, value: Vector<E, R>) -> Vector<A, R> {
        let value = convert::<E, A, R>(value);
        if comptime![self.reduction == Reduction::Norm(Power::BelowOne)] {
            value.abs().powf(Vector::cast_from(self.exponent))
        } else if comptime![self.takes_magnitudes] {
            value.abs()
        } else {
            value
        }
    }

    /// A window's result, from its reduced terms.
    pub fn finish<A: Float, R: Size>(&self, total: Vector<A, R>, divisor: f32) -> Vector<A, R> {
        match comptime![self.reduction] {
            Reduction::Mean => total / Vector::cast_from(divisor),
            Reduction::Norm(Power::BelowOne) => total.powf(Vector::cast_from(1.0 / self.exponent)),
            _ => total,
        }
    }

    /// The factor of a norm's gradient that depends on x alone, and 0 at 0.
    ///
    /// The gradient is slope(x) / slope(norm), times [`Self::share`] if the norm is scaled.
    pub fn slope<R: Size>(&self, x: Vector<f32, R>) -> Vector<f32, R> {
        let zero = Vector::<f32, R>::zero();
        let size = if comptime![self.reduction == Reduction::Norm(Power::BelowOne)] {
            x.abs().powf(Vector::new(self.exponent - 1.0))
        } else {
            Vector::<f32, R>::new(1.0)
        };
        select_many(x.equal(&zero), zero, select_many(x.less_than(&zero), zero - size, size))
    }

    /// (|x| / norm)^(p - 1)
    pub fn share<R: Size>(&self, x: Vector<f32, R>, norm: Vector<f32, R>) -> Vector<f32, R> {
        let ratio = ratio::<f32, R>(x.abs(), norm);
        if comptime![self.reduction == Reduction::Norm(Power::Two)] {
            ratio
        } else {
            ratio.powf(Vector::new(self.exponent - 1.0))
        }
    }
}

/// `small / large` for any two magnitudes, and 1 where `small` is not the smaller.
#[cube]
pub fn ratio<A: Float, R: Size>(small: Vector<A, R>, large: Vector<A, R>) -> Vector<A, R> {
    let one = Vector::<A, R>::cast_from(1.0f32);
    // A GPU divides by way of the reciprocal, which must be within range too.
    let (down, up) = (Vector::cast_from(1.0f32 / 16_777_216.0), Vector::cast_from(16_777_216.0f32));
    let scale = select_many(large.greater_than(&one), down, up);
    select_many(small.greater_equal(&large), one, small * scale / (large * scale))
}
