//! The arithmetic of the backward passes: what a window hands back, and which taps receive it.

use conv_core::internal::{Row, Strided, Strip, read_strip, write_strip};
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
}

#[cube]
impl<P: Int, R: Size> Handed<P, R> {
    /// What a window of the strip gives to its tap with this index.
    pub fn to(&self, #[comptime] column: usize, index: P) -> Vector<f32, R> {
        let (amount, indexed) = (self.amounts[column], self.winners.len());
        if comptime![indexed > 0] {
            select_many(self.winners[column].equal(&Vector::new(index)), amount, Vector::zero())
        } else {
            amount
        }
    }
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
            let gradient = Vector::<f32, R>::cast_from(gradients[column]);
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
        Handed::<P, R> { amounts, winners: self.indices.read::<P, R>(row, strip) }
    }
}

/// The tensors that have an element for each position. Only an Lp pool needs its input.
#[derive(CubeType, CubeLaunch)]
pub struct Outgoing<E: Numeric, Store: Size> {
    grad_input: Strided<E, Store>,
    input: ComptimeOption<Strided<E, Store>>,
}

#[cube]
impl<E: Numeric, Store: Size> Outgoing<E, Store> {
    /// Writes `count` neighbouring sums as a strip of `row`.
    pub fn write<R: Size>(
        &mut self,
        rule: &Rule,
        sums: &Array<Vector<f32, R>>,
        row: &Row,
        #[comptime] first_slot: usize,
        #[comptime] count: usize,
    ) {
        let mut gradients = Sequence::new();
        #[comptime]
        match &self.input {
            ComptimeOption::Some(input) => {
                let (offset, strip) = (input.offset(&row.first), comptime![Strip::aligned(count)]);
                let values = read_strip::<E, Store, R>(input, offset, row, E::from_int(0), strip);
                #[unroll]
                for column in 0..count {
                    let slope = rule.slope::<R>(Vector::cast_from(values[column]));
                    gradients.push(sums[comptime![first_slot + column]] * slope);
                }
            }
            ComptimeOption::None =>
            {
                #[unroll]
                for column in 0..count {
                    gradients.push(sums[comptime![first_slot + column]]);
                }
            }
        }
        let offset = self.grad_input.offset(&row.first);
        write_strip::<E, Store, f32, R>(&mut self.grad_input, offset, row, &gradients);
    }
}
