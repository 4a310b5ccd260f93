//! The state of windows that have met some of their taps.

use cubecl::prelude::*;

use crate::reduction::{Power, Reduction, Rule, ratio};

/// A long sum is closed after this many steps, since a small term loses digits in a large total.
pub const BLOCK_STEPS: usize = 32;

/// The state of a unit's windows, one in each slot, for a run of `R` channels.
#[derive(CubeType)]
pub struct Running<A: Float, P: Int, R: Size> {
    /// A scaled norm's is Σ (term / largest)^p.
    totals: Array<Vector<A, R>>,
    largest: Array<Vector<A, R>>,
    pub indices: Array<Vector<P, R>>,
    exponent: f32,
    #[cube(comptime)]
    pub reduction: Reduction,
}

#[cube]
impl<A: Float, P: Int, R: Size> Running<A, P, R> {
    pub fn new(rule: &Rule, #[comptime] slots: usize) -> Self {
        Running::<A, P, R> {
            totals: Array::new(slots),
            largest: Array::new(comptime![if rule.reduction.is_scaled() { slots } else { 1 }]),
            indices: Array::new(slots),
            exponent: rule.exponent,
            reduction: comptime![rule.reduction],
        }
    }

    /// Starting at the first index makes it the winner among -∞s, so padding can be offered freely.
    pub fn start(&mut self, #[comptime] slot: usize, rule: &Rule, first_index: P) {
        self.totals[slot] = Vector::cast_from(rule.neutral);
        self.indices[slot] = Vector::new(first_index);
        if comptime![self.reduction.is_scaled()] {
            self.largest[slot] = Vector::zero();
        }
    }

    /// Takes in a term that comes after all those before it.
    pub fn offer(&mut self, #[comptime] slot: usize, term: Vector<A, R>, index: P) {
        let total = self.totals[slot];
        if comptime![self.reduction == Reduction::Argmax] {
            let wins = term.greater_than(&total).or(term.is_nan());
            self.replace(slot, wins, term, Vector::new(index));
        } else if comptime![self.reduction == Reduction::Max] {
            self.totals[slot] = max_nan(total, term);
        } else if comptime![self.reduction.is_scaled()] {
            self.add_power(slot, term);
        } else {
            self.totals[slot] = total + term;
        }
    }

    /// The one term that stands for all that a slot has taken in.
    pub fn total(&self, #[comptime] slot: usize) -> Vector<A, R> {
        let total = self.totals[slot];
        match comptime![self.reduction] {
            Reduction::Norm(Power::Two) => self.largest[slot] * total.sqrt(),
            Reduction::Norm(Power::AboveOne) => {
                self.largest[slot] * total.powf(Vector::cast_from(1.0 / self.exponent))
            }
            _ => total,
        }
    }

    /// Takes into slot 0 the total of other taps of its window, wherever they lie in it.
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

    fn add_power(&mut self, #[comptime] slot: usize, term: Vector<A, R>) {
        let (total, largest) = (self.totals[slot], self.largest[slot]);
        let grows = term.greater_than(&largest);
        let large = select_many(grows, term, largest);
        let ratio = ratio::<A, R>(select_many(grows, largest, term), large);
        let power = if comptime![self.reduction == Reduction::Norm(Power::Two)] {
            ratio * ratio
        } else {
            ratio.powf(Vector::cast_from(self.exponent))
        };
        let rescaled = total * power + Vector::cast_from(1.0f32);
        self.totals[slot] = select_many(grows, rescaled, total + power);
        self.largest[slot] = large;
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

/// The finished blocks of a long sum. It does nothing for a short sum or a maximum.
#[derive(CubeType)]
pub struct Blocks<A: Float, P: Int, R: Size> {
    closed: Running<A, P, R>,
    steps: Array<usize>,
    #[cube(comptime)]
    is_long: bool,
}

#[cube]
impl<A: Float, P: Int, R: Size> Blocks<A, P, R> {
    pub fn new(rule: &Rule, #[comptime] is_long: bool) -> Self {
        let (mut closed, mut steps) = (Running::<A, P, R>::new(rule, 1usize), Array::new(1usize));
        if is_long {
            closed.start(0usize, rule, P::from_int(0));
            steps[0] = 0usize;
        }
        Blocks::<A, P, R> { closed, steps, is_long }
    }

    /// Counts a step of `open`, and takes its total if that ends a block.
    pub fn step(&mut self, rule: &Rule, open: &mut Running<A, P, R>) {
        if comptime![self.is_long] {
            self.steps[0] += 1;
            if self.steps[0] == BLOCK_STEPS {
                self.closed.offer(0usize, open.total(0usize), P::from_int(0));
                open.start(0usize, rule, P::from_int(0));
                self.steps[0] = 0;
            }
        }
    }

    pub fn add_to(&self, open: &mut Running<A, P, R>) {
        if comptime![self.is_long] {
            open.offer(0usize, self.closed.total(0usize), P::from_int(0));
        }
    }
}
