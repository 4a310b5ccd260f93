//! The arithmetic of the backward passes: what a window hands back, and which taps receive it.

use conv_core::internal::{Row, Strided, Strip, convert, read_strip, write_strip};
use cubecl::prelude::*;

use crate::{
    indices::Indices,
    reduction::{Reduction, Rule},
    windows::Windows,
};

/// What each window of a strip hands back, and for a max pool to which index.
#[derive(CubeType)]
pub struct Handed<P: Int, R: Size> {
    amounts: Sequence<Vector<f32, R>>,
    winners: Sequence<Vector<P, R>>,
    norms: Sequence<Vector<f32, R>>,
}

/// The tensors that have an element for each window.
#[derive(CubeType, CubeLaunch)]
pub struct Incoming<E: Numeric, I: Numeric, Load: Size, SideLoad: Size> {
    grad_output: Strided<E, Load>,
    indices: Indices<I, SideLoad>,
    norms: ComptimeOption<Strided<f32, SideLoad>>,
}

#[cube]
impl<E: Numeric, I: Numeric, Load: Size, SideLoad: Size> Incoming<E, I, Load, SideLoad> {
    /// A strip of windows. Those outside the row hand back 0.
    pub fn read<P: Int, R: Size>(
        &self,
        rule: &Rule,
        windows: &Windows,
        row: &Row,
        #[comptime] strip: Strip,
    ) -> Handed<P, R> {
        let offset = self.grad_output.offset(&row.first);
        let gradients =
            read_strip::<E, Load, R>(&self.grad_output, offset, row, E::from_int(0), strip);
        #[comptime]
        let norms = match &self.norms {
            ComptimeOption::Some(norms) => {
                read_strip::<f32, SideLoad, R>(norms, norms.offset(&row.first), row, 0.0, strip)
            }
            ComptimeOption::None => Sequence::new(),
        };
        let at = &row.first.position;
        let mut amounts = Sequence::new();
        #[unroll]
        for column in 0..strip.count {
            let gradient = convert::<E, f32, R>(gradients[column]);
            amounts.push(match comptime![rule.reduction] {
                Reduction::Mean => {
                    gradient * Vector::new(1.0 / windows.divisor(at[0], at[1], at[2] + column))
                }
                Reduction::Norm(_) => {
                    let (norm, zero) = (norms[column], Vector::<f32, R>::zero());
                    select_many(norm.equal(&zero), zero, gradient / rule.slope::<R>(norm))
                }
                _ => gradient,
            });
        }
        Handed::<P, R> { amounts, winners: self.indices.read::<P, R>(row, strip), norms }
    }
}

/// The tensors that have an element for each position. Only an Lp pool needs its input.
#[derive(CubeType, CubeLaunch)]
pub struct Outgoing<E: Numeric, O: Numeric, Store: Size> {
    grad_input: Strided<O, Store>,
    input: ComptimeOption<Strided<E, Store>>,
}

#[cube]
impl<E: Numeric, O: Numeric, Store: Size> Outgoing<E, O, Store> {
    /// Appends `count` neighbouring elements of the input to `inputs`, if the pool needs them.
    pub fn read<R: Size>(
        &self,
        inputs: &mut Sequence<Vector<f32, R>>,
        row: &Row,
        #[comptime] count: usize,
    ) {
        #[comptime]
        if let ComptimeOption::Some(input) = &self.input {
            let (offset, strip) = (input.offset(&row.first), comptime![Strip::aligned(count)]);
            let values = read_strip::<E, Store, R>(input, offset, row, E::from_int(0), strip);
            #[unroll]
            for column in 0..count {
                inputs.push(convert::<E, f32, R>(values[column]));
            }
        }
    }

    /// Writes a strip of `row`, or of its like that lies `deeper` in a stack of partial sums.
    pub fn write<R: Size>(
        &mut self,
        row: &Row,
        deeper: usize,
        gradients: &Sequence<Vector<f32, R>>,
    ) {
        let offset = self.grad_input.offset(&row.first) + deeper * self.grad_input.stride(2usize);
        write_strip::<O, Store, f32, R>(&mut self.grad_input, offset, row, gradients);
    }
}

/// What each of a unit's positions has received, for a run of `R` channels.
#[derive(CubeType)]
pub struct Sums<R: Size> {
    received: Array<Vector<f32, R>>,
    /// An Lp pool's input at each position.
    inputs: Sequence<Vector<f32, R>>,
}

#[cube]
impl<R: Size> Sums<R> {
    pub fn new(inputs: Sequence<Vector<f32, R>>, #[comptime] slots: usize) -> Self {
        let mut received = Array::<Vector<f32, R>>::new(slots);
        #[unroll]
        for slot in 0..slots {
            received[slot] = Vector::zero();
        }
        Sums::<R> { received, inputs }
    }

    /// Adds what a window of a strip gives to its tap with this index.
    pub fn receive<P: Int>(
        &mut self,
        rule: &Rule,
        #[comptime] slot: usize,
        handed: &Handed<P, R>,
        #[comptime] column: usize,
        index: P,
    ) {
        let (mut amount, indexed) = (handed.amounts[column], handed.winners.len());
        if comptime![rule.reduction.is_scaled()] {
            amount *= rule.share::<R>(self.inputs[slot], handed.norms[column]);
        } else if comptime![indexed > 0] {
            let won = handed.winners[column].equal(&Vector::new(index));
            amount = select_many(won, amount, Vector::zero());
        }
        self.received[slot] += amount;
    }

    /// The gradients of `count` neighbouring slots.
    pub fn gradients(
        &self,
        rule: &Rule,
        #[comptime] first_slot: usize,
        #[comptime] count: usize,
    ) -> Sequence<Vector<f32, R>> {
        let (mut gradients, inputs) = (Sequence::new(), self.inputs.len());
        #[unroll]
        for column in 0..count {
            let slot = comptime![first_slot + column];
            gradients.push(if comptime![inputs > 0] {
                self.received[slot] * rule.slope::<R>(self.inputs[slot])
            } else {
                self.received[slot]
            });
        }
        gradients
    }
}
