//! `output[n, c, p] = reduce over k of input[n, c, p·stride + k·dilation - before]`, for one window
//!
//! A unit owns a block of outputs. It loads each row under the block once, in vectors along the
//! channels or the width, and offers each element to the windows that hold it. The code is straight,
//! so all loads are in flight together, and memory bounds it.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use conv_core::internal::{Cells, Row, Strided, first_read, read_strip};
use cubecl::prelude::*;

use super::results::Results;
use crate::{
    block::Block,
    reduction::{Rule, Running},
    windows::Windows,
};

/// `E` is read, `A` reduced and `O` written. An index is held as `P` and written as `I`.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn pool_unrolled<
    E: Numeric,
    A: Float,
    O: Numeric,
    P: Int,
    I: Numeric,
    R: Size,
    Load: Size,
    Store: Size,
    IndexStore: Size,
>(
    cells: &Cells,
    rule: &Rule,
    windows: &Windows,
    input: &Strided<E, Load>,
    results: &mut Results<O, I, Store, IndexStore>,
    #[comptime] block: Block,
    #[define(E, A, O, P, I)] _types: [ElemType; 5],
) {
    let cell = cells.claim();
    let at = &cell.position;
    let mut running = Running::<A, P, R>::new(rule.reduction, comptime![block.slots()]);
    #[unroll]
    for slot in 0..comptime![block.slots()] {
        let (z, y, x) = comptime![block.place(slot)];
        running.start(slot, rule, windows.first_index::<P>(at[0] + z, at[1] + y, at[2] + x));
    }

    let (neutral, x) = (E::cast_from(rule.neutral), first_read(at[2], block.width));
    #[unroll]
    for layer in 0..block.depth.read.count {
        let z = first_read(at[0], block.depth) + layer;
        #[unroll]
        for line in 0..block.height.read.count {
            let y = first_read(at[1], block.height) + line;
            let meetings = comptime![block.meetings(layer, line)];
            if comptime![!meetings.is_empty()] {
                let inside = (z < windows.depth.input) & (y < windows.height.input);
                let row = Row::at(&cell, z, y, x, inside, windows.width.input);
                let offset = input.offset(&row.first);
                let strip =
                    read_strip::<E, Load, R>(input, offset, &row, neutral, block.width.read);
                let mut terms = Sequence::<Vector<A, R>>::new();
                #[unroll]
                for column in 0..block.width.read.count {
                    terms.push(rule.term::<E, A, R>(strip[column]));
                }
                #[unroll]
                for number in 0..comptime![meetings.len()] {
                    let meeting = comptime![meetings[number]];
                    let position = windows.position(z, y, x + meeting.column);
                    let index = windows.index::<P>(meeting.tap_number, position);
                    running.offer(meeting.slot, terms[meeting.column], index);
                }
            }
        }
    }

    #[unroll]
    for strip in 0..comptime![block.slots() / block.width.owned] {
        let slot = comptime![strip * block.width.owned];
        let (layer, line, _) = comptime![block.place(slot)];
        let (z, y) = (at[0] + layer, at[1] + line);
        let inside = (z < windows.depth.output) & (y < windows.height.output);
        let row = Row::at(&cell, z, y, at[2], inside, windows.width.output);
        results.write::<A, P, R>(rule, windows, &running, &row, slot, block.width.owned);
    }
}
