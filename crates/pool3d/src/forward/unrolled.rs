//! `output[n, c, p] = reduce over k of input[n, c, p·stride + k·dilation - before]`, for one window
//!
//! A unit owns a block of outputs. It loads each row under the block once, in vectors along the
//! channels or the width, and offers each element to the windows that hold it. The code is straight,
//! so all loads are in flight together, and memory bounds it.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use conv_core::internal::{Cells, Strided, convert_one, read_strip};
use cubecl::prelude::*;

use super::{results::Results, running::Running};
use crate::{
    block::{Block, line_of},
    reduction::Rule,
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
    let mut running = Running::<A, P, R>::new(rule, comptime![block.slots()]);
    #[unroll]
    for slot in 0..comptime![block.slots()] {
        let (z, y, x) = comptime![block.place(slot)];
        running.start(slot, rule, windows.first_index::<P>(at[0] + z, at[1] + y, at[2] + x));
    }

    let (neutral, lines) = (convert_one::<f32, E>(rule.neutral), comptime![block.lines()]);
    #[unroll]
    for line in 0..comptime![lines.len()] {
        let (z, y, meetings) = comptime![lines[line].clone()];
        let row = line_of(&cell, block, z, y, &windows.input());
        let (offset, first) = (input.offset(&row.first), &row.first.position);
        let strip = read_strip::<E, Load, R>(input, offset, &row, neutral, block.width.read);
        let mut terms = Sequence::<Vector<A, R>>::new();
        #[unroll]
        for column in 0..block.width.read.count {
            terms.push(rule.term::<E, A, R>(strip[column]));
        }
        #[unroll]
        for number in 0..comptime![meetings.len()] {
            let meeting = comptime![meetings[number]];
            let position = windows.position(first[0], first[1], first[2] + meeting.column);
            let index = windows.index::<P>(meeting.tap_number, position);
            running.offer(meeting.slot, terms[meeting.column], index);
        }
    }

    #[unroll]
    for strip in 0..comptime![block.slots() / block.width.owned] {
        let slot = comptime![strip * block.width.owned];
        let (z, y, _) = comptime![block.place(slot)];
        let row = windows.output().row(&cell, at[0] + z, at[1] + y, at[2]);
        results.write::<A, P, R>(rule, windows, &running, &row, slot, block.width.owned);
    }
}
