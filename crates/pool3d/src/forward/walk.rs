//! `output[n, c, p] = reduce over the taps of window p that lie inside input[n, c]`, for any window
//!
//! A window belongs to one unit, to a team of units, or to a team in each of several cubes, whose
//! partial results a second launch merges. A unit takes a run of channels, or vectors along the
//! width. Memory bounds it, and overlapping windows are re-read from the cache.

use conv_core::internal::{Row, Strided, Strip, convert_one, read_strip};
use cubecl::{prelude::*, std::FastDivmod};

use super::{
    results::Results,
    running::{Blocks, Running},
    team::{Member, Teams},
};
use crate::{reduction::Rule, windows::Windows};

/// The loads that a unit issues before it uses the first.
pub const LOADS_IN_FLIGHT: usize = 4;

/// The unfinished state of each team, where several share a window.
#[derive(CubeType, CubeLaunch)]
pub struct Partials<A: Float, P: Int, R: Size> {
    totals: Box<[Vector<A, R>]>,
    indices: ComptimeOption<Box<[Vector<P, R>]>>,
}

/// `E` is read, `A` reduced and `O` written. An index is held as `P` and written as `I`.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn pool_walk<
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
    teams: &Teams,
    rule: &Rule,
    windows: &Windows,
    by_height: FastDivmod<usize>,
    input: &Strided<E, Load>,
    results: &mut Results<O, I, Store, IndexStore>,
    partials: &mut ComptimeOption<Partials<A, P, R>>,
    #[comptime] is_long: bool,
    #[define(E, A, O, P, I)] _types: [ElemType; 5],
) {
    let member = teams.join();
    let mut running = started::<A, P, R>(rule, windows, &member);
    let mut blocks = Blocks::<A, P, R>::new(rule, is_long);
    let at = &member.cell.position;
    let depth = windows.depth.taps(at[0]);
    let height = windows.height.taps(at[1]);
    let width = windows.width.taps(at[2]);
    let (access, run, neutral) = (Load::value(), R::value(), convert_one::<f32, E>(rule.neutral));
    let strip = comptime![Strip::aligned(access.div_ceil(run))];

    let first_line = depth.first * windows.height.kernel + member.row;
    for line in range_stepped(first_line, depth.end * windows.height.kernel, teams.rows) {
        let (z_tap, y_tap) = by_height.div_mod(line);
        let z = depth.origin + z_tap * windows.depth.dilation;
        let y = height.origin + y_tap * windows.height.dilation;
        let end = select((y_tap >= height.first) & (y_tap < height.end), width.end, 0);
        let first = width.first + member.column * strip.count;
        let step = teams.columns * strip.count;
        for first_tap in range_stepped(first, end, LOADS_IN_FLIGHT * step) {
            let mut batch = Sequence::<Sequence<Vector<E, R>>>::new();
            #[unroll]
            for load in 0..LOADS_IN_FLIGHT {
                let x_tap = first_tap + load * step;
                let x = width.origin + x_tap * windows.width.dilation;
                let row = Row::at(&member.cell, z, y, x, x_tap < end, windows.width.input);
                batch.push(read_strip::<E, Load, R>(
                    input,
                    input.offset(&row.first),
                    &row,
                    neutral,
                    strip,
                ));
            }
            let mut sum = Vector::<A, R>::zero();
            #[unroll]
            for load in 0..LOADS_IN_FLIGHT {
                #[unroll]
                for column in 0..strip.count {
                    let x_tap = first_tap + load * step + column;
                    let position =
                        windows.position(z, y, width.origin + x_tap * windows.width.dilation);
                    let index =
                        windows.index::<P>(windows.tap_number(z_tap, y_tap, x_tap), position);
                    let term = rule.term::<E, A, R>(batch[load][column]);
                    if comptime![rule.reduction.is_plain_sum()] {
                        sum += term;
                    } else {
                        running.offer(0usize, term, index);
                    }
                }
            }
            if comptime![rule.reduction.is_plain_sum()] {
                running.offer(0usize, sum, P::from_int(0));
            }
            blocks.step(rule, &mut running);
        }
    }

    blocks.add_to(&mut running);
    teams.merge::<A, P, R>(&member, &mut running);
    if member.leads {
        #[comptime]
        match partials {
            ComptimeOption::Some(partials) => {
                partials.totals[member.partial] = running.total(0usize);
                #[comptime]
                if let ComptimeOption::Some(indices) = &mut partials.indices {
                    indices[member.partial] = running.indices[0];
                }
            }
            ComptimeOption::None => {
                let row = Row::whole(&member.cell, at[0], at[1], at[2]);
                results.write::<A, P, R>(rule, windows, &running, &row, 0usize, 1usize);
            }
        }
    }
}

/// Merges the `parts` partial results of each window, and finishes it.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn pool_merge<
    A: Float,
    O: Numeric,
    P: Int,
    I: Numeric,
    R: Size,
    Store: Size,
    IndexStore: Size,
>(
    teams: &Teams,
    rule: &Rule,
    windows: &Windows,
    partials: &Partials<A, P, R>,
    parts: usize,
    results: &mut Results<O, I, Store, IndexStore>,
    #[comptime] is_long: bool,
    #[define(A, O, P, I)] _types: [ElemType; 4],
) {
    let member = teams.join();
    let mut running = started::<A, P, R>(rule, windows, &member);
    let mut blocks = Blocks::<A, P, R>::new(rule, is_long);
    for part in range_stepped(member.column, parts, teams.columns) {
        let partial = member.cell_number * parts + part;
        #[comptime]
        let indices = match &partials.indices {
            ComptimeOption::Some(indices) => indices[partial],
            ComptimeOption::None => running.indices[0],
        };
        running.merge(partials.totals[partial], indices);
        blocks.step(rule, &mut running);
    }
    blocks.add_to(&mut running);
    teams.merge::<A, P, R>(&member, &mut running);
    if member.leads {
        let at = &member.cell.position;
        let row = Row::whole(&member.cell, at[0], at[1], at[2]);
        results.write::<A, P, R>(rule, windows, &running, &row, 0usize, 1usize);
    }
}

#[cube]
fn started<A: Float, P: Int, R: Size>(
    rule: &Rule,
    windows: &Windows,
    member: &Member,
) -> Running<A, P, R> {
    let at = &member.cell.position;
    let mut running = Running::<A, P, R>::new(rule, 1usize);
    running.start(0usize, rule, windows.first_index::<P>(at[0], at[1], at[2]));
    running
}
