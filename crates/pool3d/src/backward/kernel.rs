//! `grad_input[n, c, i] = Σ` of what each window that has a tap on `i` hands back to it
//!
//! A unit owns some neighbouring positions, for a run of channels, and visits the windows that
//! cover them in a fixed order. It writes each element once, with no fill and no atomics. Memory
//! bounds it, except where windows overlap so much that comparing their indices takes longer.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use conv_core::internal::{Cell, Cells, Row, Strip};
use cubecl::prelude::*;

use super::{
    gradients::{Incoming, Outgoing, Sums},
    parts::{Part, Parts},
};
use crate::{
    block::{Block, line_of},
    reduction::Rule,
    windows::Windows,
};

/// The positions that a unit owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owned {
    /// Neighbours along the width, under any window.
    Strip(Walk),
    /// Whole strides on each axis, under one window known at compile time.
    Block(Block),
}

impl Owned {
    pub fn positions(&self) -> usize {
        match self {
            Self::Strip(walk) => walk.count,
            Self::Block(block) => block.slots(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Walk {
    pub count: usize,
    /// The most windows over a strip on each axis, where they are few enough to need no loops.
    pub trips: Option<[usize; 3]>,
}

/// `E` is read and `O` written. An index is stored as `I` and compared as `P`.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn pool_backward<
    E: Numeric,
    O: Numeric,
    P: Int,
    I: Numeric,
    R: Size,
    Load: Size,
    SideLoad: Size,
    Store: Size,
>(
    cells: &Cells,
    rule: &Rule,
    windows: &Windows,
    incoming: &Incoming<E, I, Load, SideLoad>,
    outgoing: &mut Outgoing<E, O, Store>,
    parts: &ComptimeOption<Parts>,
    #[comptime] owned: Owned,
    #[define(E, O, P, I)] _types: [ElemType; 4],
) {
    let part = Part::claim(cells, parts);
    let (layers, lines, columns) = comptime![match owned {
        Owned::Strip(walk) => (1, 1, walk.count),
        Owned::Block(block) => (block.depth.owned, block.height.owned, block.width.owned),
    }];
    let mut inputs = Sequence::new();
    #[unroll]
    for strip in 0..comptime![layers * lines] {
        outgoing.read::<R>(&mut inputs, &row_of(&part.cell, windows, strip, lines), columns);
    }

    let mut sums = Sums::<R>::new(inputs, comptime![layers * lines * columns]);
    match owned {
        Owned::Strip(walk) => {
            visit::<E, P, I, R, Load, SideLoad>(&mut sums, &part, rule, windows, incoming, walk)
        }
        Owned::Block(block) => unrolled::<E, P, I, R, Load, SideLoad>(
            &mut sums, &part.cell, rule, windows, incoming, block,
        ),
    }

    #[unroll]
    for strip in 0..comptime![layers * lines] {
        let gradients = sums.gradients(rule, comptime![strip * columns], columns);
        outgoing.write::<R>(&row_of(&part.cell, windows, strip, lines), part.depth, &gradients);
    }
}

/// One of a unit's strips, of which each layer has `lines`.
#[cube]
fn row_of(
    cell: &Cell,
    windows: &Windows,
    #[comptime] strip: usize,
    #[comptime] lines: usize,
) -> Row {
    let z = cell.position[0] + comptime![strip / lines];
    let y = cell.position[1] + comptime![strip % lines];
    windows.input().row(cell, z, y, cell.position[2])
}

/// Visits the windows that reach the strip, and tests each position against each.
#[cube]
fn visit<E: Numeric, P: Int, I: Numeric, R: Size, Load: Size, SideLoad: Size>(
    sums: &mut Sums<R>,
    part: &Part,
    rule: &Rule,
    windows: &Windows,
    incoming: &Incoming<E, I, Load, SideLoad>,
    #[comptime] walk: Walk,
) {
    let (cell, unrolled) = (&part.cell, comptime![walk.trips.is_some()]);
    let at = &cell.position;
    let (first_z, end_z) = part.windows_over(&windows.depth, 0usize, 1);
    let (first_y, end_y) = part.windows_over(&windows.height, 1usize, 1);
    let (first_x, end_x) = part.windows_over(&windows.width, 2usize, walk.count);
    #[unroll(unrolled)]
    for z_trip in 0..trips(first_z, end_z, walk, 0usize) {
        let z = first_z + z_trip;
        let (z_tap, on_layer) = windows.depth.tap_on(z, at[0]);
        #[unroll(unrolled)]
        for y_trip in 0..trips(first_y, end_y, walk, 1usize) {
            let y = first_y + y_trip;
            let (y_tap, on_line) = windows.height.tap_on(y, at[1]);
            let end = select(on_layer & on_line & (z < end_z) & (y < end_y), end_x, 0);
            #[unroll(unrolled)]
            for x_trip in 0..trips(first_x, end, walk, 2usize) {
                let x = first_x + x_trip;
                if x < end {
                    let (row, one) = (Row::whole(cell, z, y, x), comptime![Strip::aligned(1)]);
                    let handed = incoming.read::<P, R>(rule, windows, &row, one);
                    #[unroll]
                    for slot in 0..walk.count {
                        let (x_tap, on_column) = windows.width.tap_on(x, at[2] + slot);
                        let position = windows.position(at[0], at[1], at[2] + slot);
                        let index =
                            windows.index::<P>(windows.tap_number(z_tap, y_tap, x_tap), position);
                        if on_column {
                            sums.receive::<P>(rule, slot, &handed, 0usize, index);
                        }
                    }
                }
            }
        }
    }
}

#[cube]
fn trips(first: usize, end: usize, #[comptime] walk: Walk, #[comptime] axis: usize) -> usize {
    match comptime![walk.trips.map(|trips| trips[axis])] {
        Some(most) => most.runtime(),
        None => max(end, first) - first,
    }
}

/// Loads each row of windows over the block once. Which meets which is known at compile time.
#[cube]
fn unrolled<E: Numeric, P: Int, I: Numeric, R: Size, Load: Size, SideLoad: Size>(
    sums: &mut Sums<R>,
    cell: &Cell,
    rule: &Rule,
    windows: &Windows,
    incoming: &Incoming<E, I, Load, SideLoad>,
    #[comptime] block: Block,
) {
    let (at, lines) = (&cell.position, comptime![block.lines()]);
    #[unroll]
    for line in 0..comptime![lines.len()] {
        let (z, y, meetings) = comptime![lines[line].clone()];
        let row = line_of(cell, block, z, y, &windows.output());
        let handed = incoming.read::<P, R>(rule, windows, &row, block.width.read);
        #[unroll]
        for number in 0..comptime![meetings.len()] {
            let meeting = comptime![meetings[number]];
            let (z, y, x) = comptime![block.place(meeting.slot)];
            let position = windows.position(at[0] + z, at[1] + y, at[2] + x);
            let index = windows.index::<P>(meeting.tap_number, position);
            sums.receive::<P>(rule, meeting.slot, &handed, meeting.column, index);
        }
    }
}
