//! A processor's pool of a channels-first tensor, with neighbouring windows in the lanes.
//!
//! A unit takes a vector of windows along the width. Each tap is a load for every step of the stride
//! and a shuffle, at any alignment, and masks leave out the padding. Memory bounds it.

use conv_core::internal::{Cells, Strided, convert_one, instructions::shuffle, moved};
use cubecl::prelude::*;

use super::running::Running;
use crate::{
    reduction::{Reduction, Rule},
    windows::Windows,
};

/// `E` is read, `A` reduced and `O` written. Both tensors have their neighbours along the width.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn pool_lines<E: Numeric, A: Float, O: Numeric, R: Size>(
    cells: &Cells,
    rule: &Rule,
    windows: &Windows,
    input: &Strided<E, Const<1>>,
    output: &mut Strided<O, Const<1>>,
    #[comptime] stride: usize,
    #[define(E, A, O)] _types: [ElemType; 3],
) {
    let cell = cells.claim();
    let (at, neutral) = (&cell.position, convert_one::<f32, E>(rule.neutral));
    let (depth, height) = (windows.depth.taps(at[0]), windows.height.taps(at[1]));
    let mut running = Running::<A, i32, R>::new(rule, 1usize);
    running.start(0usize, rule, 0);
    for x in 0..windows.width.kernel {
        let first = windows.width.origin(at[2]) + x * windows.width.dilation;
        for z in depth.first..depth.end {
            for y in height.first..height.end {
                let z = depth.origin + z * windows.depth.dilation;
                let y = height.origin + y * windows.height.dilation;
                let line = input.offset(&moved(&cell, z, y, 0));
                let mut values = input.read_within::<R>(line, first, windows.width.input, neutral);
                #[unroll]
                for part in 1..stride {
                    let from = first + part * R::value();
                    let next = input.read_within::<R>(line, from, windows.width.input, neutral);
                    let lanes = R::value();
                    values = shuffle::<E, R>(values, next, comptime![picks(lanes, stride, part)]);
                }
                running.offer(0usize, rule.term::<E, A, R>(values), 0);
            }
        }
    }

    let mut results = rule.finish::<A, R>(running.total(0usize), 1.0);
    if comptime![rule.reduction == Reduction::Mean] {
        let mut divisors = Vector::<f32, R>::empty();
        #[unroll]
        for lane in 0..R::value() {
            divisors.insert(lane, windows.divisor(at[0], at[1], at[2] + lane));
        }
        results /= Vector::cast_from(divisors);
    }
    let offset = output.offset(&cell);
    output.write_first::<A, R>(offset, 1, results, windows.width.output - at[2]);
}

/// The shuffle that adds every `stride`th element of a line's next vector to those picked so far.
fn picks(lanes: usize, stride: usize, part: usize) -> Vec<usize> {
    let pick = |lane: usize| match (lane * stride / lanes, lane * stride % lanes) {
        (vector, element) if vector == part => lanes + element,
        (0, element) if part == 1 => element,
        _ => lane,
    };
    (0..lanes).map(pick).collect()
}
