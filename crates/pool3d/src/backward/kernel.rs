//! `grad_input[n, c, i] = Σ` of what each window that has a tap on `i` hands back to it
//!
//! A unit owns some neighbouring positions, for a run of channels, and visits the windows that
//! cover them in a fixed order. It writes each element once, with no fill and no atomics. Memory
//! bounds it, except where windows overlap so much that comparing their indices takes longer.
#![allow(clippy::needless_range_loop, reason = "an unrolled loop can only run over a range")]

use conv_core::internal::{Cell, Cells, Row, Strip};
use cubecl::prelude::*;

use super::gradients::{Incoming, Outgoing};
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

/// An index is stored as `I` and compared as `P`.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn pool_backward<
    E: Numeric,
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
    outgoing: &mut Outgoing<E, Store>,
    #[comptime] owned: Owned,
    #[define(E, P, I)] _types: [ElemType; 3],
) {
    let cell = cells.claim();
    let (layers, lines, columns) = comptime![match owned {
        Owned::Strip(walk) => (1, 1, walk.count),
        Owned::Block(block) => (block.depth.owned, block.height.owned, block.width.owned),
    }];
    let slots = comptime![layers * lines * columns];
    let mut sums = Array::<Vector<f32, R>>::new(slots);
    #[unroll]
    for slot in 0..slots {
        sums[slot] = Vector::zero();
    }

    match owned {
        Owned::Strip(walk) => {
            visit::<E, P, I, R, Load, SideLoad>(&mut sums, &cell, rule, windows, incoming, walk)
        }
        Owned::Block(block) => {
            unrolled::<E, P, I, R, Load, SideLoad>(&mut sums, &cell, rule, windows, incoming, block)
        }
    }

    #[unroll]
    for strip in 0..comptime![layers * lines] {
        let z = cell.position[0] + comptime![strip / lines];
        let y = cell.position[1] + comptime![strip % lines];
        let row = windows.input().row(&cell, z, y, cell.position[2]);
        outgoing.write::<R>(rule, &sums, &row, comptime![strip * columns], columns);
    }
}

/// Visits the windows that reach the strip, and tests each position against each.
#[cube]
fn visit<E: Numeric, P: Int, I: Numeric, R: Size, Load: Size, SideLoad: Size>(
    sums: &mut Array<Vector<f32, R>>,
    cell: &Cell,
    rule: &Rule,
    windows: &Windows,
    incoming: &Incoming<E, I, Load, SideLoad>,
    #[comptime] walk: Walk,
) {
    let (at, unrolled) = (&cell.position, comptime![walk.trips.is_some()]);
    let (first_z, end_z) = windows.depth.windows_over(at[0], 1);
    let (first_y, end_y) = windows.height.windows_over(at[1], 1);
    let (first_x, end_x) = windows.width.windows_over(at[2], walk.count);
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
                            sums[slot] += handed.to(0usize, index);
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
    sums: &mut Array<Vector<f32, R>>,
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
            sums[meeting.slot] += handed.to(meeting.column, index);
        }
    }
}
