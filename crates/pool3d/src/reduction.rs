//! The arithmetic that turns a window's values into one.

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
            Kind::Max if with_indices => Self::Argmax,
            Kind::Max => Self::Max,
            Kind::Average(_) => Self::Mean,
            Kind::Lp(1.0) => Self::Norm(Power::One),
            Kind::Lp(2.0) => Self::Norm(Power::Two),
            Kind::Lp(_) => Self::Norm(Power::Any),
        }
    }

    fn is_max(self) -> bool {
        matches!(self, Self::Max | Self::Argmax)
    }

    fn power(self) -> Option<Power> {
        if let Self::Norm(power) = self { Some(power) } else { None }
    }
}

/// The exponent of a norm. The two usual ones need no `powf`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Power {
    One,
    Two,
    Any,
}

#[derive(CubeType, CubeLaunch)]
pub struct Rule {
    /// The value that changes no result. WGSL does not allow -∞ as a constant.
    pub neutral: f32,
    exponent: f32,
    #[cube(comptime)]
    pub reduction: Reduction,
}

impl RuleLaunch {
    pub fn of(kind: Kind, with_indices: bool) -> Self {
        let reduction = Reduction::of(kind, with_indices);
        let exponent = if let Kind::Lp(p) = kind { p } else { 1.0 };
        Self::new(if reduction.is_max() { f32::NEG_INFINITY } else { 0.0 }, exponent, reduction)
    }
}

#[cube]
impl Rule {
    /// What a value adds to each window that holds it.
    pub fn term<E: Numeric, A: Float, R: Size>(&self, value: Vector<E, R>) -> Vector<A, R> {
        let value = Vector::<A, R>::cast_from(value);
        match comptime![self.reduction.power()] {
            Some(Power::One) => value.abs(),
            Some(Power::Two) => value * value,
            Some(Power::Any) => value.abs().powf(Vector::cast_from(self.exponent)),
            None => value,
        }
    }

    /// A window's result, from its reduced terms.
    pub fn finish<A: Float, R: Size>(&self, total: Vector<A, R>, divisor: f32) -> Vector<A, R> {
        match comptime![self.reduction] {
            Reduction::Mean => total / Vector::cast_from(divisor),
            Reduction::Norm(Power::Two) => total.sqrt(),
            Reduction::Norm(Power::Any) => total.powf(Vector::cast_from(1.0 / self.exponent)),
            _ => total,
        }
    }

    /// sign(x)·|x|^(p - 1), and 0 at 0. The norm's gradient is slope(x) / slope(norm).
    pub fn slope<R: Size>(&self, x: Vector<f32, R>) -> Vector<f32, R> {
        let zero = Vector::<f32, R>::zero();
        let size = match comptime![self.reduction.power()] {
            Some(Power::Two) => x.abs(),
            Some(Power::Any) => x.abs().powf(Vector::new(self.exponent - 1.0)),
            _ => Vector::<f32, R>::new(1.0),
        };
        select_many(x.equal(&zero), zero, select_many(x.less_than(&zero), zero - size, size))
    }
}

/// The state of a unit's windows, one in each slot, for a run of `R` channels.
#[derive(CubeType)]
pub struct Running<A: Float, P: Int, R: Size> {
    pub totals: Array<Vector<A, R>>,
    pub indices: Array<Vector<P, R>>,
    #[cube(comptime)]
    pub reduction: Reduction,
}

#[cube]
impl<A: Float, P: Int, R: Size> Running<A, P, R> {
    pub fn new(#[comptime] reduction: Reduction, #[comptime] slots: usize) -> Self {
        Running::<A, P, R> { totals: Array::new(slots), indices: Array::new(slots), reduction }
    }

    /// Starting at the first index makes it the winner among -∞s, so padding can be offered freely.
    pub fn start(&mut self, #[comptime] slot: usize, rule: &Rule, first_index: P) {
        self.totals[slot] = Vector::cast_from(rule.neutral);
        self.indices[slot] = Vector::new(first_index);
    }

    /// Takes in a term that comes after all those before it.
    pub fn offer(&mut self, #[comptime] slot: usize, term: Vector<A, R>, index: P) {
        let total = self.totals[slot];
        if comptime![self.reduction == Reduction::Argmax] {
            let wins = term.greater_than(&total).or(term.is_nan());
            self.replace(slot, wins, term, Vector::new(index));
        } else if comptime![self.reduction == Reduction::Max] {
            self.totals[slot] = max_nan(total, term);
        } else {
            self.totals[slot] = total + term;
        }
    }

    /// Takes into slot 0 the state of other taps of its window, wherever they lie in it.
    pub fn merge(&mut self, other: Vector<A, R>, indices: Vector<P, R>) {
        if comptime![self.reduction == Reduction::Argmax] {
            let (total, own) = (self.totals[0], self.indices[0]);
            let first_of_equals = other.equal(&total).vec_and(indices.less_than(&own));
            let own_nan = select_many(total.is_nan(), own, Vector::new(P::from_int(-1)));
            let last_nan = other.is_nan().vec_and(indices.greater_than(&own_nan));
            let wins = other.greater_than(&total).or(first_of_equals).or(last_nan);
            self.replace(0usize, wins, other, indices);
        } else {
            self.offer(0usize, other, P::from_int(0));
        }
    }

    fn replace(
        &mut self,
        #[comptime] slot: usize,
        wins: Vector<bool, R>,
        totals: Vector<A, R>,
        indices: Vector<P, R>,
    ) {
        self.totals[slot] = select_many(wins, totals, self.totals[slot]);
        self.indices[slot] = select_many(wins, indices, self.indices[slot]);
    }
}
