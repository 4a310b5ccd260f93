//! Moving values between the lanes of vectors.

use cubecl::prelude::*;

use crate::internal::instructions::shuffle;

/// A square of vectors with its rows and columns swapped, in a shuffle for each row and halving.
#[cube]
pub fn transposed<A: Numeric, V: Size>(square: Sequence<Vector<A, V>>) -> Sequence<Vector<A, V>> {
    let lanes = V::value();
    let mut rows = Array::<Vector<A, V>>::new(lanes);
    #[unroll]
    for row in 0..lanes {
        rows[row] = square[row];
    }
    #[unroll]
    for step in 0..comptime![lanes.ilog2() as usize] {
        let side = comptime![1 << step];
        #[unroll]
        for row in 0..lanes {
            if comptime![row & side == 0] {
                let (upper, lower) = (rows[row], rows[comptime![row + side]]);
                rows[row] = butterfly::<A, V>(upper, lower, side, 0usize);
                rows[comptime![row + side]] = butterfly::<A, V>(upper, lower, side, side);
            }
        }
    }
    let mut columns = Sequence::new();
    #[unroll]
    for row in 0..lanes {
        columns.push(rows[row]);
    }
    columns
}

/// The sum of each vector's lanes, in the lane of its number.
#[cube]
pub fn sums_of_lanes<A: Numeric, V: Size>(vectors: Sequence<Vector<A, V>>) -> Vector<A, V> {
    let (count, lanes) = (vectors.len(), V::value());
    let mut sums = Array::<Vector<A, V>>::new(count);
    #[unroll]
    for index in 0..count {
        sums[index] = vectors[index];
    }
    #[unroll]
    for step in 0..comptime![lanes.ilog2() as usize] {
        let side = comptime![1usize << step];
        let left = comptime![count.div_ceil(side)];
        #[unroll]
        for pair in 0..comptime![left.div_ceil(2)] {
            let upper = sums[comptime![2 * pair]];
            let lower = sums[comptime![(2 * pair + 1).min(left - 1)]];
            sums[pair] = butterfly::<A, V>(upper, lower, side, 0usize)
                + butterfly::<A, V>(upper, lower, side, side);
        }
    }
    sums[0]
}

/// Two rows with the upper right and lower left of each of their squares of `2 · side` swapped.
#[cube]
fn butterfly<A: Numeric, V: Size>(
    upper: Vector<A, V>,
    lower: Vector<A, V>,
    #[comptime] side: usize,
    #[comptime] row: usize,
) -> Vector<A, V> {
    let lanes = V::value();
    let sources =
        comptime![Vec::from_iter((0..lanes).map(|lane| {
            (lane & !side | row & side) + if lane & side == 0 { 0 } else { lanes }
        }))];
    shuffle::<A, V>(upper, lower, sources)
}
